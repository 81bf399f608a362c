#!/bin/sh
# Comes before the scripts that set etcd's data aside. It only defines things.

# keep_keys FOLDER: etcd's data is of no use without the cluster's keys, so they are kept with it, under their full paths.
keep_keys() {
  mkdir -p "$1"
  chmod 700 "$1"
  for key in "$PKI"/ca.* "$PKI"/sa.* "$PKI"/front-proxy-ca.* "$PKI"/etcd/ca.* "$PKI/kbs-encryption.yaml" \
    "$(manifest_flag kube-apiserver encryption-provider-config)"; do
    [ ! -f "$key" ] || copy_under "$1" "$key"
  done
}

# copy_keys FOLDER: back from a folder that keep_keys filled. One of the user's own may hold anything else.
copy_keys() {
  case $1 in /var/lib/etcd-aside-*) keys='./*' ;; *) keys='./etc/kubernetes/*' ;; esac
  keys=$(cd "$1" && find . -path './member*' -prune -o -type f -path "$keys" -printf '%P\n') || return
  keys_folder=$1
  each copy_key "$keys"
}
# File by file, since `cp --parents` would give / the mode of that folder, and so shut every other user out.
copy_key() {
  key_mode=$(stat -c %a "$keys_folder/$1") || return
  put "$key_mode" "/$1" <"$keys_folder/$1" || die "cannot write /$1"
}

place_of() { stat -c %d "$1" && findmnt -no TARGET -T "$1"; }

# move_whole FROM TO: between two disks a move is a copy. Wherever that is cut off, what has either name is whole.
move_whole() {
  if [ "$(place_of "$1")" = "$(place_of "${2%/*}")" ]; then
    mv -T "$1" "$2"
    return
  fi
  rm -rf "$1.partial" "$2.partial" || return
  if ! { cp -a "$1" "$2.partial" && sync -f "$2.partial" && mv -T "$2.partial" "$2" && sync "${2%/*}"; }; then
    rm -rf "$2.partial" || return
    return 1
  fi
  mv -T "$1" "$1.partial" && rm -rf --one-file-system "$1.partial"
}

# set_aside DATA KEYS: moves DATA/member, and the folder that keep_keys filled, to a new folder $aside.
set_aside() {
  aside=/var/lib/etcd-aside-$(date +%Y%m%d-%H%M%S)
  mkdir -m 700 "$aside" || die "cannot make $aside, so etcd's data stays where it is"
  [ ! -d "$2" ] || cp -a "$2/." "$aside/"
  find "$aside" -exec sync {} +
  move_whole "$1/member" "$aside/member" || die "cannot move etcd's data to $aside, so it stays where it is"
  note "etcd's old data is in $aside"
}
