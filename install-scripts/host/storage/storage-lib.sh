#!/bin/sh
# What the storage probe and the storage steps share. It only defines things.

# A built-in filesystem may have no folder under /sys/module.
kernel_has() { [ -d "/sys/module/$1" ] || grep -qw -e "$1" /proc/filesystems; }

# The kubelet's PATH comes from systemd, so it is not that of this script.
kubelet_finds() {
  if [ -z "${kubelet_search:-}" ]; then
    kubelet_search=$({ systemctl show-environment && systemctl show -p Environment --value kubelet.service; } 2>/dev/null |
      tr ' ' '\n' | sed -n 's/^PATH=//p' | tail -n 1)
  fi
  (PATH=${kubelet_search:-/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin} && has "$1")
}

iscsi_has_sessions() { [ -n "$(ls -A /sys/class/iscsi_session 2>/dev/null)" ]; }

# The source of the topmost mount at a path. findmnt reads the kernel's table, so a dead server cannot hold it up.
mounted_at() { findmnt -ln --nocanonicalize -o SOURCE --mountpoint "$1" | tail -n 1; }
is_sealed() { case $(mounted_at "$1") in kbs-not-mounted-*) ;; *) return 1 ;; esac }
is_mounted() { case $(mounted_at "$1") in '' | kbs-not-mounted-*) return 1 ;; esac }

# content_of FOLDER [COMMAND...]: prints filled, empty, missing or unread. Folders alone, such as lost+found, are no content.
# It may lie on a dead server.
content_of() {
  content_folder=$1 && shift
  # shellcheck disable=SC2016
  timeout -s KILL 5 "$@" sh -c '[ -d "$0" ] || exec echo missing
    first=$(find "$0/" -xdev ! -type d -print -quit) || exit
    if [ -n "$first" ]; then echo filled; else echo empty; fi' "$content_folder" 2>/dev/null || echo unread
}

# The same for the folder under a mount, which is taken off in a namespace of its own.
content_beneath() {
  if [ -z "$(mounted_at "$1")" ]; then
    content_of "$1"
  else
    # shellcheck disable=SC2016
    content_of "$1" unshare -m --propagation private sh -c 'umount -cinl "$0" && exec "$@"' "$1"
  fi
}

# inspect_device DEVICE LABEL: sets $state to missing, blank, own or taken, and $detail to
# `TYPE UUID` for own and to the reason for taken. Whatever cannot be shown to be blank is taken.
# shellcheck disable=SC2034
inspect_device() {
  state=taken detail=
  if [ ! -e "$1" ]; then
    state=missing
  elif [ ! -b "$1" ] && [ ! -f "$1" ]; then
    detail="is not a disk"
  elif [ "$(timeout 20 head -c 4096 "$1" 2>/dev/null | wc -c)" != 4096 ] ||
    ! signatures=$(timeout 20 wipefs --no-act --noheadings --output TYPE "$1" 2>/dev/null); then
    detail="cannot be read"
  elif [ -n "$signatures" ]; then
    signatures=$(printf '%s\n' "$signatures" | tr -d ' ' | sort -u | paste -s -d , -)
    detail="holds a signature ($signatures)"
    case $signatures in ext4 | xfs)
      if [ "$(blkid -p -o value -s LABEL "$1")" = "$2" ]; then
        state=own detail="$signatures $(blkid -p -o value -s UUID "$1")"
      fi
      ;;
    esac
  elif [ -b "$1" ] && [ "$(lsblk -nr -o TYPE,MOUNTPOINT "$1" | wc -w)" != 1 ]; then
    detail="is in use"
  else
    state=blank
  fi
}
