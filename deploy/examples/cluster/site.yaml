# Three web servers that find their database by name and are called at one address.
# Put in an unused address of the hosts' network. docs/web-and-database.md goes through it.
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
  url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  # This runs in each new VM. All but the first find the volume in use.
  volume=/dev/disk/by-id/virtio-data
  blkid $volume || mkfs.ext4 -q $volume
  mkdir -p /var/lib/redis
  echo "$volume /var/lib/redis ext4 defaults 0 2" >>/etc/fstab
  apt-get update && apt-get install -y --no-install-recommends redis-server
  systemctl stop redis-server
  mount /var/lib/redis
  chown -R redis: /var/lib/redis
  # Only this namespace's VMs reach the overlay.
  printf '%s\n' 'bind 0.0.0.0' 'protected-mode no' 'appendonly yes' 'appendfsync always' >>/etc/redis/redis.conf
  systemctl enable --now redis-server
spec:
  networks: [{nodeNetwork: inside}]
  volumes: [{name: data, size: 1Gi}]
---
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: web
osImage:
  url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  cat >/usr/lib/cgi-bin/page <<END
  #!/bin/sh
  printf 'Content-Type: text/plain\n\n'
  echo "$GREETING from $NODEBOOT_NAME, visit \$(redis-cli -h db incr visits)"
  END
  chmod +x /usr/lib/cgi-bin/page
envVars:
  - {name: GREETING, value: Hello}
spec:
  replicas: 3
  # Once, for all replicas.
  bake:
    script: |
      #!/bin/sh -eu
      apt-get update && apt-get install -y --no-install-recommends apache2 redis-tools
      a2enmod cgid
  networks: [{nodeNetwork: inside}]
  services:
    - name: http
      port: 80
      expose: {port: 80, floatingAddress: 192.0.2.200}
