# PostgreSQL, with its data on a volume that outlives the VM and this NodeConfig.
apiVersion: v1
kind: Secret
metadata:
  name: database
stringData:
  password: change-me
---
apiVersion: bundleext.gke.io/v1alpha1
kind: NodeConfig
metadata:
  name: database
osImage:
  url: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
  hash: https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS
initFile: |
  #!/bin/sh -eu
  # This runs in each new VM. All but the first find the volume in use.
  volume=/dev/disk/by-id/virtio-data
  blkid "$volume" || mkfs.ext4 -q "$volume"
  mkdir -p /srv/data /etc/postgresql-common
  echo "$volume /srv/data ext4 defaults 0 2" >>/etc/fstab
  mount /srv/data

  echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf
  export DEBIAN_FRONTEND=noninteractive UCF_FORCE_CONFFOLD=1
  apt-get update -q
  apt-get install -qy postgresql-15
  if [ ! -e /srv/data/main/PG_VERSION ]; then
    install -d -o postgres -g postgres -m 700 /srv/data/main
    runuser -u postgres -- /usr/lib/postgresql/15/bin/initdb /srv/data/main
    echo "listen_addresses = '*'" >>/srv/data/main/postgresql.conf
    echo 'host all all all scram-sha-256' >>/srv/data/main/pg_hba.conf
  fi
  chown -R postgres: /srv/data/main

  cat >/etc/systemd/system/database.service <<'END'
  [Unit]
  RequiresMountsFor=/srv/data
  [Service]
  Type=notify
  User=postgres
  ExecStart=/usr/lib/postgresql/15/bin/postgres -D /srv/data/main
  KillMode=mixed
  KillSignal=SIGINT
  [Install]
  WantedBy=multi-user.target
  END
  systemctl enable --now database
  runuser -u postgres -- psql -v ON_ERROR_STOP=1 <<'END'
  \getenv password PASSWORD
  ALTER ROLE postgres PASSWORD :'password';
  END
envVars:
  - name: PASSWORD
    valueFrom:
      secretKeyRef: {name: database, key: password}
spec:
  memory: 2Gi
  volumes:
    - {name: data, size: 20Gi}
  services:
    - {name: postgres, port: 5432, protocol: tcp}
