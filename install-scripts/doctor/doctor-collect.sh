#!/bin/sh
# Prints logs and configs, each as `NAME BASE64`. It opens no key and no kubeconfig.
set +e

# save NAME COMMAND...: a log that is too long loses its start, up to a line's end.
save() {
  printf '%s ' "$1" && shift
  { echo && timeout -s KILL 10 "$@" 2>&1; } </dev/null | tail -c 300000 | sed 1d | base64 | tr -d '\n'
  echo
}

for path in /etc/os-release /etc/resolv.conf /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env \
  /etc/default/kubelet /etc/sysconfig/kubelet /etc/containerd/config.toml "$MANIFESTS/etcd.yaml" "$MANIFESTS"/kube-*.yaml \
  /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/kbs/*.cfg /etc/kbs/keepalived.conf "$RECORD"; do
  [ -f "$path" ] && save "files$path" cat "$path"
done
save files/units.txt systemctl cat kubelet containerd crio kbs-balancer kbs-vip

for unit in kubelet containerd crio kbs-balancer kbs-vip kbs-renew kbs-backup iscsid; do
  systemctl cat $unit >/dev/null 2>&1 && save "logs/$unit.log" journalctl -u $unit -n 1000 -o short-iso --no-pager
done
save logs/kernel.log journalctl -k -p warning -n 200 -o short-iso --no-pager
# A pod may print a Secret, so $pod_logs is set only where kbs can search for those. Users' own pods are left out.
for path in /var/log/pods/kube-system_*/*/*.log /var/log/pods/kube-flannel_*/*/*.log; do
  [ -n "$pod_logs" ] || break
  case $path in */kube-system_kbs-doctor-*) continue ;; esac
  [ -f "$path" ] && save "logs/${path#/var/log/}" tail -n 500 "$path"
done

save state/kernel.txt uname -a
save state/failed-units.txt systemctl --failed --no-pager
save state/addresses.txt ip address
save state/routes.txt ip route show table all
save state/ports.txt ss -ltun
save state/disks.txt df -lh
save state/mounts.txt cat /proc/mounts
save state/memory.txt cat /proc/meminfo /proc/swaps
if has iptables-save; then save state/firewall.txt iptables-save -t filter; fi
