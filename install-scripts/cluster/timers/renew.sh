#!/bin/sh
# Renews this master's certificates when one is within 60 days of its end.
NOTICE=$((60 * 86400))
RESTING=$RUN/renew-after
# Holds a file for each component that still has to restart, so that a run which is cut off is finished.
OWED=$RUN/renew-owed

# A change of the CAs issues each certificate at its own time.
[ ! -d "$PKI/kbs-next" ] || exit 0

# Prints the seconds until the first one ends. An authority is not renewed, nor is what someone else signs.
time_left() {
  kubeadm certs check-expiration >"$work/table" 2>"$work/said" || die "kubeadm cannot read the certificates: $(tail -n 1 "$work/said")"
  sed -En '/^CERTIFICATE AUTHORITY/q; s/.*([A-Z][a-z]{2} [0-9]{2}, [0-9]{4} [0-9:]{5} [A-Z]+) .* no *$/\1/p' "$work/table" >"$work/ends"
  first=$(date -f "$work/ends" +%s | sort -n | head -n 1)
  if [ -n "$first" ]; then echo $((first - $(date +%s))); else echo $NOTICE; fi
}
left=$(time_left)
is_due=
if [ "$left" -lt $NOTICE ] && { [ ! -f "$RESTING" ] || [ "$(date +%s)" -ge "$(cat "$RESTING")" ]; }; then is_due=yes; fi
[ -n "$is_due" ] || [ -d "$OWED" ] || exit 0

exec 8>>"$RUN/steps.lock" 9>>"$RUN/cluster.lock"
if ! { flock -n 9 && flock -n 8; }; then
  echo "certificates are due, and wait for a run of kbs to end"
  exit
fi
echo "the renewal of certificates on $nodename, since $(date -u +%Y-%m-%dT%H:%M:%SZ)" >"$RUN/cluster.holder"

# With an expired certificate this master serves nobody, and cannot ask for its turn.
is_working=
if [ "$left" -gt 0 ] || ask get --raw /readyz >/dev/null 2>&1; then
  is_working=yes
  masters=$(ask get nodes --selector node-role.kubernetes.io/control-plane -o name)
  serving=$(ask get endpointslice kubernetes --namespace default -o 'jsonpath={.endpoints[*].addresses[0]}')
  if [ "$(echo "$masters" | wc -w)" -gt 1 ] && [ "$(echo "$serving" | wc -w)" -lt 2 ]; then
    die "certificates are due, and wait until another master's API server works"
  fi
  if ! take_turn kbs-renew $((5 * patience)); then
    echo "certificates are due, and wait for another master's renewal"
    exit
  fi
fi

# etcd reads its certificates for each new connection, so the quorum is never at risk.
components='kube-apiserver kube-controller-manager kube-scheduler'
if [ -n "$is_due" ]; then
  mkdir -p "$OWED"
  for component in $components; do : >"$OWED/$component"; done
  kubeadm certs renew all >"$work/said" 2>&1 || die "kubeadm could not renew the certificates: $(tail -n 1 "$work/said")"
  find /etc/kubernetes -maxdepth 3 -type f -exec sync -d {} +
  # Certificates that are short by design would be due again at once.
  left=$(time_left)
  if [ "$left" -lt $NOTICE ]; then echo $(($(date +%s) + left / 2)) >"$RESTING"; fi
fi
for component in $components; do
  if [ ! -f "$OWED/$component" ] || [ ! -f "$MANIFESTS/$component.yaml" ]; then continue; fi
  end_process "$component"
  rm "$OWED/$component"
  [ -z "$is_working" ] || within "$patience" is_back "$component" "$old" ||
    die "$component did not come back: $(last_errors "kube-system_$component-*")"
done
rm -r "$OWED"
# A restart clears the back-off of pods that have been crashing.
if [ -n "$is_working" ]; then end_turn kbs-renew; else systemctl restart kubelet; fi
echo "the certificates are renewed"
