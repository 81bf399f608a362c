#!/usr/bin/env bash
# The end state that kbs waits for, beyond Ready nodes and finished roll-outs. The baselines end with it too.

# await_health OCTET...: each host's control plane and kube-proxy answer, and it reaches DNS through its Service.
await_health() {
  local host
  for host in "$@"; do
    on "$host" <<'SCRIPT' &
is_healthy() {
  if [ -f /etc/kubernetes/manifests/kube-apiserver.yaml ]; then
    curl -skf --fail-early -m 3 http://127.0.0.1:2381/health https://127.0.0.1:{6443/readyz,10257/healthz,10259/healthz} || return
  fi
  curl -sf -m 3 http://127.0.0.1:10256/livez && timeout 0.7 bash -c 'exec 3<>/dev/tcp/10.96.0.10/53'
}
until is_healthy >/dev/null 2>&1; do ((SECONDS < 300)) && sleep 0.5 || exit; done
SCRIPT
    jobs+=($!)
  done
  finish_jobs
}
