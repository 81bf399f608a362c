#!/bin/sh
# After this, this master's API server writes nothing more to the external etcd, not even after a power cut.
record_add migrate etcd-fenced
systemctl stop kubelet
trap 'systemctl start kubelet; rm -rf "$work"' EXIT
end_process kube-apiserver
install_staged() { put "$(stat -c %a "$staged/pki/$1")" "$PKI/$1" <"$staged/pki/$1"; }
each install_staged "$(cd "$staged/pki" && find . -type f -printf '%P\n')"
put 600 "$MANIFESTS/kube-apiserver.yaml" <"$staged/kube-apiserver.yaml"
sync "$MANIFESTS"
# The runtime may still be starting one that the kubelet had asked for.
sleep 1
end_process kube-apiserver
within 30 is_gone kube-apiserver || die "the API server does not stop"
