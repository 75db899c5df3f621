#!/bin/sh
# Runs this VM's containers, each from a read-only disk, with what any Linux guest has.
#   mount      put their files together. On the first boot this is the init
#   start      run them in the background, if the init has succeeded
#   boot       both, as cloud-init's per-boot hook
#   supervise  what `start` leaves running
#   enter N    the first process of a container's own namespaces

state=/var/lib/nodeboot-init
places=/var/lib/nodeboot-containers

# The device whose FILE in sysfs holds VALUE: device GLOB FILE VALUE
device() {
    # shellcheck disable=SC2086 # It is a pattern.
    for path in $1; do
        value=
        { read -r value <"$path/$2"; } 2>/dev/null
        [ "$value" = "$3" ] && echo "/dev/${path##*/}" && return
    done
    echo "no device is named $3" >&2
    return 1
}

# Sets name, program and search, and defines launch.
describe() {
    name='' program='' search=''
    # shellcheck source=/dev/null
    . "$state/container.$1"
    root=$places/$1/root
}

mount_all() {
    # A guest without udev or systemd lacks these.
    if [ ! -e /dev/stdout ]; then
        mkdir -p /dev/shm && mount -t tmpfs shm /dev/shm
        ln -s /proc/self/fd /dev/fd
        ln -s fd/0 /dev/stdin && ln -s fd/1 /dev/stdout && ln -s fd/2 /dev/stderr
    fi
    for file in "$state"/container.*; do
        place=$places/${file##*.}
        disk=$(device '/sys/block/vd*' serial "nodeboot.${file##*.}") || return
        (umask 022 && mkdir -p "$place/image" "$place/changes" "$place/work" "$place/root")
        if ! mount -t erofs -o ro "$disk" "$place/image" ||
            ! mount -t overlay -o "lowerdir=$place/image,upperdir=$place/changes,workdir=$place/work" overlay "$place/root"; then
            echo "The guest's kernel must have erofs and overlay."
            return 1
        fi
        (cd "$place/root" && umask 022 && mkdir -p dev etc proc sys && rm -f etc/resolv.conf) || return
        mount -o rbind /dev "$place/root/dev" && mount -o rbind /sys "$place/root/sys" || return
    done
}

# The host rewrites a small disk, whose first and last lines are the same once it is whole.
copy_peers() {
    read -r version <"$peers"
    [ "$version" = "$copied" ] && return
    lines=$(head -c 262144 "$peers" | tr -d '\0')
    case $lines in "$version"*"$version") ;; *) return ;; esac
    read -r own </proc/sys/kernel/hostname
    for etc in "$places"/*/root/etc; do
        printf '127.0.0.1 localhost\n::1 localhost\n127.0.1.1 %s\n%s\n' "$own" "$lines" >"$etc/.hosts"
        mv -f "$etc/.hosts" "$etc/hosts"
    done
    copied=$version
}

say() {
    printf '\ncontainer %s\n' "$name $*" >&3
}

seconds_up() {
    read -r now _ </proc/uptime
    now=${now%.*}
}

# A container counts as up once it has run for a while: after a crash, longer than it lasted before.
keep_running() {
    describe "$1"
    exits=0 steady=2
    say starting
    while true; do
        seconds_up
        began=$now
        (sleep "$steady" && say up) &
        timer=$!
        [ ! -e /etc/resolv.conf ] || cat /etc/resolv.conf >"$root/etc/resolv.conf"
        env -i unshare -m -p -f /bin/sh "$0" enter "$1" 3>&-
        code=$?
        kill "$timer" 2>/dev/null
        seconds_up
        lasted=$((now - began))
        [ "$lasted" -lt 60 ] || exits=0 lasted=0
        pause=$((exits < 9 ? 1 << exits : 300))
        exits=$((exits + 1)) steady=$((lasted > 5 ? 2 * lasted : 10))
        echo "exited with code $code; it starts again in $pause s"
        say exited "$code" "$exits"
        sleep "$pause"
    done
}

label_lines() {
    # It outlives a shutdown's signal, so that a container can say its last words.
    trap '' TERM
    describe "$1"
    while IFS= read -r line || [ -n "$line" ]; do printf '[%s] %s\n' "$name" "$line"; done
}

supervise() {
    umask 022
    peers=$(device '/sys/block/vd*' serial nodeboot.peers) copied=
    report=$(device '/sys/class/virtio-ports/*' name nodeboot.report)
    log=$(device '/sys/class/virtio-ports/*' name nodeboot.log)
    # A port can be open only once, and the init's output may not have let go yet.
    until true >"$log"; do sleep 1; done
    exec >"$log" 2>&1 3>"$report"
    # As under Docker, any user may take any port.
    echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
    copy_peers
    for file in "$state"/container.*; do
        keep_running "${file##*.}" 2>&1 | label_lines "${file##*.}" &
    done
    while sleep 1; do copy_peers; done
}

enter() {
    describe "$1"
    mount -t proc proc "$root/proc" || exit
    # So that any user can open /dev/stdout.
    chmod 666 /proc/self/fd/1
    found=$program
    case $program in
    */*) ;;
    *)
        set -f
        IFS=:
        for folder in $search; do
            file=$root/$folder/$program
            # Where a link leads only the container can tell. With no find here, nsenter looks.
            if [ -L "$file" ] || { [ -f "$file" ] && [ -x "$file" ]; }; then
                found=$folder/$program
                break
            fi
        done
        unset IFS
        ;;
    esac
    # This shell stays as process 1, so the program gets signals as usual, and all ends with it.
    (launch "$(command -v env)" "$(command -v nsenter)" "$root" "$found")
    exit
}

start() {
    read -r code _ <"$state/finished" && [ "$code" = 0 ] || exit 0
    setsid /bin/sh "$state/containers" supervise </dev/null >/dev/null 2>&1 &
}

case ${1-mount} in
mount) mount_all ;;
start) start ;;
boot)
    [ "$(cat "$state/id")" = "$(cat /var/lib/cloud/data/instance-id)" ] || exit 0
    # Without their files the containers crash, and so the host hears of it.
    mount_all
    start
    ;;
supervise) supervise ;;
enter) enter "$2" ;;
esac
