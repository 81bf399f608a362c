#!/bin/sh
# Writes $files, lines of `BASE64 PATH`. With $switches, the node's pods lose their network, and the host all that the
# old one has left. With a $new_name the kubelet stays stopped, until it has a certificate for that.
trap '[ -n "$new_name" ] || systemctl start kubelet' EXIT
systemctl stop kubelet

set_aside() {
  case $1 in 'config '*) ;; *) return 0 ;; esac
  mkdir -p "$STATE/former-network"
  [ ! -e "${1#config }" ] || mv -f "${1#config }" "$STATE/former-network/"
  record_drop migrate "$1"
}
if [ -n "$switches" ]; then
  record_set migrate-network between
  for pid in $(pids_named pause); do
    if on_host_network "$pid"; then continue; fi
    # The plugin that made it will not be there to remove it. The pod may have none, or have ended.
    nsenter -t "$pid" -n ip link delete eth0 2>/dev/null || true
    kill -9 "$pid" || [ ! -d "/proc/$pid" ]
  done
  each set_aside "$(record_get migrate)"
  ! record_has file 'pod-network /etc/cni/net.d/10-kbs.conflist' || disown_file pod-network /etc/cni/net.d/10-kbs.conflist
  [ ! -e /sys/class/net/cni0 ] || ip link delete cni0
  # Without subnet.env, Flannel gives no pod an address until it has read the new range.
  rm -rf /var/lib/cni/networks/* /var/lib/cni/results/* /run/flannel/subnet.env
  drop_rules CNI-
  clear_former_networks
  if [ -n "$loses_proxy" ]; then
    clear_kube_proxy
    drop_rules KUBE-
  fi
fi

rewrite() { put_encoded "$(stat -c %a "${1#* }" 2>/dev/null || echo 644)" "${1#* }" "${1%% *}"; }
each rewrite "$files"
if [ -z "$new_name" ]; then
  restart_kubelet
  exit
fi
[ -z "$(record_get nodename)" ] || record_set nodename "$new_name"
# Under the new name they are other pods, which need the same ports.
[ ! -f "$MANIFESTS/kube-apiserver.yaml" ] || for component in kube-scheduler kube-controller-manager kube-apiserver etcd; do
  end_process $component
done
