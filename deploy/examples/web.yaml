# Two web servers on Debian's cloud image.
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: web
osImage:
  url: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS
initFile: |
  #cloud-config
  packages: [nginx-light]
  runcmd:
    - echo "$GREETING from $NODEBOOT_NAME" > /var/www/html/index.html
envVars:
  - {name: GREETING, value: Hello}
spec:
  replicas: 2
  services:
    - {name: http, port: 80}
