#!/bin/sh
# Puts the certificates of $names in place, which were signed elsewhere.
FOLDER=$PKI/kbs-requests
for name in $names; do
  case $name in
    *.conf)
      # A key must stay off sed's command line.
      printf 's|client-%s-data: .*|client-%s-data: %s|\n' key key "$(base64 -w 0 "$FOLDER/$name.key")" \
        certificate certificate "$(base64 -w 0 "$FOLDER/$name.crt")" >"$work/edits"
      sed -f "$work/edits" "/etc/kubernetes/$name" >"$work/conf"
      put 600 "/etc/kubernetes/$name" <"$work/conf"
      ;;
    *)
      put 600 "$PKI/$name.key" <"$FOLDER/$name.key"
      put 644 "$PKI/$name.crt" <"$FOLDER/$name.crt"
      ;;
  esac
done
