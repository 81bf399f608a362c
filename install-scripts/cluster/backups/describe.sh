#!/bin/sh
# Writes $work/cluster.json, with the files at $paths.
need_key() { [ -f "$1" ] || die "$1 $without_key"; }
each need_key "$needed_keys"

# as_json CONFIGMAP KEY: kubectl is the one program on every master that reads YAML.
as_json() {
  text=$(ask get configmap "$1" --ignore-not-found -o "jsonpath={.data.$2}")
  if [ -z "$text" ]; then echo null; else printf '%s\n' "$text" | kube patch --local --type merge --patch '{}' -o json -f -; fi
}

as_json kubeadm-config ClusterConfiguration >"$work/cluster"
as_json kubelet-config kubelet >"$work/kubelet"
as_json kube-proxy 'config\.conf' >"$work/proxy"
settings=$(ask get configmap kbs --ignore-not-found -o 'jsonpath={.data}')
version=$(sed -n 's/^    "kubernetesVersion": "v\{0,1\}\([0-9.]*[0-9]\).*/\1/p' "$work/cluster")
[ -n "$version" ] || die "the ConfigMap kube-system/kubeadm-config names no version"
[ -n "$settings" ] || settings='{}'
describe
