#!/bin/sh
# Restarts each of $restarting in turn, and rolls this master back if one does not come up.
# $wanted has, for each, its new manifest if that changes, the arguments that it must run with, and its probes' URLs.
new=$kept/new
unpack_files "$wanted" "$new/"

if [ -n "$new_names" ]; then
  write_config "$config" config
  rm "$PKI/apiserver.crt" "$PKI/apiserver.key"
  kubeadm init phase certs apiserver --config "$work/config" || die "kubeadm could not issue the certificate"
fi

runs_as_wanted() {
  [ -s "$new/$1.arguments" ] || return 0
  tr '\0' '\n' 2>/dev/null <"/proc/$(pids_of "$1" | head -n 1)/cmdline" | sed 1d | cmp -s - "$new/$1.arguments"
}
is_running() { [ -n "$(pids_of "$1")" ]; }

# restart COMPONENT OLD_PIDS: for when the kubelet has no reason of its own to do so.
restart() {
  if [ -n "$2" ] && ! has_ended "$1" "$2"; then end_process "$1"; fi
  # A new kubelet forgets that the pod was backing off.
  within 12 is_running "$1" || systemctl restart kubelet
}

# A log's name counts the container's restarts.
logs_of() { find /var/log/pods -path "*/kube-system_$1-*/$1/*.log"; }
keeps_exiting() { [ "$(logs_of "$1" | grep -cvxFf "$work/logs")" -ge 2 ] && is_gone "$1" && sleep 1 && is_gone "$1"; }
is_up() { is_back "$1" "$2" && runs_as_wanted "$1"; }
has_settled() { is_up "$1" "$2" || keeps_exiting "$1"; }
passes_probes() {
  while read -r url; do
    answer=$(local_curl -k -m 3 -o /dev/null -w '%{http_code}' "$url" 2>/dev/null) || answer=nothing
    case $answer in 2?? | 3??) ;; *) probe_said="its probe of $url gets $answer" && return 1 ;; esac
  done <"$new/$1.probes"
}

# give_up COMPONENT WHY
give_up() {
  pod_log "$1"
  for component in $touched; do pids_of "$component" >"$work/$component.pids"; done
  roll_back
  commit
  if [ -n "${on_change:-}" ]; then
    each owe_commands "$followed"
    run_on_change
  fi
  for component in $touched; do
    was=$(cat "$work/$component.pids")
    [ -f "$MANIFESTS/$component.yaml" ] || continue
    [ -f "$new/$component.yaml" ] || restart "$component" "$was"
    within "$patience" is_back "$component" "$was" || die "$2. The old settings are back, but $component is not up yet"
  done
  die "$2, so they were rolled back. Correct the inventory, and run the command again"
}

touched=
for name in $restarting; do
  note "restarting $name"
  before=$(pids_of "$name") touched="$touched $name"
  logs_of "$name" >"$work/logs"
  if [ ! -f "$new/$name.yaml" ]; then
    restart "$name" "$before"
  else
    case " $unreadable " in *" $name "*) cp -p "$MANIFESTS/$name.yaml" "$MANIFESTS/.$name.yaml.unreadable" ;; esac
    address=$(own_api)
    put 600 "$MANIFESTS/$name.yaml" <"$new/$name.yaml"
    # The kubelet sees no change where it never ran the manifest that this one replaces.
    if [ -n "$before" ] && runs_as_wanted "$name" && ! within 10 has_ended "$name" "$before"; then end_process "$name"; fi
    case $name in
      kube-apiserver) [ -z "$before" ] || hurry_api_server "$before" "$address" ;;
      kube-*) hurry_start "$name" ;;
    esac
  fi
  if ! within "$patience" has_settled "$name" "$before" || ! is_up "$name" "$before"; then
    complaint='does not start'
    if [ "$name" = kube-apiserver ] && is_running "$name"; then complaint=$(api_complaint | sed 's/^anonymous$//'); fi
    give_up "$name" "with the new settings $name ${complaint:-does not run as its manifest says}"
  fi
  within 20 passes_probes "$name" || give_up "$name" "with the new settings the kubelet would kill $name, since $probe_said"
done

# A controller exits when its API server has been away, and backs off for twice as long after each such roll.
controllers_run() { is_running kube-controller-manager && is_running kube-scheduler; }
case $touched in *etcd* | *kube-apiserver*) within 25 controllers_run || systemctl restart kubelet ;; esac

commit
if [ -n "$applied" ]; then
  install_patches
  record_set patches-control-plane "$control_plane_patches"
  printf %s "$applied" | put 600 "$LAST_SETTINGS"
fi
