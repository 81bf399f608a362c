#!/bin/sh
# Mounts $mounting, lines of `UNIT<tab>PATH<tab>SOURCE<tab>HIDES<tab>ADVICE`, all at once, and seals those that fail.
# Then makes $folders.
[ -z "$changed" ] || systemctl daemon-reload
TAB=$(printf '\t')
make_work
began=$(date +%s)

# Each mount has a file named $said, which holds the reason once it has failed.
read_mount() {
  IFS=$TAB read -r unit path source hides advice <<END
$1
END
  said=$work/$unit
}

# A seal stays until the mount is known to work, which is tried where no pod sees it.
try_unseen() {
  read_mount "$1"
  if is_mounted "$path"; then return; fi
  if [ "$hides" = yes ] && [ "$(content_beneath "$path")" = filled ]; then
    echo "the folder holds files, which that would hide. Run \`kbs up\` again, which says how to move them" >"$said"
  elif is_sealed "$path"; then
    options=defaults,$(unit_setting Options)
    type=$(unit_setting Type)
    try_mount -t "${type:-auto}" -o "${options%,nofail}" -- "$(unit_setting What)" &
    trials="$trials $!"
  fi
}
try_mount() {
  # shellcheck disable=SC2016
  if timeout -s KILL "$mount_seconds" unshare -m --propagation private sh -c 'mount -n "$@" "$0" && umount -nl "$0"' "$path" "$@" \
    >"$said" 2>&1; then rm "$said"; fi
}
unit_setting() { sed -n "/^$1=/{s///;s/%%/%/g;p;}" "/etc/systemd/system/$unit"; }

choose() {
  read_mount "$1"
  enabling="$enabling $unit"
  [ ! -e "$said" ] || return 0
  if is_sealed "$path"; then systemctl stop -- "$unit"; fi
  starting="$starting $unit"
}

check_mount() {
  read_mount "$1"
  if [ ! -e "$said" ]; then
    if is_mounted "$path"; then return; fi
    journalctl -q -u "$unit" --since "@$began" -o cat --no-pager 2>/dev/null | sed -E '/^(Unmount|Mounting )|Deactivated/d' >"$said"
    if [ "$(systemctl show -p Result --value -- "$unit")" = timeout ]; then : >"$said"; fi
  fi
  sh /etc/kbs/seal-mounts.sh "$unit"
  why=$(head -n 2 "$said" | paste -s -d ' ' -)
  why=${why%.}
  failures="$failures${NL}cannot mount $source at $path: ${why:-it did not answer in time}. $advice"
}

trials='' enabling='' starting='' failures=''
each try_unseen "$mounting"
# Its file tells how each went.
for trial in $trials; do wait "$trial" || true; done
each choose "$mounting"
set -f
# shellcheck disable=SC2086
set -- $starting
if [ $# != 0 ]; then
  # A unit that is not loaded has nothing to reset.
  systemctl reset-failed -- "$@" 2>/dev/null || true
  # Each mount is checked below.
  timeout $((mount_seconds + 10)) systemctl start -- "$@" 2>/dev/null || true
fi
# shellcheck disable=SC2086
[ -z "$enabling" ] || systemctl -q enable -- $enabling
set +f
each check_mount "$mounting"
# A seal may also have been taken off by hand, or by a run that was cut off.
[ ! -f /etc/kbs/mount-points ] || each release_pods "$(cut -d ' ' -f 1,3- /etc/kbs/mount-points)"
[ -z "$failures" ] || die "${failures#"$NL"}"

make_folder() { mkdir -p "$1" || die "cannot make the folder $1. Choose another \`path\` in storage.local"; }
each make_folder "$folders"
