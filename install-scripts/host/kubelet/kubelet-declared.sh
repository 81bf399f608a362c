#!/bin/sh
# The kubelet has the host's own fields already. From now on they are the inventory's.
install_own_patch
record_set kubelet-declared "$declared"
