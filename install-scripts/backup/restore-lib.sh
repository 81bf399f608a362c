#!/bin/sh
# Comes before the scripts that read or replace etcd's data.
# The control plane's manifests wait here while its data is replaced.
HELD=/etc/kubernetes/kbs-held
# A run that was cut off may have left some in each place.
manifests=$work/manifests
mkdir "$manifests"
for manifest in "$HELD"/*.yaml "$MANIFESTS/etcd.yaml" "$MANIFESTS/kube-apiserver.yaml"; do
  [ ! -f "$manifest" ] || cp "$manifest" "$manifests/"
done
mkdir -p "$STATE/cache"

# etcd's goes first and comes back last, so that no cluster answers while one is held.
hold_manifests() {
  mkdir -p $HELD
  for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
    [ ! -f "$MANIFESTS/$component.yaml" ] || mv "$MANIFESTS/$component.yaml" $HELD/
  done
  sync "$MANIFESTS" $HELD
}
free_manifests() {
  for component in kube-scheduler kube-controller-manager kube-apiserver etcd; do
    [ ! -f $HELD/$component.yaml ] || mv $HELD/$component.yaml "$MANIFESTS/"
  done
  [ ! -d $HELD ] || rmdir --ignore-fail-on-non-empty $HELD
}

as_held() (MANIFESTS=$manifests && "$@")
data=$(as_held etcd_data_dir)

etcdutl() {
  if [ -f "$release" ]; then
    tar --strip-components=1 -xzf "$release" -C "${release%/*}" && "${release%/*}/etcdutl" "$@"
  else
    # A power cut leaves the container's name taken.
    ctr -n k8s.io run --rm --net-host --mount "type=bind,src=$STATE/cache,dst=$STATE/cache,options=rbind:rw" "$image" "kbs-restore-${work##*.}" etcdutl "$@"
  fi
}
need_etcdutl() {
  rm -f "$STATE/cache/lacks-etcdutl"
  if [ -f "$manifests/etcd.yaml" ]; then
    image=$(sed -n 's/^ *image: //p' "$manifests/etcd.yaml")
  else
    write_config "$config" config
    image=$(kubeadm config images list --config "$work/config" | grep /etcd:)
  fi
  if etcdutl version >/dev/null 2>&1; then return; fi
  printf '%s\n' "$image" >"$STATE/cache/lacks-etcdutl"
  die "no etcdutl in $image"
}

# Keys are never encrypted. Where namespaces are not either, kube-system's UID tells one cluster from another.
is_the_clusters() {
  grep -qsaF /registry/configmaps/kube-system/kubeadm-config "$1/member/snap/db" || return 1
  [ -z "$cluster_id" ] || grep -qaF "$cluster_id" "$1/member/snap/db" || ! grep -qaF "$(printf 'v1\022\011Namespace')" "$1/member/snap/db"
}

# Prints the folder to restore from: $folder if that is given, else etcd's own, else the newest that was set aside.
find_data() {
  if [ -n "$folder" ]; then set -- "$folder"; else
    set --
    for older in /var/lib/etcd-aside-*; do set -- "$older" "$@"; done
    set -- "$data" "$@"
  fi
  for candidate; do
    if is_the_clusters "$candidate"; then
      printf '%s\n' "$candidate"
      return
    fi
  done
}

revision_of() { etcdutl snapshot status "$1" -w json | sed -n 's/.*"revision":\([0-9]*\).*/\1/p'; }

# note_revoked DATABASE: a user whom it knows, and the running cluster does not, has been revoked since, unless an
# earlier restore took that user away.
note_revoked() {
  running=$(kube get serviceaccounts -n kbs-users --request-timeout=20s -o 'jsonpath={.items[*].metadata.name}') ||
    die "cannot read the cluster's users, so kbs cannot tell who must stay revoked"
  stored=$(grep -aoE '/registry/serviceaccounts/kbs-users/[a-z0-9-]+' "$1" | sed 's|.*/||' | sort -u | tr '\n' ' ')
  for account in $running; do
    case " $stored" in *" $account "*) record_drop undone "$account" ;; *) record_add undone "$account" ;; esac
  done
  for account in $stored; do
    case " $running " in *" $account "*) ;; *) record_has undone "$account" || record_add revoked "$account" ;; esac
  done
}
