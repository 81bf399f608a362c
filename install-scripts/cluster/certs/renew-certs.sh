#!/bin/sh
# Renews this master's certificates and restarts what uses them. In a $rescue it waits for
# nothing, since etcd cannot be healthy until most masters have been renewed.
unpack_files "$etcd_login" ''
if [ -n "$cluster_up" ]; then
  run_kubeadm certs renew all
else
  write_config "$config" config
  run_kubeadm certs renew all --config "$work/config"
fi
for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
  [ -f "$MANIFESTS/$component.yaml" ] || continue
  # etcd reads its certificates for each new connection, so a healthy member need not risk the quorum.
  if [ $component = etcd ] && [ -n "$spare_etcd" ]; then continue; fi
  end_process $component
  if [ -z "$rescue" ] && ! within "$patience" is_back $component "$old"; then
    pod_log $component
    die "$component did not come back"
  fi
done
rm -rf "$PKI/kbs-requests"
# A restart clears the back-off of pods that have been crashing.
[ -z "$rescue" ] || systemctl restart kubelet
