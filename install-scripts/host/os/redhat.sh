#!/bin/sh
# dnf, or yum before it. default.sh says what each function does.
if has dnf; then
  # By itself dnf would wait for its lock for ever, and fail for a dead repository that it does not need.
  install_packages() {
    when_unlocked dnf install -y --setopt=install_weak_deps=False --setopt=exit_on_lock=True '--setopt=*.skip_if_unavailable=True' "$@"
  }
  held_back() {
    ! grep -q 'exclude filtering' "$work/said" || echo "dnf holds it back. See \`dnf versionlock list\`, and \`exclude\` in /etc/dnf/dnf.conf"
    # A repository may keep only its newest kernel. One that does not answer has none at all.
    modules_package=$(sed -n 's/.*No match for argument: \(kernel.*-modules-extra\)-[0-9].*/\1/p' "$work/said")
    if [ -n "$modules_package" ] && dnf -q repoquery '--setopt=*.skip_if_unavailable=True' "$modules_package" 2>/dev/null | grep -q '^kernel'; then
      echo "The package sources have these modules only for another kernel than the one that runs." \
        "Run \`dnf install -y $modules_package && reboot\` on the host, which brings that kernel, and run the command again"
    fi
  }
  install_version() { dnf install -y '--setopt=*.exclude=' '--setopt=*.skip_if_unavailable=True' "$1-$2"; }
  updater() { dnf --setopt=exit_on_lock=True '--setopt=*.skip_if_unavailable=False' --refresh "$@"; }
  asks_for_reboot() { dnf -C needs-restarting -r 2>&1 | grep -q 'Reboot is required'; }
elif has yum; then
  install_packages() { when_unlocked yum install -y '--setopt=*.skip_if_unavailable=1' "$@"; }
  install_version() { yum install -y --disableexcludes=all "$1-$2"; }
  updater() { yum --setopt=metadata_expire=0 "$@"; }
  asks_for_reboot() { needs-restarting -r 2>&1 | grep -q 'Reboot is required'; }
fi

if has dnf || has yum; then
  # Its status is 100 where there are updates.
  check_update() { updater -q check-update "$@" || [ $? = 100 ]; }
  pending_updates() {
    when_unlocked check_update --exclude="$(IFS=, && echo "$*")" >&2 && sed -En '/^[^ ]+\.[a-z0-9_]+( |$)/p' "$work/said"
  }
  install_updates() { when_unlocked updater -y upgrade --exclude="$(IFS=, && echo "$*")"; }
fi
