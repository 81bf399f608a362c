#!/bin/sh
# Prints the release that the chart in $archive would make, and changes nothing.
[ -x "$STATE/bin/helm" ] || die "this master has no Helm yet"
printf %s "$archive" | base64 -d >"$work/chart.tgz"
upgrade "$work/chart.tgz" --dry-run=server --output json
