#!/bin/sh
# Ends a bake: removes all that makes this machine this one, and leaves its disks clean and read-only.
# The host then cuts the power, since a shutdown would write a random seed and leases again.
#   before   note which services run
#   after    do the above
state=/var/lib/nodeboot-init

services() {
    systemctl list-units --type service --state running --plain --no-legend 2>/dev/null | cut -d ' ' -f 1
}

writable_disks() {
    awk '$1 ~ "^/dev/" && $4 ~ /^rw/ { print $2 }' /proc/mounts
}

if [ "$1" = before ]; then
    services >"$state/services"
    exit 0
fi

# Packages start their services, which must close their files.
echo nothing >>"$state/services"
services | grep -vxFf "$state/services" | while read -r unit; do
    systemctl stop -- "$unit"
done
journalctl --relinquish-var 2>/dev/null
sync
# What the script has deleted then takes no room in the image.
writable_disks | while read -r path; do
    fstrim "$path" 2>/dev/null
done

set -e
for path in /var/lib/cloud/*; do
    [ "$path" = /var/lib/cloud/scripts ] || rm -rf "$path"
done
rm -rf "$state" /etc/nodeboot /var/lib/cloud/scripts/per-boot/nodeboot \
    /etc/systemd/system/nodeboot-report.service /etc/systemd/system/multi-user.target.d/nodeboot.conf \
    /etc/ssh/ssh_host_* /etc/dropbear/dropbear_*_host_key /etc/hostname \
    /var/lib/systemd/random-seed /var/lib/systemd/credential.secret /var/lib/urandom/random-seed \
    /var/lib/seedrng /var/lib/misc/random-seed /boot/efi/loader/random-seed /boot/loader/random-seed \
    /efi/loader/random-seed /var/lib/dhcp/*lease* /var/lib/dhclient/* /var/lib/dhcpcd/* \
    /var/lib/NetworkManager/*.lease /var/lib/NetworkManager/secret_key \
    /etc/netplan/50-cloud-init.yaml /etc/network/interfaces.d/50-cloud-init* \
    /etc/systemd/network/10-cloud-init-* /etc/NetworkManager/system-connections/cloud-init-* \
    /etc/udev/rules.d/70-persistent-net.rules /var/log/journal/* /var/log/cloud-init*
[ -L /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
# systemd fills an empty one in. With none, it would also enable and disable units as on a first boot.
[ ! -e /etc/machine-id ] || : >/etc/machine-id
sync
# Unlike `mount`, this works while files are open for writing.
echo u >/proc/sysrq-trigger
tries=0
while [ -n "$(writable_disks)" ]; do
    [ $((tries += 1)) -lt 600 ] || { echo "still writable: $(writable_disks)" && exit 1; }
    sleep 0.1
done
sync
