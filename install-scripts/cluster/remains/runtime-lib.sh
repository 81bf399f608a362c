#!/bin/sh
# Comes before the reset. Defines forget_pods, which leaves containerd its images and its other namespaces.

runtime() { ctr --address "${socket#unix://}" "$@"; }

# kubeadm gives up on a pod whose network cannot be taken down.
remove_container() {
  # One that has ended has no task.
  runtime -n k8s.io tasks delete --force "$1" >/dev/null 2>&1 || true
  runtime -n k8s.io containers delete "$1" || die "containerd cannot remove the container $1. Reboot the host and run again"
}

# How many pages a bbolt database has ever used.
pages_of() { od -An -tu8 -j 56 -N 8 "$1"; }

# A pod's environment stays in the freed pages of containerd's database. Those are used again before any new one,
# so labels are added until it grows. Two such labels fill one page.
overwrite_freed_pages() {
  size=$(stat -c %s "$1")
  pages=$(pages_of "$1")
  filler=$(printf %01500d 0)
  for round in $(seq 0 $((size / (300 * 1500)))); do
    # shellcheck disable=SC2046
    runtime namespaces label kbs-reset $(seq -f "$round-%g=$filler" 300)
    [ $(($(pages_of "$1") - pages)) -lt 64 ] || break
  done
  runtime namespaces remove kbs-reset >/dev/null
}

forget_pods() {
  case $socket in *containerd*) has ctr || return 0 ;; *) return 0 ;; esac
  if ! left=$(runtime -n k8s.io containers list -q 'labels."io.cri-containerd.kind"' 2>/dev/null); then
    note "containerd does not answer, so what it knows of pods stays in its own folder"
    return
  fi
  each remove_container "$left"
  # The files of removed containers wait for a collection, which this forces.
  runtime -n k8s.io leases delete --sync "$(runtime -n k8s.io leases create)" >/dev/null
  for open in "/proc/$(systemctl show --value -p MainPID containerd)"/fd/*; do
    database=$(readlink "$open") || continue
    case $database in */io.containerd.metadata.v1.bolt/meta.db)
      for kind in containers sandboxes; do empty_folder "${database%/*/*}/io.containerd.grpc.v1.cri/$kind"; done
      overwrite_freed_pages "$database"
      ;;
    esac
  done
  # Its CRI plugin still counts the containers that were removed behind its back.
  [ -z "$left" ] || systemctl restart containerd
}
