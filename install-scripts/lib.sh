#!/bin/sh
# Comes before every other script. It only defines things, and starts no process.
set -eu
umask 022
export LC_ALL=C PATH="/usr/local/sbin:/usr/local/bin:/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH"
# root's preferences may change what kubectl prints, or make it ask.
export KUBERC=off
STATE=/var/lib/kbs
RUN=/run/kbs
RECORD=$STATE/record
MANIFESTS=/etc/kubernetes/manifests
PKI=/etc/kubernetes/pki
NL='
'

note() { echo "kbs-note: $*"; }
die() { printf '%s\n' "$*" >&2; exit 1; }
refuse() { printf '%s\n' "$*" >&2; exit 94; }
has() { command -v "$1" >/dev/null 2>&1; }

ufw_is_on() { has ufw && grep -qs '^ENABLED=yes' /etc/ufw/ufw.conf; }
selinux_is_on() { [ -e /sys/fs/selinux/enforce ]; }
# A file keeps its SELinux label when it is moved, and systemd runs no program that has the cache's.
relabel() { if selinux_is_on && has restorecon; then restorecon -- "$@"; fi; }

module_is_loaded() {
  case $1 in
    br_netfilter) [ -d /proc/sys/net/bridge ] ;;
    overlay) [ -d /sys/module/overlay ] || grep -qw overlay /proc/filesystems ;;
    *) [ -d "/sys/module/$(printf %s "$1" | tr - _)" ] ;;
  esac
}

# each FUNCTION LIST: calls FUNCTION with each line of LIST. A here-document would write to /tmp in some shells.
each() {
  IFS=$NL && set -f
  for each_line in $2; do
    unset IFS && set +f
    "$1" "$each_line"
  done
  unset IFS && set +f
}

# within SECONDS COMMAND...: tries until COMMAND succeeds.
within() {
  read -r within_now _ </proc/uptime || return
  within_end=$((${within_now%.*} + $1)) within_slow=$((${within_now%.*} + 3))
  shift
  until "$@"; do
    read -r within_now _ </proc/uptime || return
    [ "${within_now%.*}" -lt "$within_end" ] || return 1
    # Each try takes CPU time from what it waits for.
    if [ "${within_now%.*}" -lt "$within_slow" ]; then sleep 0.2; else sleep 0.5; fi
  done
}

# Sets $work to a private folder in memory that goes when the script ends.
make_work() {
  [ -z "${work:-}" ] || return 0
  [ -d $RUN ] || (umask 077 && mkdir -p $RUN)
  work=$(mktemp -d $RUN/work.XXXXXX)
  trap 'rm -rf "$work"' EXIT
  trap 'exit 1' TERM
}

# The record holds lines of `KEY VALUE`; docs/formats.md lists them.
# record_edit PREFIX LINE: drops the lines that start with PREFIX, then adds LINE.
record_edit() (
  [ -d $STATE ] || mkdir -p $STATE || exit
  { exec 9<$STATE && flock 9; } || exit
  kept="format 1$NL"
  if [ -s $RECORD ]; then
    kept=
    while IFS= read -r line; do
      case $line$NL in "$1"*) ;; *) kept=$kept$line$NL ;; esac
    done <$RECORD
  fi
  printf %s "$kept${2:+$2$NL}" >$RECORD.new && sync -d $RECORD.new && mv $RECORD.new $RECORD
)
record_set() { record_edit "$1 " "$1 $2"; }
record_add() { record_edit "$1 $2$NL" "$1 $2"; }
record_drop() { record_edit "$1 ${2:+$2$NL}" ""; }
record_get() {
  [ -f $RECORD ] || return 0
  while IFS= read -r record_line; do
    case $record_line in "$1 "*) printf '%s\n' "${record_line#"$1 "}" ;; esac
  done <$RECORD
}
record_has() { case $NL$(record_get "$1")$NL in *"$NL$2$NL"*) ;; *) return 1 ;; esac }

