#!/bin/sh
# Asks kubeadm about $documents, lines of `NUMBER BASE64`. Prints `NUMBER WORDS` for each that it cannot read in full.
# It names the faults of only one document in a call. $program is the kubeadm to ask, where that is not the installed one.
make_work
if [ -n "$program" ]; then chmod 755 "$program"; else program=$(tool kubeadm); fi
unset -f kubeadm
command "$program" version -o short >/dev/null || die "kubeadm does not run, so it cannot check the fields under \`kubeadm\`"
ask() {
  printf %s "${1#* }" | base64 -d >"$work/fields"
  # It also fails for what these partial documents lack, which is no fault of the inventory's.
  status=0 && command "$program" config validate --config "$work/fields" >"$work/said" 2>&1 || status=$?
  [ $status -lt 126 ] || die "kubeadm was killed"
  # Go's own status for a crash. Only silence is kept as an answer.
  [ $status != 2 ] || echo crashed
  sed -n "s/.*error unmarshaling configuration [^}]*}: /${1%% *} /p" "$work/said"
}
each ask "$documents"
