#!/bin/sh
# upgrade CHART FLAG...: installs or upgrades the release $release with $values, and with none of its earlier ones.
make_work
printf %s "$values" >"$work/values"
# An operator that edits its own chart's objects would block every later change without --force-conflicts.
upgrade() {
  upgrade_chart=$1 && shift
  HOME=$work no_proxy='*' "$STATE/bin/helm" --kubeconfig /etc/kubernetes/admin.conf --kube-apiserver "https://$(own_api)" \
    --namespace "$namespace" upgrade --install --server-side=true --force-conflicts --create-namespace \
    --reset-values --values "$work/values" "$@" -- "$release" "$upgrade_chart"
}

# Writes $archive to $work/chart.tgz.
receive_chart() {
  [ -x "$STATE/bin/helm" ] || die "this master has no Helm yet"
  printf %s "${archive:-}" | base64 -d >"$work/chart.tgz"
}
