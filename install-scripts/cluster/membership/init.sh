#!/bin/sh
# Starts a cluster, or with $restoring a control plane around restored data.
refuse_if_member
if [ -n "$shared_endpoint" ] && [ -z "$restoring" ]; then
  case $(local_curl -k -m 2 -o /dev/null -w '%{http_code}' "https://$shared_endpoint/livez" 2>/dev/null) in
    200 | 401 | 403) refuse "an API server already answers at $shared_endpoint. List its masters in the inventory" ;;
  esac
fi
refuse_unreadable_secrets "$shared_files"
begin_membership initialising
[ -z "$restoring" ] || record_set restored yes
settle_keys
write_config "$config" config
run_kubeadm init --config "$work/config" --skip-token-print --ignore-preflight-errors="$ignored" --skip-phases="$skipped"
maps=/api/v1/namespaces/kube-system/configmaps
# Data that an external etcd held before comes with its own notes.
if [ -z "$restoring" ] && ! printf %s "$settings" | kube create --raw $maps -f - >/dev/null 2>"$work/refused"; then
  grep -q AlreadyExists "$work/refused" || die "$(cat "$work/refused")"
fi
id=$(kube get --raw /api/v1/namespaces/kube-system | sed -n 's/.*"uid": *"\([^"]*\)".*/\1/p')
[ -n "$id" ] || die "the new API server does not answer"
record_set cluster-id "$id"
[ -z "$applied" ] || printf %s "$applied" | put 600 "$LAST_SETTINGS"
end_membership
forget_spare_keys
