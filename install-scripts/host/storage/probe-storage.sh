#!/bin/sh
# Adds the `storage` section to the probe: lines of tab-separated words. It writes nothing.
set +e
section storage
report() (IFS=$(printf '\t') && printf '%s\n' "$*")

report_helper() { kubelet_finds "$1" || report hidden "$1"; }
each report_helper "$storage_helpers"

report_module() { kernel_has "$1" || ! has modprobe || modprobe -nq "$1" || report no-module "$1"; }
each report_module "$storage_modules"

if [ -n "$storage_iscsi" ]; then
  if iscsi_has_sessions || [ -n "$(find /etc/iscsi/nodes /var/lib/iscsi/nodes -mindepth 1 -print -quit)" ]; then
    report iscsi in-use
  fi
fi

report_mount() {
  mounted=$(mounted_at "$1")
  [ -z "$mounted" ] || report mounted "$1" "$mounted"
  report beneath "$1" "$(content_beneath "$1")"
}
each report_mount "$storage_mounts"

# A folder may lie on a dead server.
report_folder() {
  if resolved=$(timeout -s KILL 5 realpath -m "$1"); then
    report resolved "$1" "$resolved"
    report folder "$1" "$(content_of "$1")"
  else
    report folder "$1" unread
  fi
}
each report_folder "$storage_folders"

report_device() {
  device=${1#* } image=
  inspect_device "$device" "${1%% *}"
  [ ! -f "$device" ] || image=$(realpath "$device")
  report device "$device" "$state" "$detail" "$image"
}
each report_device "$storage_devices"
if [ -n "$storage_devices" ]; then
  for link in /dev/disk/by-uuid/*; do [ ! -e "$link" ] || report uuid "${link##*/}"; done
fi
