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

# Sets $proxy and $etcd_runs to those processes' folders, and $sandboxes if any pod has a network of its own.
report_processes() {
  read -r uptime _ </proc/uptime
  date "+clock %s.%N $uptime"
  sources=
  for process in /proc/[0-9]*; do
    read -r name <"$process/comm" || continue
    case $name in etcd | kube-apiserver | kube-controller | kube-scheduler | kube-proxy | kubelet | pause) ;; *) continue ;; esac
    if ! on_host_network "${process#/proc/}"; then
      [ "$name" != pause ] || sandboxes=yes
    elif [ "$name" != pause ]; then
      sources="$sources $process/stat $process/cmdline"
      case $name in kube-proxy) proxy=$process ;; etcd) etcd_runs=$process ;; esac
    fi
  done
  # Each file becomes a line, with tabs between the words of a command. uutils' paste prints none if one process has ended.
  # shellcheck disable=SC2086
  [ -z "$sources" ] ||
    each report_process "$({ paste -zs $sources || for source in $sources; do paste -zs "$source"; done; } | tr '\0\n' '\n ')"
}
# A process's stat comes before its command, and begins with its ID.
report_process() {
  case $1 in
    [0-9]*)
      # shellcheck disable=SC2086
      set -- $1
      name=${2#?} && name=${name%?} && started=${22}
      ;;
    *)
      words=$1$TAB
      value process "$name $started $words"
      [ "$name" != kubelet ] || report_kubelet_files
      ;;
  esac
}

# find_proxy_url SETTING USUAL_PORT PATH: sets $url.
find_proxy_url() {
  last_after "$1:" "$proxy_settings"
  address=$flag port=$2
  case $address in *:[0-9]*[0-9]) port=${address##*:} address=${address%:*} ;; esac
  case $address in '') address=localhost ;; 0.0.0.0 | '[::]' | ::) address=127.0.0.1 ;; esac
  url=http://$address:$port/$3
}
find_proxy_urls() {
  proxy_settings=$(grep '^[a-z]*BindAddress:' "$proxy/root/var/lib/kube-proxy/config.conf")
  find_proxy_url healthzBindAddress 10256 livez && proxy_health=$url
  find_proxy_url metricsBindAddress 10249 metrics && proxy_metrics=$url
}

# Its health check passes, with the time of day, before it has heard from the API. Only this metric tells.
has_synced() {
  metric=${NL}kubeproxy_sync_proxy_rules_last_timestamp_seconds
  case $1 in *"$metric "[1-9]* | *"$metric{"*) ;; *) return 1 ;; esac
}

# curl takes longer to start than to ask, so one asks them all. Only after a bad answer is each asked by itself.
all_is_well() {
  [ -n "$proxy" ] || return
  urls="$proxy_health $proxy_metrics"
  set -- -q
  if [ -f "$MANIFESTS/kube-apiserver.yaml" ]; then
    last_after "$MANIFESTS/kube-apiserver.yaml:*.endpoint:" "$settings" && urls="https://$flag/readyz $urls"
    for component in kube-controller-manager kube-scheduler; do find_health_url $component && urls="$url $urls"; done
  elif exists "$MANIFESTS"/kube-*.yaml; then
    return 1
  fi
  if [ -f "$MANIFESTS/etcd.yaml" ]; then
    # shellcheck disable=SC2086
    set -- -q -gsf --noproxy '*' -m 1 $ETCD_LOGIN -d '{}' -w '\n' "$etcd_url/v3/cluster/member/list" \
      --next -gsf --noproxy '*' -m 1 $ETCD_LOGIN "$etcd_url/health" --next
  fi
  # shellcheck disable=SC2086
  said=$(set -f && exec curl "$@" -gsfk --noproxy '*' -m 1 --fail-early $urls) && has_synced "$said" || return
  [ -f "$MANIFESTS/etcd.yaml" ] || return 0
  case $said in *'"health":"true"'*) etcd_is_up=yes ;; *) return 1 ;; esac
  value etcd-members "${said%%"$NL"*}"
}

report_etcd() {
  # shellcheck disable=SC2086
  said=$(etcd_curl -m 3 -d '{}' -w '\n' "$etcd_url/v3/cluster/member/list" --next -g --noproxy '*' $ETCD_LOGIN -m 4 "$etcd_url/health")
  value etcd-members "${said%%"$NL"*}"
  case $said in
    *'"health":"true"'*) etcd_is_up=yes ;;
    *ALARM*)
      value alarms "$(etcd_curl -m 3 -d '{"action":"GET"}' "$etcd_url/v3/maintenance/alarm")"
      etcd_is_healthy "$etcd_url" && etcd_is_up=yes
      ;;
  esac
}

report_static_pod() {
  [ -f "$MANIFESTS/$1.yaml" ] || return
  case $1 in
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
  [ -n "$etcd_is_up" ] || return
  for open in "$etcd_runs"/fd/*; do
    # shellcheck disable=SC3013
    [ "$open" -ef "$etcd_runs/root$data/member/snap/db" ] && return
  done
  etcd_runs_on_its_data && return
  in_use=
  for aside in /var/lib/etcd*; do etcd_has_open "$aside/member/snap/db" && in_use=$aside; done
  value etcd-astray "$in_use"
}

report_proxy() {
  case $(local_curl -m 3 -w ' %{http_code}' "$proxy_health") in
    *' 200') if said=$(local_curl -f -m 3 "$proxy_metrics") && ! has_synced "$said"; then value unsynced kube-proxy; fi ;;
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

sandboxes='' proxy='' etcd_runs='' etcd_is_up=''
if [ -f /etc/kubernetes/kubelet.conf ] || exists "$MANIFESTS"/*; then
  report_processes
  find_own_etcd
  [ -z "$proxy" ] || find_proxy_urls
  if ! all_is_well; then
    [ ! -f "$MANIFESTS/etcd.yaml" ] || report_etcd
    for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do report_static_pod $component; done
    [ -z "$proxy" ] || report_proxy
  fi
  value etcd-healthy "$etcd_is_up"
  report_etcd_data
  report_bridge
  report_dns
fi
