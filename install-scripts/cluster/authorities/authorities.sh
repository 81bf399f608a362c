#!/bin/sh
# One phase of a change of authorities on this master. Its files are written from the folders in $trusted, the first of
# which signs. It issues $leaves again, restarts $restarting, and has the controller manager sign from $signer.
NEXT=$PKI/kbs-next
first=${trusted%%"$NL"*}

print_trusted() { grep -h '' "$PKI/$1/$file"; }
for file in ca.crt front-proxy-ca.crt etcd/ca.crt sa.pub; do
  [ -f "$NEXT/$file" ] || continue
  each print_trusted "$trusted" >"$work/bundle"
  put 644 "$PKI/$file" <"$work/bundle"
  key=${file%.*}.key
  [ ! -f "$PKI/$first/$key" ] || put 600 "$PKI/$key" <"$PKI/$first/$key"
done

embed_authorities() {
  [ -f "$1" ] || return 0
  with_authorities "$PKI/ca.crt" <"$1" >"$work/conf"
  put 600 "$1" <"$work/conf"
}
# renew "NAME FILE": kubeadm writes in place, so a power cut may have emptied the file that it starts from.
renew() {
  case ${1#* } in *.conf) file=/etc/kubernetes/${1#* } ;; *) file=$PKI/${1#* } ;; esac
  [ -f "$NEXT/old/${1#* }" ] || return 0
  [ -s "$file" ] || put 600 "$file" <"$NEXT/old/${1#* }"
  kubeadm certs renew "${1%% *}" --config "$work/config" >"$work/said" 2>&1 ||
    die "kubeadm could not issue ${1%% *}: $(tail -n 2 "$work/said")"
  # It leaves only the first CA in a kubeconfig.
  case $file in *.conf) embed_authorities "$file" ;; esac
}
write_config "$config" config
each renew "$leaves"
for name in admin super-admin controller-manager scheduler; do embed_authorities /etc/kubernetes/$name.conf; done
find /etc/kubernetes -maxdepth 3 -type f -exec sync -d {} +

# Its signing certificate must be alone in its file.
point_signer() {
  manifest=$MANIFESTS/kube-controller-manager.yaml
  sed -E "s#(--cluster-signing-[a-z-]*file=)$PKI/(kbs-next/(old/)?)?ca\.#\1$PKI/${signer:+$signer/}ca.#" "$manifest" >"$work/manifest" ||
    die "cannot read $manifest"
  if cmp -s "$work/manifest" "$manifest"; then return 1; fi
  put 600 "$manifest" <"$work/manifest" || die "cannot write $manifest"
}
runs() { ! is_gone "$1"; }
for component in $restarting; do
  [ -f "$MANIFESTS/$component.yaml" ] || continue
  note "restarting $component"
  was=$(pids_of "$component")
  if [ "$component" = kube-controller-manager ] && point_signer; then hurry_start "$component"; else end_process "$component"; fi
  [ -z "$rescue" ] || continue
  # A new kubelet forgets that the pod was backing off.
  within 25 runs "$component" || systemctl restart kubelet
  if ! within "$patience" is_back "$component" "$was"; then
    pod_log "$component"
    die "$component did not come back"
  fi
done
if [ -n "$rescue" ]; then systemctl restart kubelet; fi
