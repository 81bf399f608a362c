#!/bin/sh
# The unit is for the next boot. Once it runs, a new table or a lost route needs no reload of systemd.
if systemctl -q is-active kbs-pod-routes && [ "$(systemctl is-enabled kbs-pod-routes)" = enabled ] &&
  [ "${writing#*.service}" = "$writing" ]; then
  sh /etc/kbs/apply-routes.sh
else
  start_unit kbs-pod-routes restart
  # Starting a unit that is active would not fix a lost route.
  [ -n "$changed" ] || sh /etc/kbs/apply-routes.sh
fi

# A host that booted at a new address has taken its own line of the old table for another node's.
for family in 4 6; do
  ip -$family route show proto 107 2>/dev/null | while read -r range _ via _; do
    grep -qxF "node $range $via" /etc/kbs/pod-routes || ip -$family route delete "$range" via "$via" proto 107
  done
done
