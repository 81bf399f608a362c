#!/bin/sh
# dpkg and apt. default.sh says what each function does.
if has dpkg-query; then
  package_of() { dpkg-query -S "$1" | cut -d : -f 1 | head -n 1; }
  installed_among() {
    dpkg-query -W -f '${db:Status-Status} ${Package},${Package}=${Version},${Package}:${Architecture},${Provides}\n' |
      sed -n 's/^installed //p' | tr , '\n' | sed 's/^ //; s/ .*//' | grep -Fx -e "$(printf '%s\n' "$@")"
  }
fi

if has apt-get; then
  install_packages() {
    when_unlocked apt-get update -q || echo "the package lists could not be updated, so the old ones are used"
    when_unlocked apt-get install -y -q --no-install-recommends -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold "$@"
  }
  held_back() {
    held=$(apt-mark showhold | while read -r name; do ! grep -qwF -e "$name" "$work/said" || printf ' %s' "$name"; done)
    [ -z "$held" ] || echo "apt has$held on hold. Run \`apt-mark unhold$held\` on the host"
  }
  # apt_upgrade OPTION KEPT...: a pin lasts for one command, where a hold would outlive a run that is cut off.
  apt_upgrade() {
    when_unlocked apt-get update -q -o APT::Update::Error-Mode=any >&2 || return
    apt_option=$1 && shift
    printf 'Package: %s\nPin: release a=now\nPin-Priority: 1001\n\n' "$@" >"$work/pins" || return
    [ ! -f /etc/apt/preferences ] || cat /etc/apt/preferences >>"$work/pins" || return
    when_unlocked apt-get upgrade "$apt_option" -q --with-new-pkgs -o Dir::Etc::Preferences="$work/pins" -o Dpkg::Use-Pty=0 \
      -o Dpkg::Options::=--force-confold
  }
  # A package whose script has failed has its new version already, so apt lists no update for it.
  unfinished_packages() {
    dpkg-query -W -f '${db:Status-Status} ${Package}\n' >"$work/states" || return
    sed -En 's/^(half-[a-z]+|unpacked|triggers-[a-z]+) //p' "$work/states"
  }
  pending_updates() {
    apt_upgrade --simulate "$@" >&2 || return
    unfinished_packages >"$work/names" || return
    sed -n 's/^Inst \([^ :]*\).*/\1/p' "$work/said" | sort -u - "$work/names"
  }
  install_updates() {
    apt_upgrade -y "$@" || return
    unfinished=$(unfinished_packages) || return
    [ -z "$unfinished" ] || when_unlocked dpkg --force-confold --configure -a || return
    unfinished=$(unfinished_packages) || return
    [ -z "$unfinished" ] || die "dpkg has not finished installing: $unfinished. \`dpkg --audit\` on the host says what to do"
  }
  install_version() {
    held=$(apt-mark showhold "$1") || die "apt-mark fails"
    apt-get update -q || echo "the package lists could not be updated, so the old ones are used"
    DEBIAN_FRONTEND=noninteractive apt-get install -y -q -o DPkg::Lock::Timeout=-1 -o Dpkg::Options::=--force-confold \
      --allow-change-held-packages --allow-downgrades "$1=${2}[-~+]**" && { [ -z "$held" ] || apt-mark hold "$1"; }
  }
fi
