#!/bin/sh
# Undoes a change of settings that a power cut has kept from being seen to work, and restarts $unsettled.
kept=$UNDO_COPIES
if [ ! -f "$kept/removing" ]; then
  settle
  exit
fi
replacing=$(cat "$kept/replacing")
# shellcheck disable=SC2034
removing=$(cat "$kept/removing")
# etcd stays as it is where its restart would cost the quorum.
case " $unsettled " in *' etcd '*) ;; *) replacing=$(printf '%s\n' "$replacing" | sed "\|^$MANIFESTS/etcd\.yaml|d") ;; esac
# A certificate that has been issued whole only has more names.
if [ -s "$PKI/apiserver.crt" ]; then replacing=$(printf '%s\n' "$replacing" | sed "\|^$PKI/apiserver\.|d"); fi

differing='' edited=''
compare() {
  if cmp -s "$kept$1" "$1" || { [ ! -e "$kept$1" ] && [ ! -e "$1" ]; }; then return; fi
  differing=$differing$1$NL
  # The inventory's own files are written again anyway.
  [ "${1%/*}" = "$MANIFESTS" ] || [ -f "$kept/new/${1##*/}" ] || return 0
  [ ! -f "$1" ] || cmp -s "$kept/new/${1##*/}" "$1" || edited=$1
}
each compare "$replacing"

# With its old time, a file would pass for one that its readers have seen.
mark_changed() {
  [ ! -f "$1" ] || touch "$1"
  case $NL$followed$NL in *"$NL$1$NL"*) record_add pending "on_change $1" ;; esac
}
if [ -n "$edited" ]; then
  note "$edited has been changed since, so it stays as it is"
elif [ -n "$differing" ]; then
  # A new kubelet forgets that a pod was backing off.
  trap 'systemctl start kubelet; rm -rf "$work"' EXIT
  systemctl stop kubelet
  roll_back
  each mark_changed "$differing"
  for component in $unsettled; do end_process "$component"; done
fi
settle
