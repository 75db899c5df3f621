#!/bin/sh
# Puts nodeboot's files in place. The calls follow below.

# is_new ID: whether they are missing, or came with an image that was made from another VM.
is_new() {
    [ "$(cat /var/lib/nodeboot-init/id 2>/dev/null)" != "$1" ] && rm -rf /var/lib/nodeboot-init
}

# put PATH MODE, with base64 on standard input.
put() {
    mkdir -p "${1%/*}"
    (umask 077 && base64 -d >"$1") && chmod "$2" "$1"
}

