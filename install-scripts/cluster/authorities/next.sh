#!/bin/sh
# Puts the next authorities in $NEXT, where nothing reads them yet: $files, and with $config new ones for the rest.
NEXT=$PKI/kbs-next
staged=$NEXT.new
unpack_files "$files" "$work/pki/"
if [ -n "$config" ]; then
  write_config "$config" config
  run_kubeadm init phase certs all --config "$work/config"
fi
rm -rf "$staged" "$NEXT"
(umask 077 && mkdir -p "$staged/etcd" "$staged/old/etcd")
take() { [ ! -f "$work/pki/$1" ] || cp -p "$work/pki/$1" "$staged/$1"; }
each take "$authorities"

# What is trusted beside them for a while, and what mends a file that a power cut has emptied.
keep() { [ ! -f "$1" ] || cp -p "$1" "$staged/old/${2:-}"; }
for file in "$PKI"/*.crt "$PKI"/*.key "$PKI"/sa.pub /etc/kubernetes/*.conf; do keep "$file"; done
for file in "$PKI"/etcd/*.crt "$PKI"/etcd/*.key; do keep "$file" etcd/; done
find "$staged" -exec sync {} +
mv "$staged" "$NEXT"
sync "$PKI"
