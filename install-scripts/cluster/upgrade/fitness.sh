#!/bin/sh
# Prints the room under each of $folders, and on a master etcd's size and the old APIs that it has served.
print_room() {
  there=$1
  while [ ! -e "$there" ]; do there=$(dirname "$there"); done
  printf 'room %s %s %s\n' "$(stat -L -c %d "$there")" "$(stat -f -c '%a %S' "$there")" "$1"
}
each print_room "$folders"
database=$(etcd_data_dir)/member/snap/db
if [ -f "$MANIFESTS/etcd.yaml" ] && [ -f "$database" ]; then echo "etcd $(stat -c %s "$database")"; fi
if [ -f "$MANIFESTS/kube-apiserver.yaml" ]; then
  if metrics=$(kube_cache='' kube get --request-timeout=60s --raw /metrics 2>&1); then
    printf '%s\n' "$metrics" | sed -n 's/^apiserver_requested_deprecated_apis{\(.*\)} .*/api \1/p'
  else
    printf 'unasked %s\n' "${metrics##*"$NL"}"
  fi
fi
