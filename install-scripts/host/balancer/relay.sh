#!/bin/sh
# The balancer of a host that has no HAProxy: relay.sh ADDRESS CONFIG
# It passes every connection to one master of those in CONFIG, and changes to another when that one fails three checks.
PATH=$PATH:/usr/lib/systemd:/lib/systemd
listen=$1 config=$2 target='' relay='' failures=0
proxy=$(command -v systemd-socket-proxyd) || { echo "error: this host has no systemd-socket-proxyd" && exit 1; }

# SELinux would give each of systemd's two programs a domain of its own, in which they cannot share a socket.
if context=$(id -Z 2>/dev/null); then staying="runcon $context"; else staying=''; fi

is_ready() {
  case $(curl -q -gsk --noproxy '*' -m 3 -o /dev/null -w '%{http_code}' "https://$1/readyz") in 200 | 401) ;; *) return 1 ;; esac
}

relay_to() {
  # Its status only says that it was killed.
  if [ -n "$relay" ] && kill "$relay"; then wait "$relay" || true; fi
  echo "passing connections to $1"
  # It splits at the last colon, and takes no brackets around an IPv6 address.
  # shellcheck disable=SC2086
  $staying systemd-socket-activate --listen "$listen" $staying "$proxy" --connections-max=4000 "$(printf %s "$1" | tr -d '[]')" &
  relay=$! target=$1
}

# Its own API server first, and the others in a new order each time, which spreads the nodes over them.
list_masters() {
  sed -n 's/.*advertise-address.endpoint: *//p' /etc/kubernetes/manifests/kube-apiserver.yaml 2>/dev/null | tr -d "\"'"
  sed -n 's/^ *server [^ ]* //p' "$config" | sort -u | shuf
}

while :; do
  if [ -n "$target" ] && is_ready "$target"; then failures=0; else failures=$((failures + 1)); fi
  if [ -z "$target" ] || [ $failures -ge 3 ] || ! grep -qF " $target" "$config"; then
    for master in $(list_masters); do
      if [ "$master" != "$target" ] && is_ready "$master"; then
        relay_to "$master"
        break
      fi
    done
  fi
  # While none is ready, as at `init` or after a power cut, one is tried unchecked.
  if [ -z "$target" ]; then
    relay_to "$(list_masters | head -n 1)"
    failures=3
  fi
  kill -0 "$relay" || exit 1
  if [ $failures = 0 ]; then sleep 3; else sleep 0.5; fi
done
