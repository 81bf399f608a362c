#!/bin/sh
# Waits until a pod on this node has an address, of $blocks if those are known, and reaches $api_service and $dns.
is_in_a_block() {
  [ -n "$blocks" ] || return 0
  for block in $blocks; do
    "$@" to "$block" 2>/dev/null | grep -q . || return 1
  done
}

# Flannel adds the new address to its link, and would go on calling from the old one, to which no node routes any more.
drop_old_addresses() {
  for link in flannel.1 flannel-v6.1; do
    [ -e /sys/class/net/$link ] || continue
    own=$(for block in $blocks; do ip -o address show dev $link to "$block" || exit; done | awk '{ print $4 }') || return
    for address in $(ip -o address show dev $link scope global | awk '{ print $4 }'); do
      case $NL$own$NL in "$NL$NL" | *"$NL$address$NL"*) ;; *) ip address delete "$address" dev $link || return ;; esac
    done
  done
}

works() {
  said='no pod has got an address from it'
  for pid in $(pids_named pause); do
    if on_host_network "$pid" || ! is_in_a_block nsenter -t "$pid" -n ip -o address show; then continue; fi
    drop_old_addresses || return
    said="a pod does not reach the API at $api_service"
    nsenter -t "$pid" -n curl -q -gsk --noproxy '*' -m 2 -o /dev/null "https://$api_service/livez" || continue
    if [ -z "$dns" ] || ! has bash; then return 0; fi
    said="a pod does not reach cluster DNS at $dns, on another node"
    # shellcheck disable=SC2016
    if nsenter -t "$pid" -n timeout 2 bash -c 'exec 3<>"/dev/tcp/$0/53"' "$dns" 2>/dev/null; then return 0; fi
  done
  return 1
}
within "$patience" works ||
  die "the new pod network does not work here: $said. \`kbs status\` may say why${NL}No later node was changed. Fix it and run \`kbs migrate\` again, or put the inventory back and run it"
