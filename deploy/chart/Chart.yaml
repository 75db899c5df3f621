apiVersion: v2
name: nodeboot
description: Runs NodeConfigs and Applications as VMs on libvirt hosts
version: 0.1.1
appVersion: 0.1.1
kubeVersion: ">=1.32.0-0"
