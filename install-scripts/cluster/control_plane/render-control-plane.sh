#!/bin/sh
# Prints the manifests that kubeadm would write, as `SIDE COMPONENT BASE64`. It changes nothing.
# render SIDE CONFIG: the patches are in $work/SIDE-patches.
render() {
  mkdir -p "$work/$1"
  printf %s "$2" | sed "s|$PATCHES|$work/$1-patches|" >"$work/$1.yaml"
  for phase in 'control-plane all' 'etcd local'; do
    # shellcheck disable=SC2086
    said=$(KUBEADM_INIT_DRYRUN_DIR=$work/$1 && export KUBEADM_INIT_DRYRUN_DIR &&
      kubeadm init phase $phase --dry-run --config "$work/$1.yaml" 2>&1) ||
      die "$(printf '%s\n' "$said" | grep -Ev '^(To see the stack|\[|W[0-9]{4} .* (common|utils)\.go)' | tail -n 5)"
  done
  # Before 1.34, each call writes to a new folder inside the one that it was given, and before 1.32 inside its tmp.
  for file in "$work/$1"/*.yaml "$work/$1"/*/*.yaml "$work/$1"/tmp/*/*.yaml; do
    name=${file##*/}
    [ ! -f "$file" ] || printf '%s %s %s\n' "$1" "${name%.yaml}" "$(base64 -w 0 "$file")"
  done
}

mkdir "$work/wanted-patches" "$work/before-patches" "$work/unpatched-patches"
[ ! -d "$PATCHES" ] || cp -R "$PATCHES/." "$work/before-patches"
if [ -n "$patches_given" ]; then
  unpack_files "$patches" "$work/wanted-patches/"
else
  cp -R "$work/before-patches/." "$work/wanted-patches"
fi
render wanted "$config"
[ -z "$config_before" ] || render before "$config_before"
[ -z "$also_unpatched" ] || render unpatched "$config"
