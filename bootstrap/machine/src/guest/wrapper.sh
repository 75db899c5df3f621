#!/bin/sh
# Stands in for one of cloud-init's scripts, and runs it with the variables.
(
    set -a
    # shellcheck source=/dev/null
    . /etc/nodeboot/env
    exec "/var/lib/nodeboot-init/scripts/${0##*/}"
) && exit
code=$?
echo "$code" >/var/lib/nodeboot-init/failed
exit "$code"
