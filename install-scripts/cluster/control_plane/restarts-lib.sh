#!/bin/sh
# Spares a master the time-outs that follow a new manifest. It only defines things.

is_replaced() { has_ended "$1" "$2" && ! is_gone "$1"; }
api_has_closed() { has_ended kube-apiserver "$1" || ! ss -Hltn "sport = :$2" | grep -q .; }
kill_api_server() {
  # shellcheck disable=SC2086
  has_ended kube-apiserver "$1" || kill -9 $1 2>/dev/null || echo "the API server has just ended"
}

# The kubelet gives a stopping API server 30 s, which it spends on watchers that would only reconnect.
# hurry_api_server OLD_PIDS OLD_ADDRESS
hurry_api_server() {
  within 30 api_has_closed "$1" "${2##*:}" || return 0
  within 4 has_ended kube-apiserver "$1" || kill_api_server "$1"
}

# The kubelet puts a pod off for 10 s or more while the one before it stops, unless it hears of that pod again.
hurry_start() {
  within 3 is_gone "$1" || return 0
  for try in 1 2 3 4 5 6 7 8; do
    sleep 1
    is_gone "$1" || return 0
    kube -n kube-system annotate --overwrite --request-timeout=2s pod "$1-$nodename" "kbs/hurried=$try" >/dev/null 2>&1 || return 0
  done
}

# An API server with no etcd lets calls hang, among them the kubelet's before it starts the new etcd. Stopped, as
# kubeadm's manual advises, it takes no new ones.
# make_way_for_etcd OLD_ETCD_PIDS
make_way_for_etcd() {
  server=$(pids_of kube-apiserver)
  # shellcheck disable=SC2086
  [ -n "$1" ] && [ -n "$server" ] && kill $server || return 0
  if within 14 has_ended etcd "$1" && [ -f "$MANIFESTS/etcd.yaml" ]; then
    kill_api_server "$server"
    spare_back_offs "$server"
    return
  fi
  # To restart an etcd that has not changed, kubeadm takes its manifest away for a while. The API server stays until
  # the kubelet has asked, or its successor would hang too.
  if ! within 14 is_replaced etcd "$1" && within 15 test -f "$MANIFESTS/etcd.yaml"; then sleep 2; fi
  kill_api_server "$server"
}

# The kubelet puts the new pod off for 10 s or more, and then backs off from its API server. A restart ends each wait.
# spare_back_offs OLD_API_SERVER_PIDS
spare_back_offs() {
  known_files=$(stat -c %i "$MANIFESTS"/*) && within 5 has_ended kube-apiserver "$1" || return 0
  restart_idle_kubelet
  # A short back-off ends by itself as soon.
  if ! within 12 is_back kube-apiserver "$1" && within 40 is_back kube-apiserver "$1"; then restart_idle_kubelet; fi
}
# It must not miss the end of a pod whose manifest is new, nor find the new release's configuration.
restart_idle_kubelet() {
  [ -d "$work" ] && [ "$(stat -c %i "$MANIFESTS"/*)" = "$known_files" ] || return 0
  [ "$(cat /var/lib/kubelet/config.yaml)" != "$old_config" ] || systemctl restart kubelet
}

inode_of() { stat -c %i "$MANIFESTS/$1.yaml" 2>/dev/null || echo none; }

# Only such a kubelet is held up by this master's API server. A restart ends its back-off.
kubelet_uses_own_api() { [ "$(last_value '^ *server: ' /etc/kubernetes/kubelet.conf)" = "https://$(own_api)" ]; }

# ease_restart COMPONENT MAY_RESTART_KUBELET: waits for its new manifest. Nothing but time depends on it.
ease_restart() {
  exec >/dev/null 2>&1
  trap - EXIT TERM
  first=$(inode_of "$1") address=$(own_api)
  old_config=$(cat /var/lib/kubelet/config.yaml)
  while [ "$(inode_of "$1")" = "$first" ]; do
    [ -d "$work" ] || return 0
    sleep 0.5
  done
  old=$(pids_of "$1")
  case $1 in
    etcd) if [ -n "$2" ] && kubelet_uses_own_api; then make_way_for_etcd "$old"; fi ;;
    kube-apiserver)
      hurry_api_server "$old" "$address"
      if [ -n "$2" ] && kubelet_uses_own_api; then spare_back_offs "$old"; fi
      ;;
    *) hurry_start "$1" ;;
  esac
}
