#!/bin/sh
# Adds to the probe the backups in kbs's own folder, the data that was set aside, and the keys that a backup would lack.
set +e
section backups
for path in "$own_folder"/*.backup "$own_folder"/*.backup.age; do [ -f "$path" ] && value backup "${path##*/}"; done
for path in "$own_folder"/.kbs-partial-*; do [ -f "$path" ] && value partial "${path##*/}"; done
for path in /var/lib/etcd-aside-????????-??????; do [ -d "$path/member" ] && value aside "$path"; done
report_key() { [ -f "$1" ] || value lacks "$1"; }
[ -f "$MANIFESTS/etcd.yaml" ] && each report_key "$needed_keys"
