#!/bin/sh
# Installs kbs from a release, once its checksum is right: install.sh [FOLDER]
# $KBS_RELEASE is the URL of the release's files. A published copy of this script has its own filled in.
set -eu
release=${KBS_RELEASE:-}
folder=${1:-/usr/local/bin}
fail() { echo "error: $*" >&2 && exit 1; }
[ -n "$release" ] || fail "set KBS_RELEASE to the URL of a release's files"
case $(uname -s) in Linux) system=linux ;; Darwin) system=darwin ;; *) fail "there is no kbs for $(uname -s)" ;; esac
case $(uname -m) in x86_64) arch=amd64 ;; aarch64 | arm64) arch=arm64 ;; *) fail "there is no kbs for $(uname -m)" ;; esac

name=kbs-$system-$arch
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for file in "$name" "$name.sha256"; do curl -fsSL -o "$work/$file" "${release%/}/$file" || fail "cannot download $file"; done
if [ "$system" = linux ]; then found=$(sha256sum <"$work/$name"); else found=$(shasum -a 256 <"$work/$name"); fi
[ "${found%% *}" = "$(cut -d ' ' -f 1 "$work/$name.sha256")" ] || fail "$name does not have its checksum, so nothing was installed"
{ mkdir -p "$folder" && install -m 755 "$work/$name" "$folder/kbs"; } || fail "cannot write to $folder. Use sudo, or name another folder"
echo "Installed $("$folder/kbs" --version) in $folder."
