#!/bin/sh
# keepalived runs this: a master may hold the address only while its API server is ready.
case $(curl -q -gsk --noproxy '*' -m 3 -o /dev/null -w '%{http_code}' 'https://@API@/readyz') in
  200 | 401 | 403) exit 0 ;;
esac
exit 1
