# Three Kubernetes workers that join the cluster which runs them.
#
# The image needs cloud-init, containerd and a kubelet in /usr/bin. The namespace needs the label
# nodeboot.dev/privileged=true. With kubeadm in the image, the whole init can be:
#
#   kubeadm join "$NODEBOOT_JOIN_ENDPOINT" --token "$NODEBOOT_JOIN_TOKEN" \
#     --discovery-token-ca-cert-hash "$NODEBOOT_JOIN_CA_HASH" --node-name "$NODEBOOT_NODE_NAME"
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: workers
osImage:
  url: https://example.com/worker.qcow2
  hash: https://example.com/SHA256SUMS
initFile: |
  #!/bin/sh -eu
  umask 077
  mkdir -p /etc/kubernetes /etc/containerd
  cd /etc/kubernetes
  printf %s "$NODEBOOT_JOIN_CA" >ca.crt
  cat >bootstrap.conf <<END
  apiVersion: v1
  kind: Config
  current-context: join
  contexts: [{name: join, context: {cluster: join, user: join}}]
  clusters: [{name: join, cluster: {server: "$NODEBOOT_JOIN_URL", certificate-authority: ca.crt}}]
  users: [{name: join, user: {token: "$NODEBOOT_JOIN_TOKEN"}}]
  END
  cat >kubelet.yaml <<END
  apiVersion: kubelet.config.k8s.io/v1beta1
  kind: KubeletConfiguration
  authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
  cgroupDriver: systemd
  clusterDNS: [10.96.0.10]
  clusterDomain: cluster.local
  rotateCertificates: true
  END
  containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/' >/etc/containerd/config.toml
  cat >/etc/systemd/system/kubelet.service <<END
  [Unit]
  Requires=containerd.service
  After=containerd.service
  [Service]
  ExecStart=/usr/bin/kubelet --config=/etc/kubernetes/kubelet.yaml \
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
    --hostname-override=$NODEBOOT_NODE_NAME --register-with-taints=$NODEBOOT_NODE_TAINTS
  Restart=always
  RestartSec=5
  [Install]
  WantedBy=multi-user.target
  END
  systemctl try-restart containerd
  systemctl enable --now kubelet
spec:
  replicas: 3
  cpus: 2
  memory: 4Gi
  disk: 40Gi
  joinCluster:
    labels: {node-role.kubernetes.io/worker: ""}
    taints: [{key: example.com/batch, effect: PreferNoSchedule}]
---
# These let the tokens get a kubelet its certificate, and the kubelet renew it. kubeadm makes its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeboot-join-request
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:nodeboot"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeboot-join-approve
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:nodeclient
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:nodeboot"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeboot-join-renew
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}]
