#!/bin/sh
# kbs's rules are in two policies, and the pods in a zone. Rules change live and on disk, since a reload of firewalld 1 flushes iptables.
POLICIES=/etc/firewalld/policies
POD_ZONE=/etc/firewalld/zones/kbs.xml

firewalld_is_on() { systemctl -q is-active firewalld; }

# firewalld_rules [--permanent]: lines of `POLICY RULE`, and `POLICY` for each that exists.
firewalld_rules() {
  firewalld_said=$(firewall-cmd "$@" --list-all-policies) || die "kbs needs firewalld 0.9 or later. Or write \`firewall: off\`"
  printf '%s\n' "$firewalld_said" | sed 's/ NOT / not /' |
    awk '/^[a-zA-Z]/ { policy = $1 } policy !~ /^kbs-/ { next } /^kbs-/ { print policy } $1 == "rule" { $1 = $1; print policy, $0 }'
}

# settings_of zone|policy LISTING: what others' zones or policies allow now, as lines of `--zone=NAME KIND=VALUE`.
settings_of() {
  firewalld_said=$(firewall-cmd "$2") || return
  printf '%s\n' "$firewalld_said" | awk -v kind="$1" '/^[a-zA-Z]/ { owner = "--" kind "=" $1 } owner ~ /=kbs(-host|-pods)?$/ { next }
    $1 ~ /^(interface|source|service|port|protocol|source-port|icmp-block|ingress-zone|egress-zone)s:$/ {
      for (at = 2; at <= NF; at++) print owner, substr($1, 1, length($1) - 2) "=" $at
    }
    /^\tport=/ { print owner, "forward-port=" $1 }
    $0 ~ /^  (masquerade|forward|icmp-block-inversion): yes/ { print owner, substr($1, 1, length($1) - 1) }
    $1 == "rule" { sub(/^[ \t]*/, ""); print owner, "rich-rule=" $0 }'
}
zone_settings() { settings_of zone --list-all-zones && settings_of policy --list-all-policies; }

# Lines of `KIND ARGUMENTS`, quoted as for a shell. Chains come before the rules that name them.
direct_settings() {
  for direct_kind in chain rule passthrough; do
    firewalld_said=$(firewall-cmd --direct --get-all-${direct_kind}s) || return
    printf '%s\n' "$firewalld_said" | sed -n "s/^./$direct_kind &/p" || return
  done
}

# Lines of `SET ENTRY`.
ipset_entries() {
  ipsets=$(firewall-cmd --get-ipsets) || return
  for ipset in $ipsets; do
    # firewalld does not keep the entries of a set with timeouts, and may refuse to list them.
    firewall-cmd "--ipset=$ipset" --get-entries 2>/dev/null | awk -v set="$ipset" 'NF { print set, $0 }' || return
  done
}

zone_targets() { firewall-cmd "$@" --list-all-zones | awk '/^[a-zA-Z]/ { zone = $1 } $1 == "target:" { print zone, $2 }'; }

