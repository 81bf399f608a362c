#!/bin/sh
# Starts a cluster, or with $restoring a control plane around restored data.
refuse_if_member
if [ -n "$shared_endpoint" ] && [ -z "$restoring" ]; then
  case $(local_curl -k -m 2 -o /dev/null -w '%{http_code}' "https://$shared_endpoint/livez" 2>/dev/null) in
    200 | 401 | 403) refuse "an API server already answers at $shared_endpoint. List its masters in the inventory" ;;
  esac
fi
begin_membership initialising
[ -z "$restoring" ] || record_set restored yes
if [ -n "$first_keys" ] && [ ! -f "$PKI/kbs-encryption.yaml" ]; then
  key=$(head -c 32 /dev/urandom | base64)
  printf %s "${first_keys%%@KEY@*}$key${first_keys#*@KEY@}" | put 600 "$PKI/kbs-encryption.yaml"
fi
write_config "$config" config
run_kubeadm init --config "$work/config" --skip-token-print --ignore-preflight-errors="$ignored" --skip-phases="$skipped"
[ -n "$restoring" ] || printf %s "$settings" | kube create --raw /api/v1/namespaces/kube-system/configmaps -f - >/dev/null
id=$(kube get --raw /api/v1/namespaces/kube-system | sed -n 's/.*"uid": *"\([^"]*\)".*/\1/p')
[ -n "$id" ] || die "the new API server does not answer"
record_set cluster-id "$id"
[ -z "$applied" ] || printf %s "$applied" | put 600 "$LAST_SETTINGS"
end_membership
