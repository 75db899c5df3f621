# One of three Kubernetes control planes behind a floating address, for `nodeboot up` on each of three
# hosts. Give each host's copy a range and a NodeConfig name of its own. docs/kubernetes.md has the steps.
apiVersion: nodeboot.dev/v1alpha1
kind: NodeNetwork
metadata:
  name: control-planes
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
  name: control-plane-a
osImage:
  url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  systemctl enable kubelet
  if [ -n "${TOKEN-}" ]; then
    exec kubeadm join "$ADDRESS:6443" --control-plane --token "$TOKEN" \
      --discovery-token-ca-cert-hash "$CA_HASH" --certificate-key "$CERTIFICATE_KEY"
  fi
  if curl -fsk --max-time 10 "https://$ADDRESS:6443/livez"; then
    echo "A cluster is at $ADDRESS already. To join it, declare the Secret join." && exit 1
  fi

  # The floating address leads here only once this init has ended, and kubeadm calls it before that.
  redirect() { iptables -t nat "$1" OUTPUT -d "$ADDRESS" -p tcp --dport 6443 -j REDIRECT; }
  redirect -A
  kubeadm init --kubernetes-version "$(kubeadm version -o short)" --pod-network-cidr 10.244.0.0/16 \
    --control-plane-endpoint "$ADDRESS:6443" --skip-token-print
  redirect -D
envVars:
  - {name: ADDRESS, value: 192.0.2.200}
  - {name: TOKEN, valueFrom: {secretKeyRef: {name: join, key: token, optional: true}}}
  - {name: CA_HASH, valueFrom: {secretKeyRef: {name: join, key: ca-hash, optional: true}}}
  - {name: CERTIFICATE_KEY, valueFrom: {secretKeyRef: {name: join, key: certificate-key, optional: true}}}
spec:
  cpus: 2
  memory: 4Gi
  disk: 40Gi
  networks: [{nodeNetwork: control-planes}]
  sshAuthorizedKeys: [ssh-ed25519 AAAA you@example.com]
  services:
    - {name: api, port: 6443, protocol: tcp, expose: {port: 6443, floatingAddress: 192.0.2.200}}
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
