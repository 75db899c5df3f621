# Three web servers, one on each host, that find their database by name and are called at one address.
# Put in an unused address of the hosts' network. docs/networks.md goes through it.
apiVersion: nodeboot.dev/v1alpha1
kind: NodeNetwork
metadata:
  name: inside
spec: {}
---
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: db
osImage:
  url: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  apt-get update && apt-get install -y redis-server
  # Only this namespace's VMs reach the overlay.
  printf '%s\n' 'bind 0.0.0.0' 'protected-mode no' >>/etc/redis/redis.conf
  systemctl restart redis-server
spec:
  networks: [{nodeNetwork: inside}]
---
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: web
osImage:
  url: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  apt-get update && apt-get install -y apache2 redis-tools
  cat >/usr/lib/cgi-bin/page <<END
  #!/bin/sh
  printf 'Content-Type: text/plain\n\n'
  echo "$GREETING from $NODEBOOT_NAME, visit \$(redis-cli -h db incr visits)"
  END
  chmod +x /usr/lib/cgi-bin/page
  a2enmod cgid
  systemctl restart apache2
envVars:
  - {name: GREETING, value: Hello}
spec:
  replicas: 3
  spread: Required
  networks: [{nodeNetwork: inside}]
  services:
    - name: http
      port: 80
      expose: {port: 80, floatingAddress: 192.0.2.200}
