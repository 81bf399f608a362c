#!/bin/sh
# Installs $packages with the host's package manager.
NO_HAPROXY="(Unable to locate package|No match for argument:|No package|No provider of) '?haproxy|'haproxy' has no installation"

set -f
# shellcheck disable=SC2086
set -- $packages
set +f
# kbs runs HAProxy and keepalived in units of its own, so the packages' units must not start.
# Offline, systemctl starts and reloads nothing, which also saves seconds.
if [ -n "${offline:-}" ]; then export SYSTEMD_OFFLINE=1; fi
while [ $# != 0 ] && ! install_packages "$@"; do
  advice=$(held_back)
  if [ -z "${offline:-}" ] || [ -n "$advice" ] || ! grep -Eq "$NO_HAPROXY" "$work/said"; then
    die "cannot install $*. ${advice:-Fix the package sources of the host, or install them yourself}"
  fi
  note "no package source that answers has HAProxy, so systemd's socket proxy stands in. To change that, install it and run \`kbs up\`"
  for package; do
    shift
    [ "$package" = haproxy ] || set -- "$@" "$package"
  done
done
unset SYSTEMD_OFFLINE

for package; do
  case $package in haproxy | keepalived) [ -z "${offline:-}" ] || systemctl -q disable --no-reload "$package" ;; esac
done
