#!/bin/sh
# Proves that this master's API server has a certificate from the next authority, and with $refuses_old that it and
# etcd turn the old ones' clients away.
NEXT=$PKI/kbs-next
serves() { kube --certificate-authority "$NEXT/ca.crt" get --request-timeout=5s --raw /readyz >/dev/null 2>&1; }
within "$patience" serves || die "the API server does not show a certificate from the new authority"

# status CLIENT URL: 000 where the handshake fails.
status() { local_curl -k -m 5 -o /dev/null -w '%{http_code}' --cert "$NEXT/old/$1.crt" --key "$NEXT/old/$1.key" "$2" 2>/dev/null || echo; }
if [ -n "$refuses_old" ]; then
  code=$(status apiserver-kubelet-client "https://$(own_api)/api")
  [ "$code" = 401 ] || die "the API server answers a certificate of the old authority with $code, and not with 401"
fi
if [ -n "$refuses_old" ] && [ -f "$NEXT/etcd/ca.crt" ]; then
  code=$(status etcd/healthcheck-client "$(own_etcd)/health")
  [ "$code" = 000 ] || die "etcd still accepts a certificate of the old authority"
fi
