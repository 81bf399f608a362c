#!/bin/sh
# Installs the distribution's updates, apart from $kept.
# shellcheck disable=SC2086
install_updates $kept || die "cannot install the updates. Fix that, and run the command again"
