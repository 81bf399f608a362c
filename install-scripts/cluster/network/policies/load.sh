#!/bin/sh
# Loads $modules. A node works without them, so a failure is left to the check that follows.
load() { said=$(modprobe -- "$1" 2>&1) || note "cannot load the kernel module $1: $said"; }
each load "$modules"
