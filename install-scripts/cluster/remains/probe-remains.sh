#!/bin/sh
# Follows probe-mounts.sh with the copies of a cluster's data and keys that lie on this host. It writes nothing.
set +e
for path in /var/lib/etcd-aside-* /var/lib/etcd-before-* /var/lib/.etcd-before-* /etc/kubernetes/kbs-held \
  /etc/kubernetes/tmp /etc/kubernetes/tmp/kubeadm-*; do
  [ -e "$path" ] && value copy "$path"
done
[ -f "$audit_log" ] && value audit-log "$audit_log"
grep -rlsE -D skip 'PRIVATE KEY-----|client-key-data|EncryptionConfiguration' /etc/kubernetes/ | sed 's/^/copy /'

# A kubeconfig that trusts this host's CA, with every server that it names.
authorities=$({ base64 -w 0 "$PKI/ca.crt"; echo; sed -n 's/^ *certificate-authority-data: *//p' /etc/kubernetes/*.conf; } | grep .)
for path in /root/.kube/* /home/*/.kube/* /etc/cni/net.d/*kubeconfig* /etc/cni/net.d/*/*kubeconfig*; do
  [ -n "$authorities" ] && [ -f "$path" ] && [ ! -L "$path" ] && grep -qF "$authorities" "$path" &&
    value kubeconfig "$(sed -n 's/^ *server: *//p' "$path" | tr -d "\"' " | tr '\n' ,) $path"
done

# The folders of the user's, also where one is kbs's own by another name.
report_backups() {
  # shellcheck disable=SC3013
  [ "$1" -ef "$own_folder" ] && value kept "$own_folder"
  for path in "$1"/*.backup "$1"/*.backup.age; do [ -f "$path" ] && value backups "$1" && return; done
}
[ -z "$keeps_backups" ] || value kept "$own_folder"
each report_backups "$backup_folder"
# The timer's script knows the folder after it has left the inventory.
grep -qs '^schedule=.*"own_folder":true' "$STATE/backup.sh" ||
  each report_backups "$(sed -n "s|^folder='\(/.*\)'\$|\1|p" "$STATE/backup.sh")"

# Whether this node's cluster lives, wherever its masters are. 502 to 504 come from a balancer that has none.
server=$(sed -n 's/^ *server: //p' /etc/kubernetes/kubelet.conf)
[ -z "$server" ] || case $(local_curl -k -m 5 -o /dev/null -w '%{http_code}' "$server/livez") in
  000 | 50[234]) ;;
  *) value api answers ;;
esac
