#!/bin/sh
# Comes before the scripts that take backups. It keeps them in $folder; s3-lib.sh replaces the functions for a bucket.

# Prints the name of each file there.
stored() {
  (umask 077 && mkdir -p "$folder") || die "cannot make the folder $folder"
  [ -z "$is_private" ] || chmod 700 "$folder"
  ls "$folder"
}
# spool_path: where a backup is written before `store NAME` moves it into place. Masters may share the folder.
spool_path() { echo "$folder/.kbs-partial-$nodename"; }
store() { { mv "$spool" "$folder/$1" && sync "$folder"; } || die "cannot write $folder/$1"; }
delete() { rm -f "$folder/$1"; }

# Encrypts standard input, if there are recipients.
seal() {
  if [ -z "$recipients" ]; then cat; else
    printf '%s\n' "$recipients" >"$work/recipients" || return
    age -R "$work/recipients"
  fi
}

can_back_up() {
  if [ -n "$recipients" ]; then
    has age || die "the program age is missing. Install it. \`kbs up\` does where the inventory has backup.every"
    said=$(seal </dev/null 2>&1 >/dev/null) || die "this host's age does not take backup.recipients: $(echo "$said" | head -n 1)"
  fi
  stored >"$work/stored"
}
