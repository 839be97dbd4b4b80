#!/bin/sh
# as-owner FILE COMMAND...: run COMMAND as the owner of FILE, or as user 10001 if that is root.
#
# A container cannot be told in advance who has unpacked its folder. Only that user can read the
# keys, and should own the results. So it starts as root, and gives that up for good here.
set -eu

owner=$(stat -c %u:%g "$1")
shift
case $owner in 0:*) owner=10001:10001 ;; esac

if [ -d /work/keys ]; then
  cp -RL /work/keys /tmp/keys
  chmod -R go= /tmp/keys
  chown -R "$owner" /tmp/keys
fi
if mountpoint -q /keys; then chown -R "$owner" /keys; fi
if mountpoint -q /work/runs; then chown "$owner" /work/runs; fi
if mountpoint -q /work/store; then chown -R "$owner" /work/store; fi
if mountpoint -q /work/record; then chown -R "$owner" /work/record; fi

# Flower's processes talk to one another on loopback, which a proxy must not catch.
direct=${no_proxy:-${NO_PROXY:-}}
[ "$direct" = "*" ] || direct="${direct:+$direct,}localhost,127.0.0.1"
export no_proxy="$direct" NO_PROXY="$direct"

exec setpriv --reuid "${owner%:*}" --regid "${owner#*:}" --clear-groups "$@"
