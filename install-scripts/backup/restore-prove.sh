#!/bin/sh
# An etcd that answers may still have other data open than what was restored.
within 10 etcd_has_open "$data/member/snap/db" ||
  die "etcd does not run on the restored data in $data. Check that its manifest mounts that folder, and run the command again"
