#!/bin/sh
# kubeadm's part of a node's upgrade: `apply` on the first master, `node` elsewhere.
install_patches
# Before 1.32, `apply` cannot be told to leave the kubelet's files alone.
if [ -z "$with_kubelet$skip_kubelet" ]; then
  mkdir "$work/kubelet"
  cp -p /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env "$work/kubelet/"
  trap 'cp -p "$work"/kubelet/* /var/lib/kubelet/; rm -rf "$work"' EXIT
fi
if [ -n "$apply" ]; then set -- apply "v$version" --yes; else set -- node; fi
for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
  [ -f "$MANIFESTS/$component.yaml" ] || continue
  ease_restart $component "$may_restart_kubelet" &
done
# kubeadm may restart the old kubelet, which must not find the new release's configuration.
run_kubeadm upgrade "$@" ${skip_kubelet:+--skip-phases=kubelet-config} --patches "$PATCHES" --ignore-preflight-errors="$ignored"
if [ -n "$patches_given" ]; then
  record_set patches-control-plane "$control_plane_patches"
  [ -z "$with_kubelet" ] || record_set patches-kubelet "$kubelet_patches"
fi
[ -z "$with_kubelet" ] || note_own_patch
rm -f "$LAST_SETTINGS"
[ -z "$with_kubelet" ] || record_set kubeadm-upgraded "$version"

# kubeadm copies etcd's data and the manifests each time, under the date, and removes no copy.
for kind in etcd manifests; do
  last=
  for copy in "/etc/kubernetes/tmp/kubeadm-backup-$kind"-*; do
    [ -d "$copy" ] || continue
    if [ -z "$(ls -A "$copy")" ]; then
      rmdir "$copy"
    else
      [ -z "$last" ] || rm -rf --one-file-system "$last"
      last=$copy
    fi
  done
done
