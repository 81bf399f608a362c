#!/bin/sh
# Joins the etcd at $first as a learner, which has no vote until it has all the data.
peer_url=$(staged_flag initial-advertise-peer-urls)
ask() { said=$(etcd_curl -m 10 -d "$2" "https://$first/v3/cluster/member/$1" 2>&1); }
# Sets $own to this member's entry.
is_listed() { ask list '{}' && own=$(printf %s "$said" | tr '{' '\n' | grep -F "\"$peer_url\""); }
is_added() { is_listed || { ask add "{\"peerURLs\":[\"$peer_url\"],\"isLearner\":true}" && sleep 1 && is_listed; }; }
votes() {
  is_listed || return
  case $own in *'"isLearner":true'*) ;; *) return 0 ;; esac
  ask promote "{\"ID\":\"$(printf %s "$own" | sed 's/.*"ID":"\([0-9]*\)".*/\1/')\"}" || return
  sleep 1
  return 1
}
within "$patience" is_added || die "etcd does not take the new member: $said"
data=$(staged_flag data-dir)
mkdir -p "$data"
chmod 700 "$data"
start_etcd
within "$patience" votes || die "the new member does not catch up: $said$NL$(pod_log etcd)"
record_add migrate etcd-joined
