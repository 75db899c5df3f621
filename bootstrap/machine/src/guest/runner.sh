#!/bin/sh
# Runs this VM's init once, and tells the host how it went on every boot.
#   run      run the init, unless it has been started before
#   bake     the same, and then leave the disk fit to be an image
#   begin    on each boot until cloud-init has ended, start to watch it; its result is the init's
#   watch N  what `begin` leaves running. This boot's output starts N bytes into cloud-init's log
#   boot     cloud-init's per-boot hook
#   repeat   report, on a boot where cloud-init has been turned off or removed

state=/var/lib/nodeboot-init
this_boot=$(cat /proc/sys/kernel/random/boot_id)
cloud_log=/var/log/cloud-init-output.log
cloud_status=/run/cloud-init/status.json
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

started_on_this_boot() {
    [ "$(cat "$state/started" 2>/dev/null)" = "$this_boot" ]
}

# Repeats what is known. Fails if the init has yet to start.
report() {
    say_addresses
    if [ -s "$state/finished" ]; then
        say finished "$(cat "$state/finished")"
    elif [ ! -e "$state/started" ]; then
        return 1
    elif ! started_on_this_boot; then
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

is_shutting_down() {
    [ "$(systemctl is-system-running 2>/dev/null)" = stopping ]
}

# Leaves the init's exit code in $code.
run_init() {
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
    if [ "$code" -gt 128 ] && is_shutting_down; then
        exit 0
    fi
    # A process left in the background may hold the output open for ever.
    for _ in 1 2 3 4 5; do
        kill -0 "$copier" 2>/dev/null || break
        sleep 0.1
    done
}

run() {
    report && return
    run_init
    finish "$code"
    return "$code"
}

bake() {
    report && return
    /bin/sh "$state/generalize" before
    run_init
    output=$(last_output)
    if [ "$code" = 0 ] && ! why=$(/bin/sh "$state/generalize" after 2>&1); then
        code=1 output=$(echo "the disk cannot be cleaned: $why" | tail -c 4096 | base64 | tr -d '\n')
    fi
    say finished "$code" "$output"
}

# Of user-data that it cannot read, cloud-init only warns, and lists no error.
dropped_user_data() {
    awk '/running .init-local./ { found = "" }
        /WARNING.*(Ignoring jinja template|Failed loading yaml blob)/ { found = $0 }
        /WARNING.*Unhandled .*text.(plain|x-not-multipart)/ {
            found = "cloud-init ignored user-data whose first line it does not know"
        }
        END { if (found != "") print found }' /var/log/cloud-init.log
}

# The errors of the stages that have ended. The host looks for the module in the last line.
stage_errors() {
    awk -F "'" '/^ *\],?$/ { listing = 0 }
        listing { print; if ($1 ~ /"\($/ && module == "") module = $2 }
        /"errors": \[$/ { listing = 1 }
        END { if (module != "") print "cloud-init failed in module " module }' "$cloud_status"
}

# A stage that is killed, as for lack of memory, lists no error and writes no result.
failed_stages() {
    systemctl list-units --state failed --plain --no-legend cloud-init-main.service \
        cloud-init.service cloud-config.service cloud-final.service 2>/dev/null
}

# cloud-init does not go back to scripts that a reboot cut short, and lists no error for them.
unfinished_scripts() {
    for script in "$state"/scripts/*; do
        [ ! -e "$script" ] || [ -e "$state/ended/${script##*/}" ] ||
            echo "cloud-init's script ${script##*/} did not run to its end"
    done
}

# save_output [LINES]: all that cloud-init has printed for this init, on any boot, and then LINES.
# Its making of SSH host keys is left out, as that would crowd a failure out of the last lines.
save_output() {
    tail -c "+$(($(cat "$state/log-start") + 1))" "$cloud_log" |
        sed -E -e '/^(Generating public.private|Your .* has been saved in|The key.*(fingerprint|randomart))/d' \
            -e '/^(SHA256:[^ ]{43} |[|+].{17}[|+]$)/d' >"$state/log"
    [ -z "$1" ] || printf '%s\n' "$1" >>"$state/log"
}

# Reports cloud-init's result. Fails if there is none yet.
finish_with_cloud_init() {
    # The errors are read last, so that they are complete if cloud-init has ended or died.
    ended='' died=''
    [ -e "$cloud_result" ] && ended=yes
    # systemctl is costly, so it is asked on every fifth poll.
    [ $((polls % 5)) = 4 ] && died=$(failed_stages)
    errors=$(stage_errors)
    errors=${errors:-${dropped:-$died}}
    [ -n "$ended$errors" ] || return
    # A shutdown makes cloud-init list errors, or write a result, for a stage that it has not
    # finished. It carries on at the next boot. Only its last modules write boot-finished.
    if is_shutting_down || [ -n "$terminated" ]; then
        [ -n "$ended" ] && [ -e /var/lib/cloud/instance/boot-finished ] || return
    fi
    if [ -n "$errors" ] || [ -e "$state/failed" ]; then
        save_output "$errors"
        code=$(cat "$state/failed" 2>/dev/null)
        finish "${code:-1}"
    elif [ -e "$state/resumed" ] && [ -n "$(unfinished_scripts)" ]; then
        save_output "$(unfinished_scripts)"
        : >"$state/interrupted"
        sync
        say interrupted "$(last_output)"
    else
        save_output
        finish 0
    fi
    return 0
}

watch() {
    terminated='' polls=0
    trap 'terminated=yes' TERM
    tail -f -c "+$(($1 + 1))" "$cloud_log" >"$(port nodeboot.log)" &
    dropped=$(dropped_user_data)
    until finish_with_cloud_init; do
        if [ -n "$terminated" ]; then
            # power_state reboots the moment that cloud-init is done.
            finish_with_cloud_init
            break
        fi
        sleep 1
        polls=$((polls + 1))
    done
    # After a stage has failed the later ones still run, and their output is still passed on.
    until [ -e "$cloud_result" ] || [ -n "$terminated" ]; do sleep 1; done
    sleep 1
    kill "$!"
}

begin() {
    if [ -s "$state/finished" ] || [ -e "$state/interrupted" ]; then
        report
        return
    fi
    started_on_this_boot && return
    offset=$(wc -c <"$cloud_log") || offset=0
    if [ -s "$state/started" ]; then
        : >"$state/resumed"
    else
        echo "$offset" >"$state/log-start"
    fi
    say_addresses
    start
    # In a unit of its own, as systemd kills all that a failed stage has left running.
    systemd-run --quiet --no-block --unit nodeboot-watch --description "Report cloud-init's result" \
        -p DefaultDependencies=no -p Conflicts=shutdown.target -p Before=shutdown.target \
        -p KillMode=mixed /bin/sh "$state/runner" watch "$offset" 2>/dev/null && return
    setsid /bin/sh "$state/runner" watch "$offset" </dev/null >/dev/null 2>&1 &
}

# cloud-init runs this hook just before runcmd and the user's scripts, which so get the variables.
# It writes some of them anew on each boot, and leaves the others wrapped.
wrap_cloud_scripts() {
    mkdir -p "$state/scripts" "$state/ended"
    for script in /var/lib/cloud/instance/scripts/*; do
        [ -f "$script" ] || continue
        grep -qF "$state/scripts/" "$script" && continue
        mv "$script" "$state/scripts/"
        cp "$state/wrapper" "$script"
    done
}

case $1 in
run) run ;;
bake) bake ;;
watch) watch "$2" ;;
begin) begin ;;
repeat)
    # The seed tells this VM from one that was made from an image of its disk.
    grep -qFf "$state/id" "$(findfs LABEL=CIDATA)" || exit 0
    report || true
    ;;
boot)
    # An image that was made from another VM brings that VM's hook and result along.
    [ "$(cat "$state/id")" = "$(cat /var/lib/cloud/data/instance-id)" ] || exit 0
    if [ -e "$state/wrapper" ]; then
        wrap_cloud_scripts
        # The watcher reports on this boot, and only one process can have the port open.
        started_on_this_boot && exit
    fi
    report || true
    ;;
esac
