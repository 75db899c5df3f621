#!/bin/sh
# The init of an Ignition config: fails if one of the config's units has failed once the boot is over.
systemctl is-system-running --wait
code=0
while read -r unit; do
    if systemctl --quiet is-failed -- "$unit"; then
        systemctl status --no-pager --lines 20 -- "$unit"
        code=1
    fi
done </var/lib/nodeboot-init/units
exit "$code"
