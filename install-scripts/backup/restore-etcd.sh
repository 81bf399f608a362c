#!/bin/sh
# Makes this host a one-member etcd from the snapshot at $path, or with none from its own data. $in_place keeps its
# control plane. What it replaces is set aside, and is put back on a failure. $check_only touches nothing that runs.
need_key() { [ -f "$1" ] || refuse "the other masters could not join again without $1. Put it on this master, and run the command again"; }
each need_key "$needed_keys"
mkdir -p "$data"
chmod 700 "$data"
new=$STATE/cache/restored staged=$data/member.kbs
rm -rf "$new" "$staged"
need_etcdutl

end_pods() {
  for component in kube-apiserver etcd kube-controller-manager kube-scheduler; do end_process $component; done
  # The runtime may still be starting a container that the kubelet had asked for.
  sleep 2
  is_gone kube-apiserver && is_gone etcd
}
stopped=
stop_pods() {
  [ -n "$in_place" ] && [ -z "$stopped" ] || return 0
  stopped=yes
  # A kubelet that runs may start a pod some time after its manifest has gone.
  systemctl stop kubelet
  # An etcd that ends by itself has all that it acknowledged in its database.
  end_process kube-apiserver
  end_process etcd
  hold_manifests
  within 90 end_pods || die "etcd or the API server does not stop"
}
start_pods() {
  [ -n "$stopped" ] || return 0
  stopped=
  exec 8<&-
  # etcd must never start on no data.
  if [ -d "$data/member" ]; then
    free_manifests
    # The old data alone is no cluster where other masters have been stopped.
    [ -z "$swapped$is_alone" ] || record_drop restoring
  fi
  systemctl start kubelet
}

aside='' swapped=''
put_back() {
  rm -rf "$staged" "$new"
  if [ -n "$aside" ] && [ -z "$swapped" ]; then
    if [ -d "$aside/member" ] && [ ! -d "$data/member" ]; then
      copy_keys "$aside"
      move_whole "$aside/member" "$data/member" ||
        die "etcd's old data is in $aside, and could not be put back. The control plane stays stopped"
      echo "etcd's old data is back in $data"
    fi
    [ -d "$aside/member" ] || rm -rf "$aside"
  fi
  start_pods
}
trap 'put_back; rm -rf "$work"' EXIT

as_held keep_keys "$work/keys"
source=
set --
if [ -z "$path" ]; then
  source=$(find_data)
  [ -n "$source" ] || refuse "this host no longer holds the cluster's data"
  [ -n "$check_only" ] || stop_pods
  path=$STATE/cache/snapshot.db
  (umask 077 && cp "$source/member/snap/db" "$path")
  set -- --skip-hash-check
fi
# Controllers and kubelets must drop what they cached from the revisions that are being undone. The new
# revision follows the clock, so that it is also past that of any earlier restore.
revision=$(revision_of "$path")
bump=$((($(date +%s) - 1700000000) * 1000000 - ${revision:-0}))
[ "$bump" -gt 1000000 ] || bump=1000000
etcdutl snapshot restore "$path" "$@" --data-dir "$new" --name "$nodename" --initial-cluster "$nodename=$peer_url" \
  --initial-advertise-peer-urls "$peer_url" --initial-cluster-token "kbs-$(date +%s)" \
  --bump-revision "$bump" --mark-compacted >"$work/said" 2>&1 || die "etcdutl could not restore the snapshot: $(tail -n 3 "$work/said")"
# On etcd's own disk, so that the last move is one rename.
mv -T "$new/member" "$staged" || die "cannot move the restored data to $data, so the old data stays in place"
if [ -n "$check_only" ]; then
  [ -z "$answers" ] || note_revoked "$path"
  [ -z "$source" ] || rm "$path"
  exit
fi
find "$staged" -exec sync {} +

stop_pods
if [ -f "$data/member/snap/db" ]; then
  # etcd takes this lock too, so none can have this data open from here on, whatever has started it.
  exec 8<"$data/member/snap/db"
  flock -w 30 8 || die "a program still has $data/member/snap/db open, so it stays in place"
fi
[ ! -d "$data/member" ] || set_aside "$data" "$work/keys"
# Otherwise a run that is cut off before `init` would leave data that seems to be a stranger's.
if [ -z "$in_place" ]; then
  record_set role master
  record_set state initialising
fi
unpack_files "$shared_files" ''
case $source in '' | "$data") ;; *) copy_keys "$source" ;; esac
mv -T "$staged" "$data/member" || die "cannot move the restored data into place"
swapped=yes
sync "$data"
record_add pending restore
rm -f "$path"
# One that waits for that lock has the old data open.
end_process etcd
start_pods
