#!/bin/sh
# Prints the release that the chart in $archive would make, and changes nothing.
receive_chart
upgrade "$work/chart.tgz" --dry-run=server --output json
