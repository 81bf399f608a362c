#!/bin/sh
# Removes what is left of the old network: kbs's rules for $old_ranges, routes into $unused_ranges, and unless it
# $keeps_routes, all of the bridge's. A node that never had its turn still has the copy of its configuration.
for pinned in /etc/cni/net.d/00-kbs-former.*; do
  [ ! -e "$pinned" ] || clear_former_networks
done
drop_rules_of() { drop_rules "$1 .*kbs-pods"; }
each drop_rules_of "$old_ranges"
# The range may be left because the site uses it too, so only the pod network's own routes go.
unroute() {
  case $1 in *:*) family=-6 ;; *) family=-4 ;; esac
  ip $family route flush root "$1" proto 107
  for link in flannel.1 flannel-v6.1; do
    [ ! -e /sys/class/net/$link ] || ip $family route flush root "$1" dev $link
  done
}
each unroute "$unused_ranges"
if [ -z "$keeps_routes" ]; then
  drop_rules kbs-pods
  remove_routes 107
fi
