#!/bin/sh
# Makes the calls in $calls, each a line of METHOD PATH MEDIA [BODY], over one connection. kubectl would take a process for each.
make_work
# kubeadm writes one login, with its keys in the file. Only kubectl can pick from any other kind.
login=$(cat /etc/kubernetes/admin.conf)
case $login in *name:*name:*name:*name:* | *client-key:* | *certificate-authority:*) login=$(kube config view --flatten --minify) ;; esac
for name in certificate-authority client-certificate client-key; do
  encoded=${login#*" $name-data: "}
  [ "$encoded" != "$login" ] || die "/etc/kubernetes/admin.conf holds no $name"
  printf %s "${encoded%%"$NL"*}" | base64 -d >"$work/$name" || die "cannot copy the $name of admin.conf to $RUN"
done
server=$(own_api)
printf '%s\n' "$calls" | awk -v work="$work" -v server="$server" -v seconds="$seconds" '{
  if (NR > 1) print "next"
  printf "url = \"https://%s%s\"\nrequest = %s\n", server, $2, $1
  printf "cacert = %s/certificate-authority\ncert = %s/client-certificate\nkey = %s/client-key\n", work, work, work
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
