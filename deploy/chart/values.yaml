# Build it from deploy/Containerfile, and push it to a registry of yours.
image:
  repository: nodeboot-controller
  tag: "" # Default: the chart's appVersion.
  pullSecrets: []

# What the pods listen on. Use 0.0.0.0 where the kernel has no IPv6.
listenAddress: "[::]"

# Install and upgrade the CRDs. An uninstall keeps them either way.
crds: true

controller:
  replicas: 2
  # The API server as VMs reach it. joinCluster needs it, and only with it may the controller drain
  # Nodes and make bootstrap tokens.
  joinEndpoint: ""
  # The OS that Applications' containers run on.
  applicationImage: {url: "", hash: ""}
  # NAME: HOST[:PORT], for ingressRef to name.
  relays: {}
  # Where overlays get their prefixes. Default: 10.200.0.0/14.
  overlayPool: ""
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# The aggregated API that `kubectl nodeboot` reaches VMs through. While no controller is up, it holds up
# the deletion of namespaces.
access:
  enabled: true

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

relay:
  enabled: false
  # It, and every name under it, must lead to the relay's Service.
  domain: ""
  # A TLS Secret for those names. With it the relay is on port 443, and without it on 80.
  tlsSecret: ""
  # The subscribers' DIDs. Default: anybody may subscribe.
  allow: []
  extraArgs: []
  service: {type: LoadBalancer, annotations: {}}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
