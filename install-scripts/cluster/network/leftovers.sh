#!/bin/sh
# Defines clear_leftovers, which removes what a pod network's own pods put on this host. Links and paths are patterns,
# and $left_words finds its rules, sets, tables and filters.
remove_links() {
  # shellcheck disable=SC2231
  for link in /sys/class/net/$1; do
    [ ! -e "$link" ] || ip link delete "${link##*/}" || note "${link##*/} stays until the next boot"
  done
}
remove_mount() { ! mountpoint -q "$1" || umount -l "$1"; }
# shellcheck disable=SC2086
remove_paths() { rm -rf --one-file-system $1 || note "$1 could not be removed"; }
remove_routes() { for family in -4 -6; do ip $family route flush proto "$1" || note "routes of protocol $1 stay until the next boot"; done; }
remove_set() { ipset destroy "$1" || note "the ipset $1 stays until the next boot"; }
remove_table() { nft "delete $1" || note "nftables' $1 stays until the next boot"; }
# A program that stays on the host's own interface would go on dropping packets.
remove_filters() {
  for link in /sys/class/net/*; do
    for way in ingress egress; do
      if tc filter show dev "${link##*/}" $way 2>/dev/null | grep -Eq "$left_words"; then tc filter delete dev "${link##*/}" $way; fi
    done
  done
}
# Adding the table first makes this safe where there is none.
remove_policy_table() {
  set -- "add table inet $policy_table; delete table inet $policy_table"
  if has nft; then nft "$1"; else in_proxy_image /usr/sbin/nft "$1"; fi
}
clear_leftovers() {
  [ -z "$policy_table" ] || remove_policy_table || note "nftables' table $policy_table may stay until the next boot"
  [ -n "$left_words" ] || return 0
  ! has tc || remove_filters
  each remove_links "$left_links"
  each remove_routes "$left_protocols"
  each remove_mount "$left_mounts"
  each remove_paths "$left_paths"
  ! has ipset || each remove_set "$(ipset list -n | awk -v words="$left_words" '$0 ~ words')"
  ! has nft || each remove_table "$(nft list tables | awk -v words="$left_words" '$0 ~ words')"
}
