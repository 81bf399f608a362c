#!/bin/sh
# Makes the calls in $calls, each a line of METHOD PATH MEDIA [BODY], over one connection. kubectl would take a process for each.

# send SERVER CURL_SETTINGS
send() {
  printf '%s\n' "$calls" | awk -v work="$work" -v server="$1" -v access="$2" -v seconds="$seconds" '{
    if (NR > 1) print "next"
    printf "url = \"%s%s\"\nrequest = %s\n%s\n", server, $2, $1, access
    print "globoff\nnoproxy = \"*\"\nmax-time = " seconds "\nuser-agent = kbs\nwrite-out = \"\\n@@%{http_code}\\n\""
    printf "header = \"%s: %s\"\n", ($1 == "GET" ? "Accept" : "Content-Type"), $3
    if (NF > 3) {
      body = work "/" NR
      print substr($0, length($1 $2 $3) + 4) >body
      close(body)
      printf "data-binary = @%s\n", body
    }
  }' >"$work/calls"
  curl -q -sS --fail-early -K "$work/calls"
}

send_with_keys() {
  for name in certificate-authority client-certificate client-key; do
    encoded=${login#*" $name-data: "}
    printf %s "${encoded%%"$NL"*}" | base64 -d >"$work/$name" || die "cannot copy the $name of admin.conf to $RUN"
  done
  send "https://$(own_api)" "cacert = $work/certificate-authority\\ncert = $work/client-certificate\\nkey = $work/client-key"
}

# Only kubectl can log in with a token or a plugin. The socket's folder is root's alone.
send_through_kubectl() (
  no_proxy='*' NO_PROXY='*' "$(tool kubectl)" --kubeconfig /etc/kubernetes/admin.conf --server "https://$(own_api)" \
    proxy --unix-socket "$work/socket" --disable-filter >/dev/null 2>"$work/said" &
  proxy=$!
  trap '[ ! -d "/proc/$proxy" ] || kill "$proxy"' EXIT
  trap 'exit 1' TERM
  until [ -S "$work/socket" ]; do
    [ -d "/proc/$proxy" ] || die "$(cat "$work/said")"
    sleep 0.05
  done
  send http://localhost "unix-socket = $work/socket"
)

make_work
# kubeadm writes one login, with its keys in the file. Only kubectl can pick from any other kind.
login=$(cat /etc/kubernetes/admin.conf)
case $login in *name:*name:*name:*name:* | *client-key:* | *certificate-authority:*) login=$(kube config view --flatten --minify) ;; esac
case $login in
  *' certificate-authority-data: '*' client-certificate-data: '*' client-key-data: '*) send_with_keys ;;
  *) send_through_kubectl ;;
esac
