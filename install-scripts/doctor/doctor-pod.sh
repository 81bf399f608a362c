#!/bin/sh
# Runs in a probe pod, without lib.sh. With no $PEER it serves. Otherwise it tries the network, and
# leaves the result in its own status, which can be read even when the kubelet's port is blocked.
if [ -z "${PEER:-}" ]; then
  echo kbs >/www/index.html
  exec busybox httpd -f -p 8080 -h /www
fi

fetch() { [ "$(busybox timeout 2 busybox wget -Y off -qO- "http://$1/")" = kbs ]; }
# One call may fail by chance, as when the server has yet to listen.
is_closed() { ! fetch "$1" && busybox sleep 1 && ! fetch "$1"; }
resolve() { case $(busybox timeout 3 busybox nslookup "$1") in *Name:*) ;; *) return 1 ;; esac }

# A new Service takes a moment to reach every node.
deadline=$(($(busybox date +%s) + PATIENCE))
attempt() {
  until "$2" "$3" 2>/dev/null; do
    if [ "$(busybox date +%s)" -ge "$deadline" ]; then echo "$1 failed" && return; fi
    busybox usleep 200000 2>/dev/null || busybox sleep 1
  done
  echo "$1 ok"
}
{
  attempt peer fetch "$PEER" &
  attempt service fetch "$SERVICE" &
  attempt dns resolve "$NAME" &
  if [ -n "${CLOSED:-}" ]; then attempt closed is_closed "$CLOSED" & fi
  wait
} >>/dev/termination-log
