# Three Kubernetes workers that join the cluster which runs them. They are on the site's own network, so
# that the API server reaches their kubelets. The namespace needs the label nodeboot.dev/privileged=true.
apiVersion: nodeboot.dev/v1alpha1
kind: NodeNetwork
metadata:
  name: workers
spec:
  bridge: br0
  prefix: 192.0.2.0/24
  range: 192.0.2.100-192.0.2.149
  gateway: 192.0.2.1
  nameservers: [192.0.2.1]
  # Pods send from addresses of their own.
  allowSpoofing: true
---
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: workers
osImage:
  url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  systemctl enable kubelet
  echo "KUBELET_EXTRA_ARGS=--register-with-taints=$NODEBOOT_NODE_TAINTS" >/etc/default/kubelet
  kubeadm join "$NODEBOOT_JOIN_ENDPOINT" --token "$NODEBOOT_JOIN_TOKEN" \
    --discovery-token-ca-cert-hash "$NODEBOOT_JOIN_CA_HASH" --node-name "$NODEBOOT_NODE_NAME"
spec:
  replicas: 3
  cpus: 2
  memory: 4Gi
  disk: 40Gi
  networks: [{nodeNetwork: workers}]
  joinCluster:
    labels: {node-role.kubernetes.io/worker: ""}
  bake:
    script: |
      #!/bin/sh -eu
      packages=https://pkgs.k8s.io/core:/stable:/v1.34/deb
      key=/etc/apt/keyrings/kubernetes.asc
      curl -fsSL -o $key $packages/Release.key
      echo "deb [signed-by=$key] $packages/ /" >/etc/apt/sources.list.d/kubernetes.list
      apt-get update
      DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends containerd kubelet kubeadm kubectl
      apt-mark hold kubelet kubeadm kubectl
      apt-get clean
      # Network add-ons put their plug-ins in /opt/cni/bin, where Debian's containerd does not look.
      containerd config default |
        sed 's/SystemdCgroup = false/SystemdCgroup = true/; s|/usr/lib/cni|/opt/cni/bin|' >/etc/containerd/config.toml
      echo br_netfilter >/etc/modules-load.d/kubernetes.conf
      echo net.ipv4.ip_forward=1 >/etc/sysctl.d/kubernetes.conf
