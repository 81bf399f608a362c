#!/bin/sh
# Writes a key and a signing request for each of $names, for the cluster's authority to sign elsewhere.
FOLDER=$PKI/kbs-requests
write_config "$config" config
run_kubeadm certs generate-csr --config "$work/config" --cert-dir "$work/pki" --kubeconfig-dir "$work/pki"
rm -rf "$FOLDER.new"
(umask 077 && mkdir "$FOLDER.new")
for name in $names; do
  case $name in
    *.conf) [ -f "/etc/kubernetes/$name" ] || continue
      decoded client-key-data <"$work/pki/$name" >"$work/pki/$name.key" ;;
  esac
  for file in "$name.key" "$name.csr"; do put 600 "$FOLDER.new/$file" <"$work/pki/$file"; done
done
mv -T "$FOLDER.new" "$FOLDER"
