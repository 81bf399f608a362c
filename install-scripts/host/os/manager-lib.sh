#!/bin/sh
# Comes before the scripts that run the package manager, and waits while another program holds it.
use_proxy
make_work
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 ZYPP_LOCK_TIMEOUT=0

LOCKED='Could not get lock|Unable to (acquire|lock)|management is locked|holding the yum lock|[Ff]ailed to obtain|already locked'

unlocked_by=$(($(date +%s) + lock_seconds))
when_unlocked() {
  told=
  until "$@" >"$work/said" 2>&1; do
    if grep -q 'dpkg was interrupted' "$work/said" && dpkg --configure -a; then continue; fi
    if ! grep -Eq "$LOCKED" "$work/said"; then
      cat "$work/said" || return
      return 1
    fi
    [ "$(date +%s)" -lt "$unlocked_by" ] ||
      die "another program has kept the package manager locked for ${lock_seconds}s. Wait for it, or pass a longer --timeout"
    [ -n "$told" ] || note "waiting for the package manager, which another program has locked"
    told=yes
    sleep 1
  done
  cat "$work/said"
}
