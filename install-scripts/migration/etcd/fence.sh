#!/bin/sh
# After this, this master's API server writes nothing more to the external etcd, not even after a power cut.
record_add migrate etcd-fenced
systemctl stop kubelet
trap 'systemctl start kubelet; rm -rf "$work"' EXIT
end_process kube-apiserver
install_staged() {
  mode=$(stat -c %a "$staged/pki/$1")
  put "$mode" "$PKI/$1" <"$staged/pki/$1"
}
certificates=$(find "$staged/pki" -type f -printf '%P\n')
each install_staged "$certificates"
put 600 "$MANIFESTS/kube-apiserver.yaml" <"$staged/kube-apiserver.yaml"
sync "$MANIFESTS"
# The runtime may still be starting one that the kubelet had asked for.
sleep 1
end_process kube-apiserver
within 30 is_gone kube-apiserver || die "the API server does not stop"
