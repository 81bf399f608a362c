#!/bin/sh
# Follows the bridge's configuration. The kubelet starts a pod again, with a new address, when its sandbox ends.
for sandbox in $portless; do
  for pid in $(pids_named pause); do
    if grep -qsF "$sandbox" "/proc/$pid/cgroup"; then cut_off="$cut_off $pid"; fi
  done
done
for pid in $cut_off; do
  note "restarting a pod that is cut off from the bridge"
  kill -9 "$pid" || [ ! -d "/proc/$pid" ]
done
forget_address() { rm -f "/var/lib/cni/networks/pods/$1"; }
each forget_address "$stale"
