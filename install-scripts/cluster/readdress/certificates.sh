#!/bin/sh
# Issues each of $certificates again, with the names in $config. None is replaced until all are there.
write_config "$config" config
mkdir -p "$work/pki/etcd"
issue() {
  case $1 in etcd/*) ca=etcd/ca ;; *) ca=ca ;; esac
  [ -f "$PKI/$ca.key" ] || refuse "$PKI/$ca.key is not on this master, so kbs cannot issue $1.crt. Put it there for this command"
  cp "$PKI/$ca.crt" "$work/pki/$ca.crt"
  cp "$PKI/$ca.key" "$work/pki/$ca.key"
  kubeadm init phase certs "$(printf %s "$1" | tr / -)" --config "$work/config" || die "kubeadm could not issue $1.crt"
}
# The probe goes by the certificate, so that is written last.
place() { for file in "$1.key" "$1.crt"; do put "$(stat -c %a "$PKI/$file")" "$PKI/$file" <"$work/pki/$file"; done; }
each issue "$certificates"
each place "$certificates"
