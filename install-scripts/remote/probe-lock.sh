#!/bin/sh
# Adds to the probe whether a run holds this master's part of the cluster lock.
set +e
section lock
[ ! -e "$RUN/cluster.lock" ] || { flock -sn 9; } 9<"$RUN/cluster.lock" || echo held
