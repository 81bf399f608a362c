#!/bin/sh
# Defines how the inventory's own scripts run. /tmp and /run may be noexec, so they run from $STATE.
run_yours() {
  mkdir -p "$STATE"
  yours=$(mktemp -d "$STATE/script.XXXXXX")
  printf '%s\n' "$1" >"$yours/script"
  chmod 700 "$yours/script"
  # Output goes to a file, so that a daemon which the script starts cannot hold the step open.
  yours_status=0
  # The proxy must not reach a kubeadm that this step runs later.
  (
    use_proxy
    unset KUBERC
    export KBS_VERSION="$version"
    case $1 in '#!'*) exec "$yours/script" ;; *) exec sh -e "$yours/script" ;; esac
  ) >"$yours/output" 2>&1 </dev/null || yours_status=$?
  cat "$yours/output"
  rm -rf "$yours"
  [ $yours_status = 0 ] || die "$2 exited with status $yours_status"
}
