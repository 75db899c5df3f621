# A site's first Kubernetes control plane, for `nodeboot up` on a host that has no cluster yet.
# Put in your network's addresses and your own key. docs/kubernetes.md has the whole path.
apiVersion: nodeboot.dev/v1alpha1
kind: NodeNetwork
metadata:
  name: control-plane
spec:
  bridge: br0
  prefix: 192.0.2.0/24
  range: 192.0.2.20-192.0.2.21
  gateway: 192.0.2.1
  nameservers: [192.0.2.1]
  # Pods send from addresses of their own.
  allowSpoofing: true
---
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: control-plane
osImage:
  url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  # etcd and the cluster's keys are on the volume, so replacing the VM keeps the cluster.
  volume=/dev/disk/by-id/virtio-state
  blkid $volume || mkfs.ext4 -q $volume
  mkdir -p /srv/state
  echo "$volume /srv/state ext4 defaults 0 2" >>/etc/fstab
  mount /srv/state
  for folder in /etc/kubernetes/pki /var/lib/etcd; do
    mkdir -p $folder /srv/state$folder
    echo "/srv/state$folder $folder none bind 0 0" >>/etc/fstab
    mount $folder
  done

  systemctl enable kubelet
  kubeadm init --kubernetes-version "$(kubeadm version -o short)" --pod-network-cidr 10.244.0.0/16 \
    --ignore-preflight-errors DirAvailable--var-lib-etcd --skip-token-print
spec:
  cpus: 2
  memory: 4Gi
  disk: 20Gi
  # A fixed address, which the cluster's certificates name. The bake VM takes the other in the range.
  networks:
    - {nodeNetwork: control-plane, addresses: [192.0.2.20/24]}
  volumes:
    - {name: state, size: 20Gi}
  sshAuthorizedKeys: [ssh-ed25519 AAAA you@example.com]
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
