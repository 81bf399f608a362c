#!/bin/sh
# Adds to the probe all that kubeadm's dry runs read on a master: the program, the patches, and whether the CA's key
# and each folder of trusted certificates are there.
set +e
section dry-run-inputs
if [ -f "$MANIFESTS/kube-apiserver.yaml" ] && last_after 'kubeadm ' "${located:-}" && [ -n "${found:-}" ]; then
  stat -L -c '%n %i %s %z' "$flag" /etc/kubernetes/kbs-patches/* "$PKI/ca.crt" "$PKI/ca.key" \
    /etc/pki /etc/pki/ca-trust /etc/pki/tls/certs /etc/ca-certificates /usr/share/ca-certificates /usr/local/share/ca-certificates
fi
