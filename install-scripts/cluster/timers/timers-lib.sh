#!/bin/sh
# Comes before the scripts that timers run.
export HOME=/root
make_work

ask() { kube --request-timeout=20s --namespace kube-system "$@"; }

# A host keeps its timers while it is reset and joins again. A backup during a restore could prune the one that it needs.
is_a_master() {
  ! grep -qs '^restoring ' "$RECORD" || return 1
  case $(record_get state) in '' | member) [ -f "$MANIFESTS/kube-apiserver.yaml" ] ;; *) return 1 ;; esac
}

# Standard input, as a JSON string.
quoted() {
  printf '"'
  sed -z 's/["\\]/\\&/g; s/\n/\\n/g; s/\r/\\r/g; s/\t/\\t/g' || return
  printf '"'
}

# take_turn LEASE SECONDS: succeeds on one master at a time. The API server lets only one create or replace the lease.
take_turn() {
  held=$(ask get lease "$1" --ignore-not-found \
    -o 'jsonpath={.metadata.resourceVersion} {.spec.holderIdentity} {.spec.leaseDurationSeconds} {.spec.renewTime}') || return
  # shellcheck disable=SC2086
  set -- "$1" "$2" $held
  verb=create
  if [ $# -gt 2 ]; then
    since=$(date -d "$6" +%s) || return
    [ "$4" = "$nodename" ] || [ $((since + $5)) -lt "$(date +%s)" ] || return 1
    verb=replace
  fi
  printf '{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"%s","resourceVersion":"%s"},
    "spec":{"holderIdentity":"%s","leaseDurationSeconds":%s,"renewTime":"%s"}}' \
    "$1" "${3:-}" "$nodename" "$2" "$(date -u +%Y-%m-%dT%H:%M:%S.000000Z)" | ask $verb --validate=false -f - >/dev/null 2>&1
}
end_turn() { ask delete lease "$1" --ignore-not-found >/dev/null; }
