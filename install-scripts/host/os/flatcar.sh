#!/bin/sh
# Flatcar's update engine, which writes a whole new system to the other partition. default.sh says what each function does.
if has update_engine_client; then
  asks_for_reboot() { update_engine_client -status 2>/dev/null | grep -q UPDATE_STATUS_UPDATED_NEED_REBOOT; }
  # It cannot tell without fetching, which touches nothing that runs.
  pending_updates() {
    ! systemctl -q is-active locksmithd ||
      die "locksmithd would reboot the host by itself, with no drain. Run \`systemctl mask --now locksmithd\` there"
    asks_for_reboot || update_engine_client -check_for_update >&2 || return
    within "$lock_seconds" engine_is_done || die "the update engine is still at work"
  }
  engine_is_done() { sleep 2 && update_engine_client -status 2>/dev/null | grep -Eq 'UPDATE_STATUS_(IDLE|UPDATED_NEED_REBOOT)'; }
  install_updates() { pending_updates; }
fi
