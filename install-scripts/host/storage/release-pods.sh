#!/bin/sh
# Defines release_pods "SEAL PATH", for the pods that started on a seal and would keep it.
VOLUMES='/volumes/kubernetes.io~'

containers_on() {
  grep -sHF " - tmpfs $1 " /proc/[0-9]*/mountinfo | grep -vF "$VOLUMES" | cut -d / -f 3 | sort -u | while read -r pid; do
    if grep -qs kubepods "/proc/$pid/cgroup"; then echo "$pid"; fi
  done
}
has_no_containers() { [ -z "$(containers_on "$1")" ]; }
# A process may have ended meanwhile.
signal_containers() { for pid in $(containers_on "$2"); do kill "-$1" "$pid" 2>/dev/null || true; done; }

release_pods() {
  seal=${1%% *} path=${1#* }
  is_mounted "$path" || return 0
  # The kubelet mounts a local volume once for each pod, and not again for a new container.
  copies=$(grep -F " - tmpfs $seal " /proc/self/mountinfo | cut -d ' ' -f 5 | sed -n "\\|$VOLUMES|p")
  for copy in $copies; do
    if is_sealed "$copy"; then mount --bind "$path" "$copy"; fi
  done
  if has_no_containers "$seal"; then return; fi
  note "restarting the containers that started without $path"
  signal_containers TERM "$seal"
  within 5 has_no_containers "$seal" || signal_containers KILL "$seal"
}
