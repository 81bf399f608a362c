#!/bin/sh
# Copies etcd's data and the cluster's keys to where `kbs restore --from` finds them, then notes $marks.
copy=/var/lib/etcd-aside-$(date +%Y%m%d-%H%M%S)
keep_keys "$copy"
stopped=
trap '[ -z "$stopped" ] || kill -CONT $stopped; [ -d "$copy/member" ] || rm -rf "$copy"; rm -rf "$work"' EXIT
if etcd_is_healthy; then
  save_snapshot "$copy/member.partial/snap/db"
else
  # It serves nobody, and must not write while its files are copied.
  for pid in $(pids_of etcd); do
    if kill -STOP "$pid"; then stopped="$stopped $pid"; fi
  done
  cp -a "$(etcd_data_dir)/member" "$copy/member.partial" || die "cannot copy etcd's data to $copy. Make room there"
  find "$copy" -type f -exec sync -d {} +
fi
mv "$copy/member.partial" "$copy/member"
note "etcd's data is saved in $copy"
mark() { record_add readdress "$1"; }
each mark "$marks"
