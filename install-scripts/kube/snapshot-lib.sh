#!/bin/sh
# Comes before the scripts that take etcd's snapshot. It only defines things.

# A piece in JSON on each line.
snapshot_pieces() { etcd_curl "$@" -d '{}' "$(own_etcd)/v3/maintenance/snapshot"; }

# etcd reads a snapshot partly from the file that it has open, and partly from the one at that path.
need_sound_etcd() {
  etcd_runs_on_its_data ||
    die "etcd's data has been moved or deleted while it runs, so its snapshot would be corrupt. \`kbs status\` says what to do"
}

# is_readable PATH: walks the whole database with the etcdutl of etcd's own image, where that has one.
is_readable() {
  etcd_pid=
  etcd_has_open "$(etcd_data_dir)/member/snap/db" || return 0
  for reader in "/proc/$etcd_pid/root/usr/local/bin/etcdutl" "/proc/$etcd_pid/root/usr/bin/etcdutl"; do
    if "$reader" version >/dev/null 2>&1; then
      timeout 900 "$reader" snapshot status "$1" >/dev/null 2>&1
      return
    fi
  done
  note "etcd's image has no etcdutl that runs here, so only \`kbs restore --verify\` reads the snapshot's pages"
}

# save_snapshot PATH
save_snapshot() {
  need_sound_etcd
  # An etcd that freezes must not keep the lock, and the other masters' turn.
  snapshot_pieces --speed-limit 1 --speed-time 90 | grep -o '"blob": *"[^"]*' | cut -d '"' -f 4 | base64 -d | put 600 "$1.new"
  # etcd ends a snapshot with the SHA-256 of the rest.
  if [ "$(head -c -32 "$1.new" | sha256sum)" != "$(tail -c 32 "$1.new" | od -An -v -tx1 | tr -d ' \n')  -" ]; then
    rm "$1.new"
    die "etcd's snapshot is incomplete"
  fi
  if ! is_readable "$1.new"; then
    rm "$1.new"
    die "etcd's database on this master is damaged, so its snapshot was not kept"
  fi
  mv "$1.new" "$1"
}

# copy_database FILE PATH: the snapshot of an etcd that serves nobody. It must not write meanwhile.
copy_database() (
  stopped=
  trap '[ -z "$stopped" ] || kill -CONT $stopped' EXIT
  trap 'exit 1' TERM
  for pid in $(pids_of etcd); do
    if kill -STOP "$pid"; then stopped="$stopped $pid"; fi
  done
  put 600 "$2" <"$1" || die "cannot copy $1"
  for byte in $(sha256sum <"$2" | cut -c 1-64 | sed 's/../0x& /g'); do printf %b "\\0$(printf %o "$byte")" >>"$2"; done
)

# cluster_in FILE: prints the UID that follows the name of the Namespace kube-system in etcd's database, if any.
cluster_in() {
  tr -d '\000' <"$1" | grep -aoE -m 1 "kube-system$(printf '\022\032')\"[*][\$][0-9a-f-]{36}" | sed -n '1s/.*[$]//p'
}
