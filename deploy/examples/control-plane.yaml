# A site's first Kubernetes control plane, for `nodeboot up` on a host that has no cluster yet.
#
# Put in the host's address, and your own key. The init leaves the administrator's kubeconfig in
# /etc/rancher/k3s/k3s.yaml; change its server to https://HOST:6443.
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: control-plane
osImage:
  url: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  # etcd and the cluster's keys are on the volume, so replacing the VM keeps the cluster.
  volume=/dev/disk/by-id/virtio-state
  blkid "$volume" || mkfs.ext4 -q "$volume"
  mkdir -p /srv/state /etc/rancher
  echo "$volume /srv/state ext4 defaults 0 2" >>/etc/fstab
  mount /srv/state
  mkdir -p /srv/state/node
  ln -s /srv/state/node /etc/rancher/node

  curl -fsSL -o /run/install-k3s https://get.k3s.io
  sh /run/install-k3s server --cluster-init --data-dir /srv/state/k3s --tls-san "$HOST_ADDRESS"
envVars:
  - {name: HOST_ADDRESS, value: 192.0.2.10}
  - {name: INSTALL_K3S_CHANNEL, value: v1.34}
spec:
  cpus: 2
  memory: 4Gi
  # A fixed address, which etcd knows its member by.
  networks:
    - {network: default, addresses: [192.168.122.10/24], gateway: 192.168.122.1, nameservers: [192.168.122.1]}
  volumes:
    - {name: state, size: 20Gi}
  sshAuthorizedKeys: [ssh-ed25519 AAAA you@example.com]
  services:
    - {name: api, port: 6443, protocol: tcp, expose: {port: 6443}}
