#!/bin/sh
# Makes this master a one-member etcd from a snapshot of the external one. With $is_trial, nothing of that is kept.
cp "$staged/etcd.yaml" "$manifests/"
data=$(staged_flag data-dir)
path=$STATE/cache/snapshot.db new=$STATE/cache/restored
trap 'rm -rf "$work" "$path" "$new" "$data/member.kbs"' EXIT

# need_fit STATUS: once the API servers have turned away, it would be too late to find that the new etcd cannot start.
need_fit() {
  theirs=$(printf %s "$1" | sed -n 's/.*"version":"\([0-9]*\.[0-9]*\).*/\1/p')
  ours=$(printf %s "${image%@*}" | sed -n 's/.*:v\{0,1\}\([0-9]*\.[0-9]*\)[^:]*$/\1/p')
  if [ -n "$theirs" ] && [ -n "$ours" ] && [ "${theirs#*.}" -gt "${ours#*.}" ]; then
    refuse "the external etcd is $theirs, and the masters would get $ours. Set kubeadm.cluster.etcd.local.imageTag"
  fi
  size=$(printf %s "$1" | sed -n 's/.*"dbSize":"\([0-9]*\)".*/\1/p')
  quota=$(staged_flag quota-backend-bytes)
  [ "${size:-0}" -lt $((${quota:-2147483648} * 9 / 10)) ] ||
    refuse "the external etcd holds $size bytes. Raise quota-backend-bytes in kubeadm.cluster.etcd.local.extraArgs"
}

copy_external() (
  ETCD_LOGIN=
  [ ! -f "$staged/cafile" ] || ETCD_LOGIN="--cacert $staged/cafile"
  [ ! -f "$staged/certfile" ] || ETCD_LOGIN="$ETCD_LOGIN --cert $staged/certfile --key $staged/keyfile"
  while read -r server; do
    # A member gives its own state as the snapshot. It answers a read only once it has all that was acknowledged.
    said=$(etcd_curl -m 10 -d '{"key":"AA==","count_only":true}' "$server/v3/kv/range" 2>&1) || continue
    case $said in *'"header"'*) ;; *) continue ;; esac
    case $(etcd_curl -m 10 -d '{}' "$server/v3/auth/status") in
      *'"enabled":true'*) refuse "the external etcd has users and roles, which would shut the masters out. Run \`etcdctl auth disable\` first" ;;
    esac
    [ -z "$is_trial" ] || need_fit "$(etcd_curl -m 10 -d '{}' "$server/v3/maintenance/status")"
    # shellcheck disable=SC2317,SC2329
    own_etcd() { printf '%s\n' "$server"; }
    save_snapshot "$path"
    exit
  done <"$staged/servers"
  die "no member of the external etcd answers: ${said:-}"
)

if [ ! -d "$data/member" ]; then
  need_etcdutl
  rm -rf "$new" "$data/member.kbs"
  copy_external
  peer_url=$(staged_flag initial-advertise-peer-urls) member=$(staged_flag name)
  etcdutl snapshot restore "$path" --data-dir "$new" --name "$member" --initial-cluster "$member=$peer_url" \
    --initial-advertise-peer-urls "$peer_url" --initial-cluster-token "kbs-$(date +%s)" >"$work/said" 2>&1 ||
    die "etcdutl could not restore the snapshot: $(tail -n 3 "$work/said")"
  [ -z "$is_trial" ] || exit 0
  mkdir -p "$data"
  chmod 700 "$data"
  mv -T "$new/member" "$data/member.kbs"
  find "$data/member.kbs" -exec sync {} +
  mv -T "$data/member.kbs" "$data/member"
  sync "$data"
fi
start_etcd
within "$patience" etcd_is_healthy || die "$(pod_log etcd)"
record_add migrate etcd-joined
