#!/bin/sh
# Drops what a migration has kept on this host.
rm -rf "$STATE/etcd-move"
record_drop migrate-network
record_drop migrate
