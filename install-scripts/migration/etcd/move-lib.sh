#!/bin/sh
# Comes before the scripts that move an external etcd onto this master. All that it needs waits in $staged.

staged_flag() { last_value "^ *- --$1=" "$staged/etcd.yaml"; }

# The kubelet may be backing off from the API server, which had no etcd.
start_etcd() {
  [ -f "$MANIFESTS/etcd.yaml" ] || put 600 "$MANIFESTS/etcd.yaml" <"$staged/etcd.yaml"
  systemctl restart kubelet
}
