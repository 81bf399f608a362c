#!/bin/sh
# Formats $formatting, lines of `FILESYSTEM LABEL UUID DEVICE`. Each device is looked at again
# first, since the plan may be minutes old, and mkfs is never forced.
format_device() {
  read -r filesystem label uuid device <<END
$1
END
  inspect_device "$device" "$label"
  case $state in
    blank) ;;
    own)
      [ "$detail" = "$filesystem $uuid" ] || refuse "$device changed since it was looked at. Run this again"
      return
      ;;
    missing) die "$device is gone. Attach it, or correct \`device\` in storage.local" ;;
    *) refuse "$device $detail, so it was not formatted. Name a blank device in storage.local" ;;
  esac
  note "formatting $device as $filesystem"
  case $filesystem in
    xfs) mkfs.xfs -q -L "$label" -m "uuid=$uuid" "$device" ;;
    *) mkfs.ext4 -q -L "$label" -U "$uuid" "$device" ;;
  esac </dev/null || die "cannot format $device as $filesystem. Check that it is writable and large enough"
  # The mount waits for udev's link to the new UUID.
  [ ! -b "$device" ] || { udevadm trigger --action=change "$device" && udevadm settle --timeout=10; } || true
}
each format_device "$formatting"
