#!/bin/sh
# Unmounts what kbs mounted for $storage_part and is about to change or remove.
unmount() {
  case $1 in *.mount) record_has file "$storage_part $1" || return 0 ;; *) return 0 ;; esac
  unit=${1##*/}
  path=$(systemctl show -p Where --value -- "$unit")
  case $NL${removing:-}$NL in
    *"$NL$1$NL"*) ;;
    # A seal stays until the changed mount is known to work.
    *) if is_sealed "$path"; then return; fi ;;
  esac
  # Its state is checked below.
  timeout 70 systemctl stop -- "$unit" 2>/dev/null || true
  case $(systemctl show -p ActiveState --value -- "$unit") in
    inactive | failed) ;;
    *) die "cannot unmount $path. Stop what uses it, then run this again" ;;
  esac
  # A unit that is not loaded has nothing to reset.
  systemctl reset-failed -- "$unit" 2>/dev/null || true
  rm -f "/etc/systemd/system/multi-user.target.wants/$unit"
}
each unmount "${writing:-}$NL${removing:-}"
