#!/bin/sh
# Applies $text as $manager. A CRD, a namespace or a webhook that it needs may take a moment, so those errors are tried again.
# The server quotes a spec that it refuses, with its variables.
refused() { die "$(printf '%s\n' "$said" | sed '/^[-+@ 	]/d; s/Invalid value: [^"].*: //')"; }
applied() {
  if said=$(printf %s "$text" | kube apply --server-side --force-conflicts "--field-manager=$manager" -f - 2>&1); then return; fi
  case $said in
    *'no matches for kind'* | *'not found'* | *'could not find'* | *webhook* | *'onnection refused'* | *'as refused'* | *nable\ to\ handle* | *imeout*) ;;
    *'no objects passed'*) return 0 ;;
    *) refused ;;
  esac
  [ -n "${told:-}" ] || note "trying again: $(printf %s "$said" | tail -n 1 | cut -c 1-200)"
  told=yes && sleep 1 && return 1
}
within "$patience" applied || refused
printf '%s\n' "$said"

await_daemon_set() {
  kube rollout status -n "${1% *}" "daemonset/${1#* }" "--timeout=${patience}s" >/dev/null 2>&1 ||
    die "some pods of ${1#* } are still the old ones after ${patience}s. See \`kubectl -n ${1% *} get pods -o wide\`"
}
if [ -n "$await_pods" ]; then
  objects=$(printf %s "$text" | kube get -f - --no-headers -o custom-columns=:kind,:spec.updateStrategy.type,:metadata.namespace,:metadata.name)
  each await_daemon_set "$(printf '%s\n' "$objects" | awk '$1 == "DaemonSet" && $2 == "RollingUpdate" { print $3, $4 }')"
fi