# claim PART PATHS: records that kbs owns each line of PATHS, and keeps what was there.
claim() {
  claim_part=$1 claim_known=$NL$(record_get file)$NL claim_new=
  each claim_one "$2"
  [ -z "$claim_new" ] || record_edit "$NL" "${claim_new%"$NL"}"
}
claim_one() {
  case $claim_known in *"$NL$claim_part $1$NL"*) return ;; esac
  if [ -e "$1" ] || [ -L "$1" ] && [ ! -e "$STATE/originals$1" ]; then
    [ ! -d "$1" ] || die "$1 is a folder, so a file cannot be written there"
    # A copy that was cut short must not pass for the original.
    mkdir -p "$STATE/originals${1%/*}"
    chmod 700 $STATE/originals
    cp -a "$1" "$STATE/originals$1.kbs" || die "cannot keep a copy of $1, so it was not replaced"
    mv "$STATE/originals$1.kbs" "$STATE/originals$1"
  fi
  claim_new="${claim_new}file $claim_part $1$NL"
}

# disown_file PART PATH: removes PATH, or puts back what kbs found there.
disown_file() {
  if [ -e "$STATE/originals$2" ] || [ -L "$STATE/originals$2" ]; then mv -f "$STATE/originals$2" "$2"; else rm -f "$2"; fi
  record_drop file "$1 $2"
}

# put MODE PATH: replaces PATH with standard input, in one move. Without -d, uutils' sync flushes the whole machine.
put() {
  [ -d "${2%/*}/" ] || mkdir -p "${2%/*}" || return
  put_new=${2%/*}/.${2##*/}.kbs
  (umask 077 && cat >"$put_new") && chmod "$1" "$put_new" && sync -d "$put_new" && mv -f "$put_new" "$2" && relabel "$2"
}

# copy_under FOLDER FILE: under its full path. coreutils 9.1 can do that only from the root.
copy_under() (cd / && cp -p --parents "$2" "$1")

# put_encoded MODE PATH BASE64: a pipe would hide a failure to decode, so that is tried by itself first.
put_encoded() {
  { printf %s "$3" | base64 -d >/dev/null && printf %s "$3" | base64 -d | put "$1" "$2"; } || die "cannot write $2"
}

# tool NAME: the program's name or path, from the inventory, else from when it was installed.
tool() {
  case $1 in kubeadm) tool_path=$kubeadm_path ;; kubectl) tool_path=$kubectl_path ;; *) tool_path= ;; esac
  [ -n "$tool_path" ] || tool_path=$(record_get "path-$1") || return
  printf '%s\n' "${tool_path:-$1}"
}

kubeadm() { command "$(tool kubeadm)" "$@"; }

# last_value PATTERN FILE: what follows PATTERN on the last line that has it, without quotes. A missing file has none.
last_value() { [ ! -f "$2" ] || sed -n "/$1/{s///;s/[\"']//g;h;}; \${x;/./p;}" "$2"; }

# This master's own API server, so that nothing depends on a balancer or on another master.
own_api() { last_value '.*kube-apiserver.advertise-address.endpoint: *' $MANIFESTS/kube-apiserver.yaml; }

kube() {
  : "${api:=$(own_api)}" "${kubectl:=$(tool kubectl)}"
  no_proxy='*' NO_PROXY='*' command "$kubectl" --kubeconfig /etc/kubernetes/admin.conf --cache-dir "${kube_cache-$RUN/kubectl}" \
    ${api:+--server "https://$api"} "$@"
}

local_curl() { curl -q -gsS --noproxy '*' "$@"; }

# Prints why this master's API server is not ready, or `anonymous` if it is but only says so to a caller with a certificate.
api_complaint() {
  api_said=$(local_curl -k -m 3 -w '\n%{http_code}' "https://$(own_api)/readyz?verbose" 2>/dev/null) || api_said=000
  case ${api_said##*"$NL"} in
    200) return ;;
    000) echo "does not answer" && return ;;
    401 | 403) if api_said=$(kube_cache='' kube get --request-timeout=3s --raw '/readyz?verbose' 2>&1); then echo anonymous && return; fi ;;
  esac
  echo "is not ready; failing:$(printf %s "$api_said" | grep -o '\[-\][^ ]*' | sed 's/^.../ /' | head -n 5 | tr -d '\n')"
}
api_is_ready() { case $(api_complaint) in '' | anonymous) ;; *) return 1 ;; esac }

