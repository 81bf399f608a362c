#!/bin/sh
# Restored data has the turns with the masters that held them at its time.
kube -n kube-system delete lease kbs-backup kbs-renew --ignore-not-found
record_drop pending restore
