#!/bin/sh
# Comes before the reset. A place is `KIND PATH`; destroy/remains.rs has the kinds. It only defines things.

# The kernel writes a space in a path as \040.
mount_points() { printf %b "$(cut -d ' ' -f 5 /proc/self/mountinfo | sed 's/\\/\\0/g')" | sort -r; }

# Sets $untouchable to what is mounted now, and to where each line of $spared really is.
find_untouchable() {
  untouchable=$NL$(mount_points)$NL
  each spare "$spared"
}
spare() { untouchable=$untouchable$(readlink -m "$1")$NL; }

# empty_folder FOLDER: erases all in it but the untouchable. rm alone would go into a bind mount of the same disk.
empty_folder() (
  folder=$(readlink -m "$1")
  erase_each "$folder"/* "$folder"/.[!.]* "$folder"/..?*
)

# erase_each PATH...: each is in a folder that no link leads to.
erase_each() {
  for doomed; do
    [ -e "$doomed" ] || [ -L "$doomed" ] || continue
    case $untouchable in
      *"$NL$doomed$NL"*) ;;
      *"$NL$doomed/"*) empty_folder "$doomed" ;;
      *) rm -rf --one-file-system "$doomed" ;;
    esac
  done
}

# A folder that a flag names may hold the user's files too, so only the names that its program gives are erased.
erase_place() {
  at=$(readlink -m "${1#* }")
  case ${1%% *} in
    kubelet)
      empty_folder "$at/pods"
      erase_each "$at/pods" "$at/plugins" "$at/plugins_registry" "$at/pod-resources" "$at/device-plugins" "$at/checkpoints" \
        "$at"/*_manager_state
      ;;
    kubelet-certs) erase_each "$at"/kubelet-client*.pem "$at"/kubelet-server*.pem "$at/kubelet.crt" "$at/kubelet.key" ;;
    certs)
      for name in ca sa apiserver apiserver-etcd-client apiserver-kubelet-client front-proxy-ca front-proxy-client \
        etcd/ca etcd/server etcd/peer etcd/healthcheck-client; do
        erase_each "$at/$name.key" "$at/$name.crt" "$at/$name.pub"
      done
      ;;
    etcd) erase_each "$at/member" "$at"/member.* ;;
    etcd-wal) erase_each "$at"/*.wal "$at"/*.wal.broken "$at"/[01].tmp ;;
    pod-logs) erase_each "$at"/*_*_????????-????-????-????-???????????? "$at"/*_*_???????????????????????????????? ;;
    audit-log)
      name=${at##*/}
      [ ! -f "$at" ] || erase_each "$at"
      erase_each "${at%/*}/${name%.*}"-????-??-??T*
      ;;
    backups)
      # The path ends in the cluster's ID.
      for ending in .backup .backup.age; do
        erase_each "${at%/*}"/*Z-*-"${at##*/}$ending" "${at%/*}"/*Z-*-"${at##*/}".before-*"$ending"
      done
      erase_each "${at%/*}"/.kbs-partial-*
      ;;
    copy)
      # A link to a folder may lead to anything of the user's.
      if [ -f "$at" ] || [ ! -L "${1#* }" ]; then erase_each "$at"; fi
      [ ! -L "${1#* }" ] || rm "${1#* }"
      ;;
  esac
}

# The volumes of pods. The kubelet's usual folder goes whole, so there all that is mounted counts.
volume_mounts() {
  points=$(mount_points)
  usual=$(readlink -m /var/lib/kubelet)
  mounts_under "$usual"
  each mounts_of_place "$places"
}
mounts_of_place() {
  case $1 in 'kubelet '*)
    root=$(readlink -m "${1#* }")
    [ "$root" = "$usual" ] || mounts_under "$root/pods"
    [ "$root" = "$usual" ] || mounts_under "$root/plugins"
    ;;
  esac
}
mounts_under() { under=$1 && each print_if_under "$points"; }
print_if_under() { case $1 in "$under"/*) printf '%s\n' "$1" ;; esac }

# The place of each kubelet whose volumes are mounted, whatever its flags are by now.
mounted_kubelets() {
  mount_points | sed -n 's|^\(.*\)/pods/[0-9a-f-]\{32,36\}/volumes/kubernetes\.io~.*|kubelet \1|p' | sort -u
}
