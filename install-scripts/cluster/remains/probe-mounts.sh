#!/bin/sh
# Adds to the probe the mounts that other hosts may share.
set +e
section remains
findmnt -ln -o TARGET -t "$network_filesystems" | sed 's/^/shared /'
