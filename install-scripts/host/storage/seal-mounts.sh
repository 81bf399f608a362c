#!/bin/sh
# Covers each mount point that has nothing mounted with an empty filesystem that even root cannot write to, so that
# no pod writes to the bare folder. It runs before the kubelet starts. With an argument, only for that unit.
# /etc/kbs/mount-points has lines of `SEAL UNIT PATH`.
set -eu
while read -r seal unit path; do
  [ "${1:-$unit}" = "$unit" ] || continue
  [ -z "$(findmnt -ln --nocanonicalize -o SOURCE --mountpoint "$path")" ] || continue
  # Where no folder can be made, no pod can write either.
  if [ -L "$path" ] || ! timeout -s KILL 10 mkdir -p "$path"; then continue; fi

  # An older systemd unmounts whatever appears at the path of a unit whose device is missing.
  unbound=
  if [ -n "$(systemctl show -p BindsTo --value -- "$unit")" ]; then
    unbound=/run/systemd/system/$unit.d/kbs-seal.conf
    mkdir -p "${unbound%/*}"
    printf '[Mount]\nWhat=%s\n' "$seal" >"$unbound"
    systemctl daemon-reload
  fi
  # It is private, so that what is later mounted over one of its copies stays there.
  mount --make-private -t tmpfs -o ro,size=4k,mode=555 "$seal" "$path"
  if [ -n "$unbound" ]; then
    rm "$unbound"
    systemctl daemon-reload
  fi
done </etc/kbs/mount-points
