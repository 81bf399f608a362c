#!/bin/sh
# zypper. default.sh says what each function does.
if has zypper; then
  # These codes follow a success: a reboot or a restart is due, or a repository was passed over.
  zypper_install() { zypper --non-interactive install "$@" || case $? in 102 | 103 | 106) ;; *) return 1 ;; esac }
  install_packages() { when_unlocked zypper_install --no-recommends "$@"; }
  held_back() { ! grep -q 'remove lock' "$work/said" || echo "zypper holds it back. See \`zypper locks\`"; }
  install_version() { zypper_install --force "$1=$2"; }
  pending_updates() {
    when_unlocked zypper --non-interactive refresh >&2 || return
    when_unlocked zypper --non-interactive --no-refresh --xmlout list-updates >&2 || return
    printf '/^%s$/d\n' "$@" >"$work/kept" || return
    sed -n 's/.*<update [^>]*name="\([^"]*\)".*/\1/p' "$work/said" | sed -f "$work/kept"
  }
  zypper_update() { zypper --non-interactive update "$@" || case $? in 102 | 103) ;; *) return 1 ;; esac }
  install_updates() {
    updates=$(pending_updates "$@") || return
    # shellcheck disable=SC2086
    [ -z "$updates" ] || when_unlocked zypper_update $updates
  }
  asks_for_reboot() { if zypper needs-rebooting >/dev/null 2>&1; then return 1; else [ $? = 102 ]; fi }
fi
