#!/bin/sh
exec /bin/sh /var/lib/nodeboot-init/runner boot
