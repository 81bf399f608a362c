#!/bin/sh
# Comes before the scripts that take etcd's snapshot. It only defines things.

# A piece in JSON on each line.
snapshot_pieces() { etcd_curl -d '{}' "$(own_etcd)/v3/maintenance/snapshot"; }

# save_snapshot PATH
save_snapshot() {
  snapshot_pieces | grep -o '"blob": *"[^"]*' | cut -d '"' -f 4 | base64 -d | put 600 "$1.new"
  # etcd ends a snapshot with the SHA-256 of the rest.
  if [ "$(head -c -32 "$1.new" | sha256sum)" != "$(tail -c 32 "$1.new" | od -An -v -tx1 | tr -d ' \n')  -" ]; then
    rm "$1.new"
    die "etcd's snapshot is incomplete"
  fi
  # Keys that were kept beside an earlier snapshot of this name are not this one's.
  rm -f "$1.encryption.yaml"
  mv "$1.new" "$1"
}
