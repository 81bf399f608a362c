#!/bin/sh
# Stops locksmithd while kbs's drop-in $holder is there, and otherwise leaves it to start at the next boot.
systemctl daemon-reload
[ ! -f "$holder" ] || systemctl stop locksmithd
