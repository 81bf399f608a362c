#!/bin/sh
# Prints etcd's snapshot as etcd sends it, or keeps it at $path.
if [ -z "$path" ]; then
  need_sound_etcd
  snapshot_pieces
  exit
fi
save_snapshot "$path"
