#!/bin/sh
# Ends each pod's sandbox from before $until. The kubelet starts the pod again, with its volumes as they are.
read -r uptime _ </proc/uptime
booted=$(($(date +%s) - ${uptime%.*}))
for pid in $(pids_named pause); do
  if on_host_network "$pid" || ! ticks=$(cut -d ' ' -f 22 "/proc/$pid/stat" 2>/dev/null); then continue; fi
  [ $((booted + ticks / 100)) -gt "$until" ] || kill -9 "$pid" || [ ! -d "/proc/$pid" ]
done