# manifest_flag COMPONENT NAME
manifest_flag() { last_value "^ *- [\"']\{0,1\}--$2=" "$MANIFESTS/$1.yaml"; }

# The probe replaces this, to read all manifests at once.
# find_flag COMPONENT NAME: sets $flag.
find_flag() { flag=$(manifest_flag "$1" "$2"); }

# Sets $etcd_url. With IPv6 addresses it is not 127.0.0.1.
find_own_etcd() {
  find_flag etcd listen-client-urls || return
  etcd_url=${flag%%,*}
  case $etcd_url in
    '') etcd_url=https://127.0.0.1:2379 ;;
    *//0.0.0.0:*) etcd_url=${etcd_url%%//*}//127.0.0.1:${etcd_url##*:} ;;
    *'//[::]:'*) etcd_url="${etcd_url%%//*}//[::1]:${etcd_url##*:}" ;;
  esac
}
own_etcd() { find_own_etcd && printf '%s\n' "$etcd_url"; }
ETCD_LOGIN="--cacert $PKI/etcd/ca.crt --cert $PKI/etcd/healthcheck-client.crt --key $PKI/etcd/healthcheck-client.key"
# shellcheck disable=SC2086
etcd_curl() { local_curl $ETCD_LOGIN "$@"; }
etcd_is_healthy() { case $(etcd_curl -m 4 "${1:-$(own_etcd)}/health?exclude=NOSPACE" 2>/dev/null) in *'"health":"true"'*) ;; *) return 1 ;; esac }

etcd_data_dir() {
  etcd_dir=$(manifest_flag etcd data-dir) || return
  printf '%s\n' "${etcd_dir:-${data_dir:-/var/lib/etcd}}"
}
etcd_size() { stat -c %s "$(etcd_data_dir)/member/snap/db"; }

