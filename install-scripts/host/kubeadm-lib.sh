#!/bin/sh
# Comes before the scripts that run kubeadm.
PATCHES=/etc/kubernetes/kbs-patches
# shellcheck disable=SC2034
LAST_SETTINGS=$STATE/control-plane.json
make_work

# unpack_files LIST PREFIX: writes lines of `BASE64 PATH`, for root only unless they are certificates.
unpack_files() { unpack_prefix=$2 && each unpack_file "$1"; }
unpack_file() {
  case $1 in *.crt | *.pub) mode=644 ;; *) mode=600 ;; esac
  # One that is right keeps its mode and its time.
  [ "$(base64 -w 0 "$unpack_prefix${1#* }" 2>&1)" = "${1%% *}" ] || put_encoded $mode "$unpack_prefix${1#* }" "${1%% *}"
}

# The inventory's patches replace the host's; with none named, the host's stay.
install_patches() {
  [ -z "$patches_given" ] || rm -rf $PATCHES
  mkdir -p $PATCHES
  unpack_files "$patches" $PATCHES/
  install_own_patch
}

# The host's `kubelet` setting. kubeadm applies patches in order of name, and this one must win.
install_own_patch() {
  set -- "$PATCHES/kubeletconfigurationzzz-kbs+merge.json"
  if [ -z "$own_kubelet" ]; then
    rm -f "$1"
  else
    mkdir -p $PATCHES
    printf '%s\n' "$own_kubelet" | put 600 "$1"
  fi
}

# After kubeadm has written the kubelet's settings, so that `up` can take the host's own fields back.
note_own_patch() { [ -z "$own_declared" ] || record_set kubelet-declared "$own_declared"; }

# Configurations name files of this step through @WORK@.
write_config() { printf %s "$1" | sed "s|@WORK@|$work|g" >"$work/$2"; }

pod_log() { printf '%s says:\n%s\n' "$1" "$(last_errors "kube-system_$1-*")"; }

# kubeadm's own words for a dead kubelet or API server do not say why it died.
run_kubeadm() {
  kubeadm "$@" >"$work/said" 2>&1 &
  running=$!
  watch_kubelet $running &
  watcher=$!
  status=0 && wait $running || status=$?
  # It may have ended by itself.
  kill $watcher 2>/dev/null || true
  if [ $status = 0 ]; then
    cat "$work/said"
    case $* in *--skip-phases=kubelet-config*) ;; upgrade*) drop_seeders_resolvers ;; esac
    return
  fi
  # An upgrade's preflight gives a Job 15 s, which a node that has just had its turn may miss. Nothing has changed by then.
  if grep -q '\[ERROR CreateJob\]' "$work/said" && [ "${slow_jobs:-0}" -lt 2 ]; then
    slow_jobs=$((${slow_jobs:-0} + 1))
    note "kubeadm's test Job was slow, so it tries again"
    run_kubeadm "$@"
    return
  fi
  grep -Ev '^\[(certs|kubeconfig|control-plane)\] (Gen|Writ|Using|Creat|[a-z/-]+ serving)|^To see the stack|^[[:space:]]*$' "$work/said" | tail -n 16
  if grep -q '\[ERROR ' "$work/said"; then die "kubeadm's preflight failed. Fix the host, or add the check's name to ignore_checks"; fi
  if grep -q 'Starting the kubelet' "$work/said" && ! kubelet_is_healthy; then unit_failed kubelet "the kubelet does not stay up"; fi
  if [ -f "$MANIFESTS/kube-apiserver.yaml" ] && ! api_is_ready; then pod_log kube-apiserver; fi
  die "kubeadm $1 failed. Fix the cause and run the command again"
}

# An upgrade writes the kubelet's settings from the cluster's, which may name a file that only the seeder has.
drop_seeders_resolvers() {
  set -- /run/systemd/resolve/resolv.conf /var/lib/kubelet/config.yaml
  if [ ! -e "$1" ] && grep -qsx "resolvConf: $1" "$2"; then sed -i "\|^resolvConf: $1\$|d" "$2"; fi
}

# kubeadm would wait four minutes for a kubelet that keeps exiting.
watch_kubelet() {
  exec >/dev/null 2>&1
  trap - EXIT TERM
  exits=0
  while sleep 2 && [ -d "/proc/$1" ]; do
    grep -q 'Starting the kubelet' "$work/said" || continue
    if systemctl -q is-active kubelet && kubelet_is_healthy; then return; fi
    if ! systemctl -q is-active kubelet; then exits=$((exits + 1)); fi
    if [ $exits -ge 6 ]; then
      # The file ends with no line break, which `read` takes for a failure.
      read -r child _ <"/proc/$1/task/$1/children" || true
      kill "${child:-$1}"
      return
    fi
  done
}

# Marks an `init` or `join` as begun.
begin_membership() {
  record_set role "$role"
  record_set nodename "$nodename"
  record_set state "$1"
  # kubeadm wants etcd's folder empty, which a mount point with its lost+found never is. etcd uses only member/.
  if [ "$role" = master ] && [ "$ignored" != all ] && [ ! -e "$data_dir/member" ]; then
    ignored=${ignored:+$ignored,}DirAvailable-$(printf %s "$data_dir" | tr / -)
  fi
  install_patches
  unpack_files "$shared_files" ''
}

end_membership() {
  record_set patches-control-plane "$control_plane_patches"
  record_set patches-kubelet "$kubelet_patches"
  note_own_patch
  [ -z "$after_join" ] || record_add pending after_join
  # What kubeadm wrote must be on disk before the record says so.
  find /etc/kubernetes /var/lib/kubelet/pki /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env -type f -exec sync -d {} +
  record_drop unsettled
  record_set state member
  record_drop restoring
}

refuse_if_member() {
  if [ -e /etc/kubernetes/kubelet.conf ] || [ -e "$MANIFESTS/kube-apiserver.yaml" ]; then
    refuse "this host has become a node since it was probed. Run the command again"
  fi
}
