#!/bin/sh
# Adds to the probe what runs on a node right now. It writes nothing.
set +e
section vitals
exists() { [ -e "$1" ]; }

TAB=$(printf '\t')

# flag_of NAME: sets $given to the flag's last value in $words.
flag_of() {
  given=
  for start in "$TAB--$1$TAB" "$TAB--$1="; do
    case $words in *"$start"*) given=${words##*"$start"} && given=${given%%"$TAB"*} ;; esac
  done
}

# Where the kubelet really has its settings from. A link may give kubeadm's file another name.
report_kubelet_files() {
  flag_of config
  # shellcheck disable=SC3013
  [ "$given" = /var/lib/kubelet/config.yaml ] || [ "$given" -ef /var/lib/kubelet/config.yaml ] || value kubelet-config "$given"
  flag_of config-dir
  [ -z "$given" ] || grep -rHo --include='*.conf' '^[a-zA-Z0-9]*:' "$given" | sed 's/^/kubelet-drop-in /; s/:$//'
}

report_processes() {
  read -r uptime _ </proc/uptime
  value clock "$(date +%s.%N) $uptime"
  sandboxes='' proxy=''
  # shellcheck disable=SC2013
  for found in $(grep -HsxE 'etcd|kube-(apiserver|controller|scheduler|proxy)|kubelet|pause' /proc/[0-9]*/comm); do
    process=${found%/comm:*} name=${found#*:}
    if ! on_host_network "${process#/proc/}"; then
      [ "$name" != pause ] || sandboxes=yes
    elif [ "$name" != pause ] && read -r stat <"$process/stat"; then
      # shellcheck disable=SC2086
      set -- $stat
      words=$(tr '\0\n' '\t ' <"$process/cmdline")
      value process "$name ${22} $words"
      [ "$name" != kube-proxy ] || proxy=$process
      [ "$name" != kubelet ] || [ -z "$words" ] || report_kubelet_files
    fi
  done
}

# proxy_url SETTING USUAL_PORT PATH
proxy_url() {
  address=$(last_value "^$1: *" "$proxy/root/var/lib/kube-proxy/config.conf")
  port=$2
  case $address in *:[0-9]*[0-9]) port=${address##*:} address=${address%:*} ;; esac
  case $address in '') address=localhost ;; 0.0.0.0 | '[::]' | ::) address=127.0.0.1 ;; esac
  echo "http://$address:$port/$3"
}
proxy_health() { proxy_url healthzBindAddress 10256 livez; }
proxy_metrics() { proxy_url metricsBindAddress 10249 metrics; }

# Its health check passes, with the time of day, before it has heard from the API. Only this metric tells.
has_synced() {
  metric=${NL}kubeproxy_sync_proxy_rules_last_timestamp_seconds
  case $1 in *"$metric "[1-9]* | *"$metric{"*) ;; *) return 1 ;; esac
}

# curl takes longer to start than to ask, so one asks them all. Only after a bad answer is each asked by itself.
master_is_well() {
  [ -f "$MANIFESTS/kube-apiserver.yaml" ] && [ -n "$etcd_is_up" ] && [ -n "$proxy" ] || return
  urls="https://$(own_api)/readyz $(health_url kube-controller-manager) $(health_url kube-scheduler) $(proxy_health) $(proxy_metrics)"
  # shellcheck disable=SC2086
  said=$(set -f && local_curl -fk --fail-early -m 1 $urls) || return
  has_synced "$said"
}

report_static_pod() {
  [ -f "$MANIFESTS/$1.yaml" ] || return
  case $1 in
    # The probe has asked etcd already.
    etcd) [ -n "$etcd_is_up" ] && return ;;
    kube-apiserver)
      complaint=$(api_complaint)
      case $complaint in anonymous) value refuses anonymous && return ;; '') return ;; esac
      value complaint "$1 $complaint"
      ;;
    *)
      answers "$1" && return
      value complaint "$1 fails its health check"
      ;;
  esac
  log=$(newest_log "kube-system_$1-*") && log=${log##*/} && value restarts "$1 ${log%.log}"
}

report_etcd_data() {
  [ -z "$etcd_is_up" ] || etcd_runs_on_its_data && return
  in_use=
  for aside in /var/lib/etcd*; do etcd_has_open "$aside/member/snap/db" && in_use=$aside; done
  value etcd-astray "$in_use"
}

report_proxy() {
  case $(local_curl -m 3 -w ' %{http_code}' "$(proxy_health)") in
    *' 200') if said=$(local_curl -f -m 3 "$(proxy_metrics)") && ! has_synced "$said"; then value unsynced kube-proxy; fi ;;
    *' 503') value complaint "kube-proxy cannot write its rules" ;;
    *) value complaint "kube-proxy does not answer its health check" ;;
  esac
}

report_bridge() {
  flags=0 && read -r flags </sys/class/net/cni0/flags
  [ -z "$sandboxes" ] || [ $((flags & 1)) = 1 ] || value bridge down
  for lease in /var/lib/cni/networks/pods/*; do value pod-address "${lease##*/}"; done
  for plugin in bridge host-local loopback portmap; do [ -x /opt/cni/bin/$plugin ] || value missing-plugin $plugin; done
}

# This takes the way of a pod's own calls: kube-proxy's rules, then the pod network. One pod of two may be dead.
report_dns() {
  dns=$(sed -n "/^clusterDNS:/{n;s/[\"']//g;s/^ *- *//p;}" /var/lib/kubelet/config.yaml)
  [ -n "$dns" ] && [ -n "$proxy" ] && has bash || return
  # shellcheck disable=SC2016
  for _ in 1 2 3; do timeout 0.7 bash -c 'exec 3<>"/dev/tcp/$0/53"' "$dns" && return; done
  value unreached-dns "$dns"
}

if [ -f /etc/kubernetes/kubelet.conf ] || exists "$MANIFESTS"/*; then
  report_processes
  if ! master_is_well; then
    for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do report_static_pod $component; done
    [ -z "$proxy" ] || report_proxy
  fi
  [ -z "$etcd_alarms" ] || value alarms "$etcd_alarms"
  report_etcd_data
  report_bridge
  report_dns
fi
