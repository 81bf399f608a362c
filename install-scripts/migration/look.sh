#!/bin/sh
# Prints the host's routes, who holds $vip, and with $counts the number of Services that have an address, and the webhooks.
printf '\n@@routes\n'
for family in -4 -6; do ip $family route show type unicast | sed '/^fe80:/d'; done
if [ -n "$vip" ]; then
  printf '\n@@holder\n'
  case $vip in *:*) url="[$vip]" ;; *) url=$vip ;; esac
  # Whatever its firewall, a host answers when it is asked for its hardware address. An old answer must not count.
  ip neighbour flush to "$vip"
  if ip -o address show to "$vip" | grep -q .; then
    uname -n
  elif local_curl -k -m 2 -o /dev/null "https://$url:6443/livez" 2>/dev/null; then
    echo "an API server"
  else
    ip neighbour show to "$vip" | sed -n 's/.* lladdr \([^ ]*\).*/the host at \1/p'
  fi
fi
if [ -n "$counts" ]; then
  addresses=$(kube get services --all-namespaces --no-headers -o custom-columns=:spec.clusterIP)
  printf '\n@@services\n'
  printf '%s\n' "$addresses" | awk '/[0-9]/ { count++ } END { print count }'
  printf '\n@@webhooks\n'
  kube get validatingwebhookconfigurations,mutatingwebhookconfigurations -o json
fi
