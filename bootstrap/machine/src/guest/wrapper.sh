#!/bin/sh
# Stands in for one of cloud-init's scripts, and runs it with the variables.

# cloud-init has noted that its scripts have run. With that on disk, no power cut runs them twice.
sync
(
    set -a
    # shellcheck source=/dev/null
    . /etc/nodeboot/env
    exec "/var/lib/nodeboot-init/scripts/${0##*/}"
)
code=$?
[ "$code" = 0 ] || echo "$code" >/var/lib/nodeboot-init/failed
touch "/var/lib/nodeboot-init/ended/${0##*/}"
exit "$code"
