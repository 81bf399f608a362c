#!/bin/sh
# Runs $command once, with the administrator's kubectl.
make_work
program=$(command -v "$(tool kubectl)") || die "this master has no kubectl"
ln -s "$program" "$work/kubectl"
export PATH="$work:$PATH" KUBECONFIG=/etc/kubernetes/admin.conf
# A gate that hangs may have said what it waits for.
trap 'cat "$yours/output"; rm -rf "$yours"; exit 1' TERM
run_yours "$command" it
