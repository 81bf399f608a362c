#!/bin/sh
# Keeps backups in a bucket. The curl of RHEL 9 and Ubuntu 22.04 signs an upload wrongly, and openssl would take the key on
# its command line, so requests are signed here, by the shell's own printf.
digest() { sha256sum | cut -c 1-64; }
in_hex() { printf %s "$1" | od -An -v -tx1 | tr -d ' \n'; }

# bytes HEX COUNT MASK: prints COUNT bytes, filled up with zeros, each XOR MASK.
bytes() (
  rest=$1 count=$2
  while [ "$count" -gt 0 ]; do
    later=${rest#??}
    byte=0x0${rest%"$later"}
    byte=$((byte ^ $3)) rest=$later count=$((count - 1))
    printf %b "\\0$((byte / 64))$((byte / 8 % 8))$((byte % 8))"
  done
)

# hmac HEX_KEY TEXT
hmac() (
  secret=$1
  [ ${#secret} -le 128 ] || secret=$(bytes "$1" $((${#1} / 2)) 0 | digest)
  inner=$({ bytes "$secret" 64 54; printf %s "$2"; } | digest)
  { bytes "$secret" 64 92; bytes "$inner" 32 0; } | digest
)

escaped() {
  for code in $(printf %s "$1" | od -An -v -tu1); do
    case $code in
      4[5689] | 5[0-7] | 6[5-9] | [78]? | 9[05789] | 1[01]? | 12[0-26]) bytes "$(printf %02x "$code")" 1 0 ;;
      *) printf %%%02X "$code" ;;
    esac
  done
}

# content_md5 FILE: a bucket with Object Lock takes no upload without it.
content_md5() { bytes "$(md5sum <"$1" | cut -c 1-32)" 16 0 | base64; }

# s3 METHOD KEY QUERY [FILE]: leaves the answer in $work/answer. QUERY is sorted and escaped.
s3() {
  uri=$s3_bucket${2:+/}$(escaped "$2" | sed 's|%2F|/|g')
  hash=$(digest <"${4:-/dev/null}")
  moment=$(date -u +%Y%m%dT%H%M%SZ)
  scope=${moment%T*}/$s3_region/s3/aws4_request signed='host;x-amz-content-sha256;x-amz-date'
  headers="host:$s3_host${NL}x-amz-content-sha256:$hash${NL}x-amz-date:$moment$NL"
  [ -z "${4:-}" ] || signed="content-md5;$signed" headers="content-md5:$(content_md5 "$4")$NL$headers"
  [ -z "$session_token" ] || signed="$signed;x-amz-security-token" headers="${headers}x-amz-security-token:$session_token$NL"
  key=$(in_hex "AWS4$secret_key")
  for piece in "${moment%T*}" "$s3_region" s3 aws4_request; do key=$(hmac "$key" "$piece"); done
  request=$(printf %s "$1$NL$uri$NL$3$NL$headers$NL$signed$NL$hash" | digest)
  signature=$(hmac "$key" "AWS4-HMAC-SHA256$NL$moment$NL$scope$NL$request")
  printf '%sAuthorization: AWS4-HMAC-SHA256 Credential=%s, SignedHeaders=%s, Signature=%s\n' \
    "$headers" "$access_key/$scope" "$signed" "$signature" >"$work/headers"
  printf %s "$s3_ca" >"$work/s3-ca.crt"
  : >"$work/answer"
  code=$(use_proxy && curl -q -gsS --connect-timeout 15 --speed-limit 1000 --speed-time 60 -X "$1" -H "@$work/headers" \
    ${4:+-T "$4"} ${s3_ca:+--cacert "$work/s3-ca.crt"} -o "$work/answer" -w '%{http_code}' \
    "$s3_scheme://$s3_host$uri${3:+?$3}" 2>"$work/curl") || die "the $1 to $s3_host did not finish: $(head -n 1 "$work/curl")"
  case $code in 2??) return ;; esac
  reason="$(field Code). $(field Message | sed 's/\.$//')."
  # It is tried again after each backup, and goes once its lock has run out.
  if [ "$1" = DELETE ] && printf %s "$reason" | grep -qiE 'object ?lock|retention ?(policy|period)|worm protected'; then
    note "$2 is locked, so it stays for now"
    return
  fi
  case $code,$(field Code),${session_token:+temporary} in
    *,*Token*,temporary | 40[13],*,temporary) advice=" The login may have expired. Run \`kbs up\` with new keys and session_token in backup.s3" ;;
    40[13],*) advice=' Check backup.s3.access_key and secret_key, and their rights' ;;
    *) advice= ;;
  esac
  die "$s3_host answers $code to a $1 in ${s3_bucket##*/}: $reason$advice"
}

# field NAME: each such element's text in the answer.
field() { tr '<' '\n' <"$work/answer" | sed -n "s/^$1>//p"; }

stored() {
  next=
  while :; do
    query="delimiter=%2F&list-type=2&prefix=$(escaped "$s3_prefix")"
    [ -z "$next" ] || query="continuation-token=$(escaped "$next")&$query"
    s3 GET '' "$query"
    grep -q '<ListBucketResult' "$work/answer" || die "$s3_host does not answer as an S3 server. Check backup.s3.endpoint"
    field Key | sed 's|.*/||'
    next=$(field NextContinuationToken)
    [ -n "$next" ] || return 0
  done
}
spool_path() { echo "$STATE/cache/backup.age"; }
store() { s3 PUT "$s3_prefix$1" '' "$spool"; }
delete() { s3 DELETE "$s3_prefix$1" ''; }
