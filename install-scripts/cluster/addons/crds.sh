#!/bin/sh
# Prints what the `crds` folders of the chart in $archive hold, and those of the subcharts that $values enable.
# Its templates are taken out first, since they may need these kinds, or a cluster to look into.
unpack_chart() { mkdir -p "${1%.tgz}" && tar -xzf "$1" -C "${1%.tgz}" --strip-components=1 && rm "$1"; }
strip_chart() {
  rm -rf "$1/templates"
  for inner in "$1"/charts/*; do
    case $inner in *.tgz) unpack_chart "$inner" ;; esac
    [ ! -d "${inner%.tgz}" ] || strip_chart "${inner%.tgz}"
  done
}
receive_chart
unpack_chart "$work/chart.tgz"
strip_chart "$work/chart"
HOME=$work "$STATE/bin/helm" template --include-crds --kube-version "$(kubeadm version -o short)" --namespace "$namespace" \
  --values "$work/values" -- "$release" "$work/chart"
