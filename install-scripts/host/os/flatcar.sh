#!/bin/sh
# Flatcar's update engine, which writes a whole new system to the other partition. default.sh says what each function does.
if has update_engine_client; then
  asks_for_reboot() { update_engine_client -status 2>/dev/null | grep -q UPDATE_STATUS_UPDATED_NEED_REBOOT; }
  # It cannot tell without fetching, which touches nothing that runs.
  pending_updates() {
    ! systemctl -q is-active locksmithd ||
      die "locksmithd would reboot the host by itself, with no drain. Run \`systemctl mask --now locksmithd\` there"
    if asks_for_reboot; then return; fi
    asked_at=$(date +%s) || return
    update_engine_client -check_for_update >&2 || return
    within "$lock_seconds" engine_is_done || die "the update engine is still at work"
    asks_for_reboot || within 3 engine_found_none || die "$(engine_log | grep -E '^E[0-9]{4}|ERROR' | tail -n 3)
the update engine could not fetch the update, or ask for one. See \`journalctl -u update-engine\` on the host"
  }
  engine_log() { journalctl -u update-engine --since "@$asked_at" -o cat --no-pager; }
  # It is idle after a failure too, and only its log tells the two apart.
  engine_found_none() { engine_log | grep -q 'There are no updates'; }
  engine_is_done() { sleep 2 && update_engine_client -status 2>/dev/null | grep -Eq 'UPDATE_STATUS_(IDLE|UPDATED_NEED_REBOOT)'; }
  install_updates() { pending_updates; }
fi
