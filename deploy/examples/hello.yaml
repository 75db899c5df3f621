# What deploy/quickstart brings up: the small guest that it builds, serving one page.
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: hello
osImage:
  url: ../../target/lab/small.qcow2
  hash: ../../target/lab/SHA256SUMS
initFile: |
  #!/bin/sh
  echo "$GREETING from $NODEBOOT_NAME" > /srv/index.html
  httpd -p 80 -h /srv
envVars:
  - {name: GREETING, value: Hello}
spec:
  memory: 128Mi
  services:
    - {name: http, port: 80}
