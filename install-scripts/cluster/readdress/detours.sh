#!/bin/sh
# Replaces the rules that redirect etcd's calls with $detours, lines of `ADDRESS PORT NEW_ADDRESS NEW_PORT`.
# They last until the next boot at most. $marks go into the record, and with none, the earlier ones leave it.
PROTOCOL=108
case $own in *:*) tool=ip6tables family=-6 ;; *) tool=iptables family=-4 ;; esac
mark() { record_add readdress "$1"; }
each mark "$marks"

if has $tool; then
  rules=$($tool -w -t nat -S)
  # shellcheck disable=SC2086
  remove() { $tool -w -t nat -D ${1#-A }; }
  each remove "$(printf '%s\n' "$rules" | sed -n '/kbs-readdress/{s/"//g;p;}')"
fi
ip $family route flush proto $PROTOCOL

redirect() {
  # shellcheck disable=SC2086
  set -- $1
  case $3 in *:*) to="[$3]:$4" ;; *) to=$3:$4 ;; esac
  # The kernel looks for a route before it reads these rules.
  ip route get "$1" >/dev/null 2>&1 || ip route add "$1" dev "$interface" proto $PROTOCOL
  $tool -w -t nat -I OUTPUT -p tcp -d "$1" --dport "$2" -m comment --comment kbs-readdress -j DNAT --to-destination "$to"
  $tool -w -t nat -I POSTROUTING -p tcp -d "$3" --dport "$4" -m comment --comment kbs-readdress -j SNAT --to-source "$own"
}
each redirect "$detours"

if [ -z "$marks" ]; then
  record_drop readdress detour
  record_drop readdress crossed
fi
