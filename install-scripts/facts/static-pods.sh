#!/bin/sh
# Comes before the scripts that look at or restart the control plane's pods. It only defines things.

# find_health_url COMPONENT: sets $url, for the scheduler or the controller manager. It is empty where that serves none.
find_health_url() {
  find_flag "$1" secure-port && port=$flag && find_flag "$1" bind-address || return
  case $flag in '' | 0.0.0.0 | ::) address=127.0.0.1 ;; *:*) address="[$flag]" ;; *) address=$flag ;; esac
  if [ "$1" = kube-scheduler ]; then usual=10259; else usual=10257; fi
  if [ "$port" = 0 ]; then url=; else url=https://$address:${port:-$usual}/healthz; fi
}

# answers COMPONENT: whether its own health check passes.
answers() {
  case $1 in
    etcd) etcd_is_healthy ;;
    kube-apiserver) api_is_ready ;;
    *) find_health_url "$1" && { [ -z "$url" ] || local_curl -fk -m 3 -o /dev/null "$url" 2>/dev/null; } ;;
  esac
}

is_gone() { [ -z "$(pids_of "$1")" ]; }

# has_ended COMPONENT OLD_PIDS
has_ended() { [ "$(pids_of "$1")" != "$2" ]; }

# is_back COMPONENT OLD_PIDS
is_back() { now=$(pids_of "$1") && [ -n "$now" ] && [ "$now" != "$2" ] && answers "$1"; }

# The kubelet starts it again. An API server would otherwise wait a minute for its watchers.
end_process() {
  old=$(pids_of "$1")
  [ -n "$old" ] || return 0
  # shellcheck disable=SC2086
  if kill $old 2>/dev/null && ! within 5 has_ended "$1" "$old"; then
    # It may have ended just now.
    kill -9 $old 2>/dev/null || true
  fi
}
