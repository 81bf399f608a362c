#!/bin/sh
# The runtime takes the first configuration by name, so a copy of the old one keeps a new one from being used yet.
# With $is_foreign, kbs does not know the old network's files, and notes them for the node's turn.
first=
for config in /etc/cni/net.d/*; do
  case $config in
    */00-kbs-former.*) exit ;;
    *.conf | *.conflist | *.json) ;;
    *) continue ;;
  esac
  first=${first:-$config}
  [ -z "$is_foreign" ] || record_add migrate "config $config"
done
[ -z "$first" ] || put 600 "/etc/cni/net.d/00-kbs-former.${first##*.}" <"$first"
