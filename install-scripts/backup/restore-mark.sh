#!/bin/sh
# Notes the $command that finishes this restore. With none, drops the note, and with $frees lets the control plane run as it is.
[ -z "$frees" ] || free_manifests
if [ -n "$command" ]; then record_set restoring "$command"; else record_drop restoring; fi
