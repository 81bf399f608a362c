#!/bin/sh
# Runs the commands that changed files are owed. $on_change has lines of `BASE64 PATH`; one that files share runs once.
run_owed() {
  record_has pending "on_change ${1#* }" || return 0
  case " $has_run " in *" ${1%% *} "*) return 0 ;; esac
  has_run="$has_run ${1%% *}"
  owed_command=$(printf %s "${1%% *}" | base64 -d)
  run_yours "$owed_command" "an on_change command of ${1#* }"
}
settle_owed() { record_drop pending "on_change ${1#* }"; }
run_on_change() {
  has_run=
  each run_owed "$on_change"
  each settle_owed "$on_change"
}
run_on_change
