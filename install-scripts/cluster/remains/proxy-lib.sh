#!/bin/sh
# Comes before the reset. Defines clear_kube_proxy, for what its nftables and IPVS modes leave beside iptables' rules.

# in_proxy_image COMMAND...: its image has nft and ipset, which the host may lack.
in_proxy_image() {
  case $socket in *containerd*) has ctr || return ;; *) return 1 ;; esac
  proxy_images=$(runtime -n k8s.io images list -q 2>/dev/null) || return
  # It never ran on a host that does not have it.
  proxy_image=$(printf '%s\n' "$proxy_images" | grep -m 1 '/kube-proxy[:@]') || return 0
  timeout -k 5 60 ctr --address "${socket#unix://}" -n k8s.io run --rm --net-host --cap-add CAP_NET_ADMIN \
    "$proxy_image" "kbs-cleanup-$(date +%s)" "$@" </dev/null >/dev/null 2>&1
}

# Without nft the tables cannot be seen. The two other modes have this chain.
may_have_unseen_tables() { ! has nft && ! iptables -w 5 -t nat -S KUBE-SERVICES >/dev/null 2>&1; }

clear_kube_proxy() {
  if [ -e /sys/class/net/kube-ipvs0 ] || may_have_unseen_tables; then
    in_proxy_image /usr/local/bin/kube-proxy --cleanup || note "some of kube-proxy's rules may stay until the next boot"
  fi
  has nft || return 0
  for family in ip ip6; do
    if nft list tables $family 2>/dev/null | grep -qx "table $family kube-proxy"; then
      nft delete table $family kube-proxy || note "nftables' table $family kube-proxy stays until the next boot"
    fi
  done
}
