# Two web servers on Debian's cloud image, each with a volume, and a value from a Secret.
apiVersion: v1
kind: Secret
metadata:
  name: web
stringData:
  token: change-me
---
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
  fs_setup:
    - {device: /dev/disk/by-id/virtio-data, filesystem: ext4}
  mounts:
    - [/dev/disk/by-id/virtio-data, /srv]
  runcmd:
    - echo "Hello from $NODEBOOT_NAME" > /var/www/html/index.html
    - (umask 077 && printf %s "$TOKEN" > /srv/token)
envVars:
  - name: TOKEN
    valueFrom:
      secretKeyRef: {name: web, key: token}
spec:
  replicas: 2
  volumes:
    - {name: data, size: 5Gi}
  services:
    - {name: http, port: 80}
