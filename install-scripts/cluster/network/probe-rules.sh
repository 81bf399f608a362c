#!/bin/sh
# Follows the probe of what runs. Asks the kernel for the pod network's rules and kube-proxy's, and prints those that it lacks.
set +e
section rules

# lacks COMMAND...: iptables exits 4 when it is only busy.
lacks() {
  "$@" >/dev/null
  case $? in 0 | 4) return 1 ;; esac
}

# One process lists every chain that matters. Only a rule that it does not show is asked for by itself.
CHAINS='*filter
-S FORWARD
COMMIT
*nat
-S PREROUTING
-S OUTPUT
-S POSTROUTING
-S KUBE-SERVICES 1
COMMIT'
# shows IPTABLES PATTERN...
listed_by=
shows() {
  [ "$listed_by" = "$1" ] || listing=$(printf '%s\n' "$CHAINS" | "$1-restore" --noflush -w 2)
  listed_by=$1 && shift
  for rule; do
    last_after "-A $rule" "$listing"
    [ -n "${found:-}" ] || return
  done
}

report_pod_rules() {
  case $1 in *:*) tool=ip6tables ;; *) tool=iptables ;; esac
  mark='-m comment --comment kbs-pods'
  shows $tool "POSTROUTING -s $1 ! -d $1 $mark -j MASQUERADE" "FORWARD -s $1 $mark -j ACCEPT" "FORWARD -d $1 $mark -j ACCEPT" && return
  # shellcheck disable=SC2086
  if lacks $tool -w 2 -t nat -C POSTROUTING $mark -s "$1" ! -d "$1" -j MASQUERADE ||
    lacks $tool -w 2 -C FORWARD $mark -s "$1" -j ACCEPT || lacks $tool -w 2 -C FORWARD $mark -d "$1" -j ACCEPT; then
    value pods "$1"
  fi
}
# firewalld flushes these rules when it reloads, so kbs gives it the same ones, and compares those.
if [ -f /etc/kbs/pod-routes ] && ! { [ -f /etc/kbs/firewall ] && systemctl -q is-active firewalld; }; then
  ranges=
  while read -r kind range && [ "$kind" = cluster ]; do ranges=$ranges$range$NL; done </etc/kbs/pod-routes
  each report_pod_rules "$ranges"
fi

# The runtime keeps what it asked of the bridge for each sandbox. portmap names that sandbox in its rules.
report_host_ports() {
  sandbox=${1##*/pods-} && sandbox=${sandbox%-eth0}
  for tool in iptables ip6tables; do
    forwarded=$($tool -w 2 -t nat -S CNI-HOSTPORT-DNAT)
    case $?$forwarded in 4* | *"$sandbox"*) return 0 ;; esac
  done
  if grep -qsF "$sandbox" /proc/[0-9]*/cgroup; then value host-port "$sandbox"; fi
}
exists /var/lib/cni/results/pods-*-eth0 && each report_host_ports "$(grep -ils '"hostport": *[1-9]' /var/lib/cni/results/pods-*-eth0)"

# lacks_proxy_rules IPTABLES: the jumps from the kernel's own chains, which every mode but nftables has.
lacks_proxy_rules() {
  for jump in nat/PREROUTING/SERVICES nat/OUTPUT/SERVICES nat/POSTROUTING/POSTROUTING filter/FORWARD/FORWARD; do
    chain=${jump#*/}
    listed_rules=$("$1" -w 2 -t "${jump%%/*}" -S "${chain%/*}") || return 1
    case $listed_rules in *"-j KUBE-${jump##*/}"*) ;; *) return 0 ;; esac
  done
  listed_rules=$("$1" -w 2 -t nat -S KUBE-SERVICES 1) || return 1
  case $listed_rules in *'-A '*) return 1 ;; esac
}
# The kernel has two sets of tables, and kube-proxy may use the other one. Asking for a legacy table would create it.
report_proxy_rules() {
  shows "$1" 'PREROUTING *-j KUBE-SERVICES' 'OUTPUT *-j KUBE-SERVICES' 'POSTROUTING *-j KUBE-POSTROUTING' \
    'FORWARD *-j KUBE-FORWARD' 'KUBE-SERVICES ' && return
  lacks_proxy_rules "$1" || return 0
  if has "$1-nft" && "$1-nft" -t nat -S >/dev/null && ! lacks_proxy_rules "$1-nft"; then return 0; fi
  if grep -qsx nat "/proc/net/${1%tables}_tables_names" && ! lacks_proxy_rules "$1-legacy"; then return 0; fi
  value proxy "$1"
}
if [ -n "${proxy:-}" ]; then
  report_proxy_rules iptables
  if grep -qs '^[23f][0-9a-d]' /proc/net/if_inet6; then report_proxy_rules ip6tables; fi
fi
