#!/bin/sh
# Takes the backup that comes before the command $before. It asks the API nothing, and takes what keys and data there are.
# With $asks_timer, only the timer's script still knows the recipients.
# shellcheck disable=SC2034
began=$(date +%s)
exec 7>>"$RUN/backup.lock"
flock -w 120 7 || die "another backup still runs on this master. \`systemctl stop kbs-backup\` ends a scheduled one"
spool=$(spool_path)
trap 'drop_partial; rm -rf "$work"' EXIT
if [ -n "$asks_timer" ] && [ -f "$STATE/backup.sh" ]; then
  recipients=$(sed -n 's/^schedule=.*"recipients":\[\([^]]*\)\].*/\1/p' "$STATE/backup.sh" | tr -d '"' | tr , '\n')
fi
# kubeadm and a restore leave plain copies of the same data and keys on this host, so a missing program stops no command.
if [ -n "$recipients" ] && [ -n "$is_private" ] && ! has age; then
  note "the program age is missing, so this backup is not encrypted. Only root can read it"
  recipients=
fi
can_back_up
need_room_for_one
database=$(etcd_data_dir)/member/snap/db

[ -n "$cluster_id" ] || cluster_id=$(cluster_in "$database")
[ -n "$cluster_id" ] || die "etcd's data does not say which cluster it is of"
printf %s "$cluster_config" >"$work/cluster"
printf %s "$kubelet_config" >"$work/kubelet"
printf %s "$proxy_config" >"$work/proxy"
describe

if etcd_is_healthy; then save_snapshot "$path"; else copy_database "$database" "$path"; fi
pack "$cluster_name-${cluster_id%%-*}.before-$before"
[ -z "$is_first" ] || record_add saved-first "$name"