# A pod may run a program of the same name as one of the cluster's own.
# shellcheck disable=SC3013
on_host_network() { [ "/proc/$1/ns/net" -ef /proc/self/ns/net ]; }
# The kernel keeps 15 bytes of a name. A process may end while it is read.
pids_named() {
  for comm in /proc/[0-9]*/comm; do
    read -r comm_name <"$comm" || continue
    case ${#comm_name}:$1 in 15:"$comm_name"* | "${#1}:$comm_name") comm=${comm#/proc/} && echo "${comm%/comm}" ;; esac
  done 2>/dev/null
}
pids_of() {
  for pid in $(pids_named "$1"); do
    if on_host_network "$pid"; then echo "$pid"; fi
  done
}

# etcd_has_open FILE [own]: sets $etcd_pid. With `own`, FILE is a path in etcd's container.
# shellcheck disable=SC3013
etcd_has_open() {
  for etcd_pid in $(pids_of etcd); do
    for open in "/proc/$etcd_pid"/fd/*; do
      [ ! "$open" -ef "${2:+/proc/$etcd_pid/root}$1" ] || return 0
    done
  done
  return 1
}
# An etcd whose data was moved or deleted goes on with the old file, and loses all of it at its next start.
etcd_runs_on_its_data() { [ -z "$(pids_of etcd)" ] || within 2 etcd_has_open "$(etcd_data_dir)/member/snap/db" own; }

# logs_by_start POD: POD is a pattern for a folder in /var/log/pods. A container that is stopping may be the last to write.
logs_by_start() {
  # shellcheck disable=SC2231
  for pod_log in /var/log/pods/$1/*/*.log; do
    [ -f "$pod_log" ] || continue
    read -r log_start _ <"$pod_log" || log_start=$(date -r "$pod_log" +%Y-%m-%dT%H:%M:%S.%N) || continue
    printf '%s %s\n' "$log_start" "$pod_log"
  done | sort | cut -d ' ' -f 2-
}
# A log's name counts the container's restarts.
newest_log() { logs_by_start "$1" | tail -n 1 | grep .; }

# last_errors POD: of its latest container.
last_errors() {
  last_log=$(newest_log "$1") || return 0
  if [ ! -s "$last_log" ]; then
    # One that has only just started needs a moment to say why it fails.
    if within 3 test -s "$last_log"; then
      sleep 1
    else
      last_log=$(logs_by_start "$1" | grep -vxF "$last_log" | tail -n 1 | grep .) || return 0
      echo "nothing yet. The container before it said:"
    fi
  fi
  last_lines=$(tail -n 400 "$last_log" | cut -d ' ' -f 4-)
  { printf '%s\n' "$last_lines" | grep -E '^[EF][0-9]{4} |rror|ERROR|fatal|panic|flag provided|invalid value' ||
    printf '%s\n' "$last_lines"; } | tail -n 2 | cut -c 1-400
}

# unit_failed UNIT MESSAGE: fails with the unit's own last errors.
unit_failed() {
  # The message matters more than a journal that cannot be read.
  journalctl -u "$1" -n 200 -o cat --no-pager 2>/dev/null >"$RUN/journal.$$" || true
  unit_said=$(grep -Ei 'command failed|failed to (run|start|load|parse)|fatal|alert|error:|unknown flag|panic' "$RUN/journal.$$" | tail -n 2)
  [ -n "$unit_said" ] || unit_said=$(grep -E '^E[0-9]{4}|rror|ailed' "$RUN/journal.$$" | tail -n 3)
  rm -f "$RUN/journal.$$"
  [ -z "$unit_said" ] || printf '%s says:\n%s\n' "$1" "$unit_said" | cut -c 1-600
  die "$2. See \`journalctl -u $1\` on the host"
}

use_proxy() {
  [ -z "${proxy_http:-}" ] || export http_proxy="$proxy_http" HTTP_PROXY="$proxy_http"
  [ -z "${proxy_https:-}" ] || export https_proxy="$proxy_https" HTTPS_PROXY="$proxy_https"
  [ -z "${proxy_except:-}" ] || export no_proxy="$proxy_except" NO_PROXY="$proxy_except"
}

# The sandbox image's tag that the installed kubeadm expects.
pause_tag() {
  pause_for=$(kubeadm version -o short) || return
  pause=$(record_get pause) || return
  if [ "${pause% *}" != "$pause_for" ]; then
    pause="$pause_for $(kubeadm config images list --kubernetes-version "$pause_for" 2>/dev/null | sed -n 's|.*/pause:||p' | grep .)" || return
    record_set pause "$pause" || return
  fi
  printf '%s\n' "${pause#* }"
}

# start_unit UNIT VERB: enables UNIT and starts it, or does VERB if its part's files have changed.
start_unit() {
  systemctl -q unmask --no-reload "$1"
  systemctl -q enable --no-reload "$1"
  # systemd reads a unit that it has never seen when asked to start it, which saves a reload.
  if [ -n "${first_time:-}" ] && systemctl start "$1" 2>/dev/null; then return; fi
  systemctl daemon-reload
  # A unit that is not loaded has nothing to reset.
  systemctl reset-failed "$1" 2>/dev/null || true
  if [ -n "$changed" ]; then systemctl "$2" "$1"; else systemctl start "$1"; fi || unit_failed "$1" "$1 did not start"
}

kubelet_is_healthy() { local_curl -f -m 2 -o /dev/null "http://127.0.0.1:$(kubelet_health_port)/healthz" 2>/dev/null; }
kubelet_health_port() { sed -n 's/^healthzPort: *//p' /var/lib/kubelet/config.yaml | grep . || echo 10248; }
# A kubelet with a bad setting may answer once before it exits.
kubelet_stays_up() {
  if [ "$(kubelet_health_port)" != 0 ]; then within 30 kubelet_is_healthy || return 1; fi
  kubelet_run=$(systemctl show -p MainPID kubelet) || return
  sleep 1
  [ "$kubelet_run" != MainPID=0 ] && [ "$kubelet_run" = "$(systemctl show -p MainPID kubelet)" ]
}
restart_kubelet() {
  systemctl daemon-reload
  systemctl restart kubelet
  kubelet_stays_up || unit_failed kubelet "the kubelet does not stay up"
}
