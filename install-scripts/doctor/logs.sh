#!/bin/sh
# Prints the host's time, then the log of $what for the last $since seconds: a pod's in the runtime's own format, else
# a unit's journal. With $follow it goes on until its input ends.
now=$(date +%s)
echo "$now"
if [ -n "$follow" ]; then
  exec 3<&0
  { cat <&3 >/dev/null; kill 0; } &
fi

journal() { journalctl -q --no-pager -o short-iso ${since:+--since "@$((now - since))"} "$@"; }
# shellcheck disable=SC2012
pod_logs() { ls -tr /var/log/pods/kube-system_"$what"-*/"$what"/*.log* 2>/dev/null | cat; }

if [ ! -f "$MANIFESTS/$what.yaml" ] && [ -z "$(pod_logs)" ]; then
  systemctl cat -- "$what" >/dev/null 2>&1 || [ -n "$(journalctl -q -n 1 --unit="$what")" ] ||
    die "it has no unit and no pod of the cluster's own that is called $what"
  journal --unit="$what" ${follow:+--follow ${since:+--no-tail}}
  exit
fi

seen=$(pod_logs)
newest=${seen##*"$NL"}
for log in $seen; do
  # The kubelet may have removed it just now.
  [ -n "$follow" ] && [ "$log" = "$newest" ] || gzip -dcf "$log" 2>/dev/null || true
done
# A pod that never starts writes no log, and only the kubelet knows why.
if [ -f "$MANIFESTS/$what.yaml" ] && is_gone "$what"; then
  journal --unit=kubelet -n 2000 | grep -F -e "$what" | grep -E 'rror|ailed' | tail -n 3
fi
[ -n "$follow" ] || exit 0

follow_log() { tail -n +1 -F "$1" 2>/dev/null & }
[ -z "$newest" ] || follow_log "$newest"
while sleep 1; do
  for log in $(pod_logs); do
    case $NL$seen$NL in *"$NL$log$NL"*) continue ;; esac
    seen=$seen$NL$log
    case $log in *.log) follow_log "$log" ;; esac
  done
done
