#!/bin/sh
# Installs the chart at $path. With $privileged, Pod Security allows any pod in its namespace.
# A release that a killed run left pending would block every later one. Only that revision's marker goes.
kube -n "$namespace" delete secret -l "owner=helm,name=$release,status in (pending-install,pending-upgrade)" >/dev/null
if [ -n "$privileged" ]; then
  printf '{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "%s", "labels": {"%s": "privileged"}}}' \
    "$namespace" pod-security.kubernetes.io/enforce | kube apply --server-side --force-conflicts --field-manager=kbs-network -f - >/dev/null
fi
installed() {
  if said=$(upgrade "$path" --timeout "${patience}s" ${await_pods:+--wait=legacy} 2>&1); then return; fi
  # A namespace takes no pod until a controller, which may just be starting, has made its service account.
  case $said in
    *webhook* | *'no matches for kind'* | *'onnection refused'* | *'serviceaccount "default" not found'*) sleep 2 && return 1 ;;
    *) die "$said" ;;
  esac
}
within "$patience" installed || die "$said"
rm -f "$path"
