#!/bin/sh
# Removes what is left of the old network: kbs's rules for $old_ranges, routes into $unused_ranges, and unless it
# $keeps_routes, all of the bridge's. A node that never had its turn still has the copy of its configuration.
for pinned in /etc/cni/net.d/00-kbs-former.*; do
  [ ! -e "$pinned" ] || clear_former_networks
done
drop_rules_of() { drop_rules "$1 .*kbs-pods"; }
each drop_rules_of "$old_ranges"
unroute() { case $1 in *:*) ip -6 route flush root "$1" ;; *) ip -4 route flush root "$1" ;; esac }
each unroute "$unused_ranges"
if [ -z "$keeps_routes" ]; then
  drop_rules kbs-pods
  remove_routes 107
fi
