#!/bin/sh
# Runs this VM's init once, and tells the host how it went on every boot.
#   run      run the init, unless it has been started before
#   begin    start to watch cloud-init, whose own result is the init's
#   boot     cloud-init's per-boot hook

state=/var/lib/nodeboot-init
this_boot=$(cat /proc/sys/kernel/random/boot_id)
cloud_log=/var/log/cloud-init-output.log
cloud_result=/run/cloud-init/result.json

# The device of a virtio port. Not every guest has udev to name it.
port() {
    for path in /sys/class/virtio-ports/*; do
        if [ "$(cat "$path/name" 2>/dev/null)" = "$1" ]; then
            echo "/dev/${path##*/}"
            return
        fi
    done
    echo /dev/null
}

say() {
    # The newline first ends any line that a power cut left open.
    printf '\n%s\n' "$*" >"$(port nodeboot.report)"
}

say_addresses() {
    ip -o address show scope global 2>/dev/null | while read -r _ link _ address _; do
        say address "$(cat "/sys/class/net/$link/address")" "${address%/*}"
    done
}

last_output() {
    tail -c 4096 "$state/log" 2>/dev/null | base64 | tr -d '\n'
}

# Repeats what is known. Fails if the init has yet to start.
report() {
    say_addresses
    if [ -s "$state/finished" ]; then
        say finished "$(cat "$state/finished")"
    elif [ ! -e "$state/started" ]; then
        return 1
    elif [ "$(cat "$state/started")" != "$this_boot" ]; then
        say interrupted "$(last_output)"
    fi
    return 0
}

start() {
    (umask 077 && : >"$state/log" && echo "$this_boot" >"$state/started")
    sync
    say started
}

finish() {
    # What the init wrote is on disk before anybody is told that it is done.
    sync
    result="$1 $(last_output)"
    echo "$result" >"$state/finished"
    sync
    # Not from the file, which a full disk leaves empty.
    say_addresses
    say finished "$result"
}

run() {
    report && return
    start
    mkfifo -m 600 "$state/output"
    tee -a "$state/log" <"$state/output" >"$(port nodeboot.log)" 2>/dev/null &
    copier=$!
    (
        set -a
        HOME=${HOME:-/root}
        # shellcheck source=/dev/null
        . /etc/nodeboot/env
        # The init's variables may have any name, so none of ours is used from here on.
        cd / && exec /var/lib/nodeboot-init/init
    ) </dev/null >"$state/output" 2>&1
    code=$?
    # An init that a shutdown killed has not finished.
    if [ "$code" -gt 128 ] && [ "$(systemctl is-system-running 2>/dev/null)" = stopping ]; then
        return
    fi
    # A process left in the background may hold the output open for ever.
    for _ in 1 2 3 4 5; do
        kill -0 "$copier" 2>/dev/null || break
        sleep 0.1
    done
    finish "$code"
    return "$code"
}

# Of user-data that it cannot read, cloud-init only warns, and lists no error.
dropped_user_data() {
    awk '/running .init-local./ { found = "" }
        /WARNING.*(Ignoring jinja template|Failed loading yaml blob)/ { found = $0 }
        END { if (found == "") exit 1; print found }' /var/log/cloud-init.log
}

finish_with_cloud_init() {
    grep -q '"errors"' "$cloud_result" 2>/dev/null || return
    code=0
    tail -c "+$((log_start + 1))" "$cloud_log" >"$state/log"
    if ! grep -q '"errors": \[\]' "$cloud_result"; then
        code=$(cat "$state/failed" 2>/dev/null || echo 1)
        cat "$cloud_result" >>"$state/log"
    elif dropped_user_data >>"$state/log"; then
        code=1
    fi
    finish "$code"
}

watch() {
    log_start=$(wc -c <"$cloud_log" || echo 0)
    tail -f -c "+$((log_start + 1))" "$cloud_log" | tee -a "$state/log" >"$(port nodeboot.log)" &
    # power_state reboots the moment that cloud-init is done.
    trap 'finish_with_cloud_init; exit' TERM
    until finish_with_cloud_init; do sleep 1; done
    kill "$!"
}

# cloud-init runs this hook just before runcmd and the user's scripts, which so get the variables.
wrap_cloud_scripts() {
    mkdir -p "$state/scripts"
    for script in /var/lib/cloud/instance/scripts/*; do
        [ -f "$script" ] || continue
        mv "$script" "$state/scripts/"
        cp "$state/wrapper" "$script"
    done
}

case $1 in
run) run ;;
watch) watch ;;
begin)
    report && exit
    start
    setsid /bin/sh "$0" watch </dev/null >/dev/null 2>&1 &
    ;;
boot)
    # An image that was made from another VM brings that VM's hook and result along.
    [ "$(cat "$state/id")" = "$(cat /var/lib/cloud/data/instance-id)" ] || exit 0
    if [ -e "$state/wrapper" ] && [ "$(cat "$state/started")" = "$this_boot" ]; then
        wrap_cloud_scripts
    fi
    report || true
    ;;
esac
