#!/bin/sh
# Writes $files, lines of `BASE64 PATH`, and gives each kubeconfig its new server from $servers, lines of `OLD NEW`.
# Then the kubelet starts again, and with it each of $restarting.
mark() { record_add readdress "$1"; }
each mark "$marks"

for name in controller-manager scheduler super-admin kubelet admin; do
  conf=/etc/kubernetes/$name.conf
  [ -f $conf ] || continue
  old=$(sed -n 's|^ *server: https://||p' $conf)
  new=$(printf '%s\n' "$servers" | awk -v old="$old" '$1 == old || $1 == old ":6443" { print $2; exit }')
  [ -n "$new" ] || continue
  text=$(sed "s|server: .*|server: https://$new|" $conf)
  printf '%s\n' "$text" | put "$(stat -c %a $conf)" $conf
done

rewrite() { put_encoded "$(stat -c %a "${1#* }")" "${1#* }" "${1%% *}"; }
trap 'systemctl start kubelet' EXIT
# A running kubelet would give an API server that has lost its etcd half a minute to stop.
systemctl stop kubelet
each rewrite "$files"
for component in $restarting; do end_process "$component" & done
wait
restart_kubelet
record_drop readdress files
