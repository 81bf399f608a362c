#!/bin/sh
# Gives the kubelet $text as its configuration, or with none the cluster's with this host's patches.
CONFIG=/var/lib/kubelet/config.yaml
mode=644
[ ! -f $CONFIG ] || mode=$(stat -c %a $CONFIG)
record_add pending kubelet-config
if [ -z "$text" ]; then
  install_patches
  # kubeadm backs the old file up, and fails without one.
  [ -f $CONFIG ] || : >$CONFIG
  run_kubeadm upgrade node phase kubelet-config --patches "$PATCHES"
else
  printf %s "$text" | put 600 "$kept/new/config.yaml"
  printf %s "$text" | put "$mode" $CONFIG
fi
systemctl restart kubelet
if ! kubelet_stays_up; then
  # Only its words are wanted here: the exit comes after the rollback.
  (unit_failed kubelet "the kubelet does not stay up with the new settings, so they were rolled back") || true
  roll_back
  systemctl restart kubelet
  record_drop pending kubelet-config
  exit 1
fi
commit
if [ -z "$text" ]; then
  note_own_patch
else
  install_own_patch
  record_set kubelet-declared "$declared"
fi
[ -z "$patches_given" ] || [ -n "$text" ] || record_set patches-kubelet "$kubelet_patches"
record_drop pending kubelet-config
