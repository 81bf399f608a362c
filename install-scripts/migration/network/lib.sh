#!/bin/sh
# Comes after leftovers.sh, and before the scripts that take an old pod network off a host. It only defines things.

# drop_rules PATTERN: deletes the rules and chains that match, and leaves the others as kube-proxy writes them.
drop_rules() {
  for tool in iptables ip6tables; do
    if ! has $tool-save || ! rules=$($tool-save 2>/dev/null); then continue; fi
    printf '%s\n' "$rules" | awk -v words="$1" '
      /^\*/ { print }
      /^COMMIT/ { printf "%s", chains; chains = ""; print }
      /^:/ && $0 ~ words { chains = chains "-X " substr($1, 2) "\n" }
      /^-A/ && $0 ~ words { print "-D" substr($0, 3) }
    ' | $tool-restore -w --noflush || note "some $tool rules of the old network stay until the next boot"
  done
}

clear_former_networks() {
  [ -z "$left_words" ] || drop_rules "$left_words"
  clear_leftovers
  rm -f /etc/cni/net.d/00-kbs-former.*
}
