#!/bin/sh
# Keeps this VM's containers running under crun, which is on the seed disk with their configs.
#   mount      mount the seed, the images and the volumes. On the first boot this is the init
#   start      start `supervise` in the background, if the init has succeeded
#   boot       both, as cloud-init's per-boot hook
#   supervise  run each container again whenever it exits, and stop them all on SIGTERM

# The init is given the user's variables, and PATH may be among them.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
state=/var/lib/nodeboot-init
# These two are in oci_config.rs too.
layers=/var/lib/nodeboot-containers
run=/run/nodeboot-containers
seed=$run/seed
# Seconds from a container's stop signal to SIGKILL, as in Kubernetes.
grace=30

# Sets $device to the one whose FILE in sysfs holds VALUE: find_device GLOB FILE VALUE
find_device() {
    # shellcheck disable=SC2086 # It is a pattern.
    for path in $1; do
        value=
        { read -r value <"$path/$2"; } 2>/dev/null
        [ "$value" = "$3" ] && device=/dev/${path##*/} && return
    done
    echo "The VM has no device named $3." >&2
    return 1
}

find_disk() {
    find_device '/sys/block/vd*' serial "$1"
}

# Runs one of the host's programs. Unless it is static, it brings its own loader and libraries.
host_program() {
    program=$seed/$1
    shift
    if [ -e "$program.ld" ]; then
        "$program.ld" --library-path "$seed" "$program" "$@"
    else
        "$program" "$@"
    fi
}

crun() {
    host_program crun --root "$run/crun" --cgroup-manager=disabled "$@"
}

mount_image() {
    place=$layers/$1
    find_disk "nodeboot.$1" && mkdir -p "$place/image" "$place/changes" "$place/work" "$place/root" || return
    mount -t erofs -o ro "$device" "$place/image" &&
        mount -t overlay -o "lowerdir=$place/image,upperdir=$place/changes,workdir=$place/work" overlay "$place/root" &&
        return
    echo "The guest's kernel must have erofs and overlay."
    return 1
}

# mount_volume NAME OWNER. The host has formatted it if it was empty; nothing here ever does.
mount_volume() {
    place=$run/volumes/$1
    find_disk "$1" && mkdir -p "$place" || return
    if ! mount -t ext4 "$device" "$place"; then
        echo "Volume $1 is not empty, and cannot be mounted as ext4. It is left as it is."
        return 1
    fi
    # Databases refuse a folder that holds lost+found. It goes last, so this is redone after a power cut.
    if [ "$(ls -A "$place")" = lost+found ] && [ -z "$(ls -A "$place/lost+found")" ]; then
        chown "$2" "$place" && chmod 777 "$place" && rmdir "$place/lost+found" || return
    fi
    if ! output=$(host_program resize2fs "$device" 2>&1); then
        printf 'Volume %s cannot be grown to the size of its disk: %s\n' "$1" "$output" >>"$run/warnings"
    fi
}

mount_all() {
    umask 022
    mkdir -m 700 "$run" "$seed" "$run/shm" || return
    find_disk nodeboot.seed && mount -t vfat -o ro "$device" "$seed" || return
    mount -t tmpfs -o mode=1777,nosuid,nodev shm "$run/shm" || return
    # crun looks here even when it manages no cgroups, and a guest without systemd has nothing mounted.
    set -- /sys/fs/cgroup/*
    [ -e "$1" ] || mount -t cgroup2 cgroup2 /sys/fs/cgroup || return
    while read -r index _; do mount_image "$index" || return; done <"$seed/containers"
    while read -r name owner; do mount_volume "$name" "$owner" || return; done <"$seed/volumes"
    : >"$run/mounted"
}

# As in a pod, the host name leads to the VM's own address.
find_address() {
    ip -o address show scope global 2>/dev/null >"$run/addresses"
    while read -r _ _ family found _; do
        [ -n "$address" ] && [ "$family" != inet ] || address=${found%/*}
        [ "$family" != inet ] || break
    done <"$run/addresses"
}

# The host rewrites a small disk, whose first and last lines are the same once it is whole.
write_hosts() {
    [ -n "$address" ] || find_address
    read -r version <"$peers"
    [ "$version $address" = "$written" ] && return
    lines=$(head -c 262144 "$peers" | tr -d '\0')
    case $lines in "$version"*"$version") ;; *) return ;; esac
    lines="127.0.0.1 localhost
::1 localhost ip6-localhost ip6-loopback
${address:-127.0.1.1} $hostname
$lines"
    # A bind mount cannot follow a rename, and a lookup would fail on a truncated file. So it is
    # overwritten, with spaces over what is left of the old text.
    [ "${#lines}" -le "$longest" ] || longest=${#lines}
    printf "%-${longest}s\n" "$lines" 1<>"$run/hosts"
    written="$version $address"
}

say() {
    printf '\ncontainer %s\n' "$name $*" >&3
}

seconds_up() {
    read -r now _ </proc/uptime
    now=${now%.*}
}

run_once() {
    if [ ! -e "$run/mounted" ]; then
        # It must never run without its volumes.
        cat "$run.log"
        return 125
    fi
    if [ -e /etc/resolv.conf ]; then cat /etc/resolv.conf; fi >"$run/resolv.$index"
    crun run --bundle "$run" --config "$seed/config-$index.json" "$index" </dev/null 3>&-
}

# A container counts as up once it has run for a while: after a crash, longer than it lasted before.
keep_running() {
    exits=0 steady=2
    # So that any user can open /dev/stdout.
    chmod 666 /proc/self/fd/1
    say starting
    until [ -e "$run/stopping" ]; do
        seconds_up
        began=$now
        (sleep "$steady" && say up) >/dev/null 2>&1 &
        timer=$!
        run_once
        code=$?
        kill "$timer" 2>/dev/null
        if [ -e "$run/stopping" ]; then
            echo "stopped with code $code"
            return
        fi
        # If crun itself was killed, its container may be left.
        crun delete --force "$index" >/dev/null 2>&1
        seconds_up
        lasted=$((now - began))
        [ "$lasted" -lt 60 ] || exits=0 lasted=0
        pause=$((exits < 9 ? 1 << exits : 300))
        exits=$((exits + 1)) steady=$((lasted > 5 ? 2 * lasted : 10))
        echo "exited with code $code; it starts again in $pause s"
        say exited "$code" "$exits"
        while [ "$((pause -= 1))" -ge 0 ] && [ ! -e "$run/stopping" ]; do sleep 1; done
    done
}

label_lines() {
    # It outlives a shutdown's signal, so that a container's last output is kept.
    trap '' TERM
    while IFS= read -r line || [ -n "$line" ]; do printf '[%s] %s\n' "$name" "$line"; done
}

stop_container() {
    # It may be just starting.
    until crun kill "$index" "$signal"; do sleep 1; done
    sleep "$grace"
    crun kill "$index" KILL
}

supervise() {
    umask 022
    cd / || exit
    find_disk nodeboot.peers && peers=$device
    find_device '/sys/class/virtio-ports/*' name nodeboot.report && report=$device
    find_device '/sys/class/virtio-ports/*' name nodeboot.log && log=$device
    # A port can be open only once, and the init may not have let go yet.
    until true >"$log" && true >"$report"; do sleep 1; done
    exec >"$log" 2>&1 3>"$report"
    [ ! -e "$run/warnings" ] || cat "$run/warnings"
    # As under Docker, any user may take any port, and ping.
    echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
    echo 0 2147483647 >/proc/sys/net/ipv4/ping_group_range
    read -r hostname <"$seed/hostname"
    echo "$hostname" >"$run/hostname"
    : >"$run/hosts"
    address='' written='' longest=0 loops=''
    write_hosts

    trap ': >"$run/stopping"' TERM
    while read -r index _ name; do
        keep_running 2>&1 | label_lines &
        loops="$loops $!"
    done <"$seed/containers"
    until [ -e "$run/stopping" ]; do
        sleep 1
        write_hosts
    done

    trap '' TERM
    while read -r index signal _; do
        stop_container >/dev/null 2>&1 3>&- &
    done <"$seed/containers"
    # shellcheck disable=SC2086 # It is a list.
    wait $loops
}

start() {
    read -r code _ <"$state/finished" && [ "$code" = 0 ] || exit 0
    if [ -d /run/systemd/system ]; then
        # At shutdown the supervisor alone gets SIGTERM, while the network and the mounts are there.
        exec systemd-run --quiet --no-block --unit nodeboot-containers -p After=network.target \
            -p KillMode=mixed -p "TimeoutStopSec=$((grace + 15))" -p Restart=on-failure \
            -p OOMPolicy=continue -p OOMScoreAdjust=-900 -p TasksMax=infinity \
            /bin/sh "$state/init" supervise
    fi
    setsid /bin/sh "$state/init" supervise </dev/null >/dev/null 2>&1 &
}

case ${1-mount} in
mount) mount_all ;;
start) start ;;
boot)
    [ "$(cat "$state/id")" = "$(cat /var/lib/cloud/data/instance-id)" ] || exit 0
    # After a failure here the containers crash with this message, and so the host hears of it.
    mount_all >"$run.log" 2>&1
    start
    ;;
supervise) supervise ;;
esac
