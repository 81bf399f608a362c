#!/bin/sh
# Gives etcd's member $id the peer URL $url.
answer=$(etcd_curl -m 10 -d "{\"ID\":\"$id\",\"peerURLs\":[\"$url\"]}" "$(own_etcd)/v3/cluster/member/update" 2>&1) ||
  die "etcd does not answer: $answer"
case $answer in *'"header"'*) ;; *) die "etcd refuses the address $url: $answer" ;; esac
