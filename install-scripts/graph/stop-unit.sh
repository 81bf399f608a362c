#!/bin/sh
# Stops $unit for good, before its files go.
[ ! -f "/etc/systemd/system/$unit" ] || systemctl -q disable --now "$unit"
