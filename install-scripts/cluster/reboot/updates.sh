#!/bin/sh
# Prints how many updates the host lacks apart from $kept, if $patch asks for that, and whether it needs a reboot.
: >"$work/pending"
# shellcheck disable=SC2086
if [ -n "$patch" ] && ! (pending_updates $kept) >"$work/pending" 2>"$work/log"; then
  die "$(tail -n 12 "$work/log")${NL}cannot look for updates. Fix the package sources of the host"
fi
wc -l <"$work/pending"
if needs_reboot; then echo reboot; fi
