#!/bin/sh
# Comes before the scripts that ask whether the host needs a reboot. It only defines things.

# Debian leaves no mark for a new kernel, so one that came after the boot counts too.
needs_reboot() {
  if [ -e /run/reboot-required ] || [ -e /run/reboot-needed ] || asks_for_reboot; then return 0; fi
  booted=$(($(sed -n 's/^btime //p' /proc/stat) + $(cut -d ' ' -f 22 /proc/1/stat) / 100 + 1)) || die "cannot tell when the host booted"
  find /boot -maxdepth 1 -type f -name 'vmlinu[xz]-*' -newerct "@$booted" 2>/dev/null | grep -q .
}
