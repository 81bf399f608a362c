#!/bin/sh
# Makes etcd's certificates, under the CA in $authority or a new one, and keeps them with the two manifests.
# The login to the external etcd is copied, since kubeadm's own files may take its place.
[ ! -d "$data/member" ] || refuse "$data holds etcd's data already. Move that away"
record_edit 'migrate etcd-staged ' ''
rm -rf "$staged"
(umask 077 && mkdir -p "$staged/pki/etcd")
manifest_flag kube-apiserver etcd-servers | tr , '\n' >"$staged/servers"
for file in cafile certfile keyfile; do
  path=$(manifest_flag kube-apiserver etcd-$file)
  [ -z "$path" ] || cp "$path" "$staged/$file"
done
unpack_files "$authority" ''
write_config "$config" config
for name in etcd-ca etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client; do
  kubeadm init phase certs $name --config "$work/config" || die "kubeadm could not issue $name"
done
printf %s "$api_manifest" >"$staged/kube-apiserver.yaml"
printf %s "$etcd_manifest" >"$staged/etcd.yaml"
find "$staged" -exec sync {} +
record_add migrate "etcd-staged $place"
