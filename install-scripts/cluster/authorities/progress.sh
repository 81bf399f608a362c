#!/bin/sh
# Notes how far this host is in a change of authorities. A CA no longer tells its cluster, so the ID is noted too.
[ -z "$cluster_id" ] || record_set cluster-id "$cluster_id"
[ -z "$is_over" ] || rm -rf "$PKI/kbs-next" "$PKI/kbs-requests"
record_set authorities "$progress"
