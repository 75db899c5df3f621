# What deploy/quickstart brings up: the small guest that it builds, serving one page.
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: hello
osImage:
  url: ../../target/lab/small.qcow2
  hash: ../../target/lab/SHA256SUMS
initFile: |
  #!/bin/sh -e
  echo "$GREETING from $NODEBOOT_NAME" > /srv/index.html
  # An init runs once. This guest has no systemd, so a per-boot script starts the server.
  start=/var/lib/cloud/scripts/per-boot/httpd
  printf '#!/bin/sh\nhttpd -p 80 -h /srv\n' > "$start"
  chmod +x "$start"
  "$start"
envVars:
  - {name: GREETING, value: Hello}
spec:
  memory: 128Mi
  services:
    - {name: http, port: 80}
