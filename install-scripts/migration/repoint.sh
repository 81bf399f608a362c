#!/bin/sh
# Has this host's kubeconfigs name $endpoint, and restarts what reads them. Programs that call their own master go on so.
own=$(own_api)
repoint() {
  conf=/etc/kubernetes/$1.conf
  old=$(last_value '^ *server: https:..' "$conf")
  if [ -z "$old" ] || [ "$old" = "$endpoint" ]; then return; fi
  if [ -n "$2" ]; then
    [ "$old" != "$own" ] || return 0
    record_add migrate "restart $2"
  fi
  text=$(sed "s|server: .*|server: https://$endpoint|" "$conf")
  printf '%s\n' "$text" | put "$(stat -c %a "$conf")" "$conf"
}
repoint controller-manager kube-controller-manager
repoint scheduler kube-scheduler
repoint kubelet kubelet
for program in kube-controller-manager kube-scheduler kubelet; do
  record_has migrate "restart $program" || continue
  if [ $program = kubelet ]; then restart_kubelet; else end_process $program; fi
  record_drop migrate "restart $program"
done
# Last, since the probe goes by it.
repoint super-admin ''
repoint admin ''