# Only a reload makes or ends a policy or a zone. It drops what was not saved, which may be what lets SSH in, so that is put back.
firewalld_reload() {
  # Of a zone that is in both. A target cannot be put back.
  retargeted=$({ zone_targets && zone_targets --permanent; } | sort -u | cut -d ' ' -f 1 | uniq -d)
  [ -z "$retargeted" ] ||
    die "kbs must reload firewalld, which would change the target of the zone $retargeted. Run \`firewall-cmd --reload\` yourself first"
  firewalld_before=$(zone_settings) || die "firewalld does not list its zones"
  direct_before=$(direct_settings) || die "firewalld does not list its direct rules"
  entries_before=$(ipset_entries) || die "firewalld does not list its ipsets"
  firewall-cmd -q --reload || die "firewalld does not reload. See \`firewall-cmd --check-config\`"
  firewalld_after=$(zone_settings) || die "firewalld does not list its zones"
  verb=remove && each zone_change "$(lines_beyond "$firewalld_after" "$firewalld_before" | sed '/ interface=/d')"
  verb=add && each zone_change "$(lines_beyond "$firewalld_before" "$firewalld_after")"
  # Each call takes half a second, and most hosts have neither of these.
  if [ -n "$entries_before" ] || [ -n "$(ls -A "${POLICIES%/*}/ipsets" 2>/dev/null)" ]; then
    firewalld_after=$(ipset_entries) || die "firewalld does not list its ipsets"
    change_entries remove "$(lines_beyond "$firewalld_after" "$entries_before")"
    change_entries add "$(lines_beyond "$entries_before" "$firewalld_after")"
  fi
  if [ -n "$direct_before" ] || [ -f "${POLICIES%/*}/direct.xml" ]; then
    firewalld_after=$(direct_settings) || die "firewalld does not list its direct rules"
    verb=remove && each direct_change "$(lines_beyond "$firewalld_after" "$direct_before" | tac)"
    verb=add && each direct_change "$(lines_beyond "$direct_before" "$firewalld_after")"
  fi
}
note_lost() { note "firewalld lost a setting that was not saved: $1"; }
zone_change() {
  case ${1#* } in interface=*) zone_option=--change-${1#* } ;; *) zone_option=--$verb-${1#* } ;; esac
  firewall-cmd -q "${1%% *}" "$zone_option" || note_lost "$1"
}
# xargs undoes the quotes, and runs nothing that is in them.
direct_change() { printf '%s\n' "${1#* }" | xargs firewall-cmd -q --direct "--$verb-${1%% *}" || note_lost "direct $1"; }
# change_entries VERB LINES: one call for each set, which may hold thousands.
change_entries() {
  for ipset in $(printf '%s\n' "$2" | cut -d ' ' -f 1 | uniq); do
    printf '%s\n' "$2" | awk -v set="$ipset" '$1 == set { print $2 }' |
      firewall-cmd -q "--ipset=$ipset" "--$1-entries-from-file=/dev/stdin" || note_lost "the entries of the ipset $ipset"
  done
}

# new_policy NAME EGRESS: a priority below 0 comes before the zones.
new_policy() {
  printf '<?xml version="1.0" encoding="utf-8"?>\n<policy priority="-100" target="CONTINUE">%s</policy>\n' \
    "<ingress-zone name=\"ANY\"/><egress-zone name=\"$2\"/>" | put 644 "$POLICIES/$1.xml" || die "cannot write $POLICIES/$1.xml"
}

is_in_a_saved_zone() { grep -qsF "<source address=\"$1\"" "${POD_ZONE%/*}"/*.xml; }

# Prints the pod ranges that are in no zone, now or after a reload.
zoneless_ranges() {
  firewalld_said=$(firewall-cmd --get-active-zones) || return
  for range in $(wanted_rules 'kbs source ' | cut -d ' ' -f 3); do
    case $firewalld_said in *" $range"*) is_in_a_saved_zone "$range" || echo "$range" ;; *) echo "$range" ;; esac
  done
}

# A range may be in one zone only, and the host's own choice stands.
new_zone() {
  rm -f $POD_ZONE
  zone_sources=
  for range in $(wanted_rules 'kbs source ' | cut -d ' ' -f 3); do
    is_in_a_saved_zone "$range" || zone_sources="$zone_sources<source address=\"$range\"/>"
  done
  printf '<?xml version="1.0" encoding="utf-8"?>\n<zone target="ACCEPT">%s</zone>\n' "$zone_sources" | put 644 $POD_ZONE ||
    die "cannot write $POD_ZONE"
}

# change_rules VERB LINES [--permanent]: one call for each policy, since each takes half a second.
change_rules() {
  rules_verb=$1 rules_lines=$2 rules_where=${3:-}
  for policy in kbs-host kbs-pods; do
    IFS=$NL && set -f
    # shellcheck disable=SC2046
    set -- $(printf '%s\n' "$rules_lines" | sed -n "s/^$policy /--$rules_verb-rich-rule=/p")
    unset IFS && set +f
    [ $# = 0 ] || firewall-cmd -q ${rules_where:+"$rules_where"} "--policy=$policy" "$@" || die "firewalld refused to $rules_verb the rules of $policy"
  done
}

# firewalld_keep LINES: makes them kbs's only rules.
firewalld_keep() {
  live=$(firewalld_rules)
  absent=$(lines_beyond "kbs-host${NL}kbs-pods" "$live" && zoneless_ranges) || die "firewalld does not list its zones"
  if [ ! -f $POLICIES/kbs-host.xml ] || [ ! -f $POLICIES/kbs-pods.xml ] || [ -n "$absent" ]; then
    [ -f $POLICIES/kbs-host.xml ] || new_policy kbs-host HOST
    [ -f $POLICIES/kbs-pods.xml ] || new_policy kbs-pods ANY
    new_zone
    firewalld_reload
    live=$(firewalld_rules)
  fi
  saved=$(firewalld_rules --permanent)
  change_rules add "$(lines_beyond "$1" "$saved")" --permanent
  change_rules add "$(lines_beyond "$1" "$live")"
  change_rules remove "$(lines_beyond "$saved" "$1")" --permanent
  change_rules remove "$(lines_beyond "$live" "$1")"
}

firewalld_close() {
  rm -f $POLICIES/kbs-host.xml $POLICIES/kbs-host.xml.old $POLICIES/kbs-pods.xml $POLICIES/kbs-pods.xml.old $POD_ZONE $POD_ZONE.old
  if firewalld_is_on && [ -n "$(firewalld_rules)" ]; then firewalld_reload; fi
}

firewalld_differences() {
  zoneless_ranges
  for where in '' --permanent; do
    has_now=$(firewalld_rules ${where:+"$where"} | sed -n '/ rule /p')
    lines_beyond "$1" "$has_now"
    lines_beyond "$has_now" "$1"
  done
}
