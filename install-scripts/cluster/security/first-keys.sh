#!/bin/sh
# Comes before init.sh, and only defines things. The data that a first API server meets decides whether it has keys.
KEYS=$PKI/kbs-encryption.yaml
# The reset after an `init` that was cut off empties $PKI, but not an external etcd.
SPARE_KEYS=$STATE/first-keys.yaml

# Prints a line of curl's configuration, for a file that the inventory brings or the host has.
login_line() {
  if [ -f "$work/login$2" ]; then printf '%s = "%s"\n' "$1" "$work/login$2"; elif [ -n "$2" ]; then printf '%s = "%s"\n' "$1" "$2"; fi
}

# Sets $stored to `plain` or `encrypted` where an external etcd shows Secrets.
stored=
ask_etcd() {
  [ -z "$stored" ] || return 0
  said=$(local_curl -K "$work/curl" -m 5 -d "$etcd_question" "${1%/}/v3/kv/range" 2>/dev/null) || return 0
  # The start of `k8s:enc:`, in base64.
  case $said in *'"azhzOmVu'*) stored=encrypted ;; *'"value"'*) stored=plain ;; esac
}

# refuse_unreadable_secrets FILES: those that the inventory brings.
refuse_unreadable_secrets() {
  [ -n "$etcd_urls" ] || return 0
  unpack_files "$1" "$work/login"
  {
    login_line cacert "$etcd_ca"
    login_line cert "$etcd_cert"
    login_line key "$etcd_key"
  } >"$work/curl"
  each ask_etcd "$etcd_urls"
  if [ "$stored" = encrypted ] && [ ! -f "$KEYS" ] && [ ! -f "$SPARE_KEYS" ]; then
    refuse "the external etcd holds an earlier cluster's Secrets, and this master lacks their key. To keep them, copy the key to $KEYS on this master; \`kbs down\` saved it beside the inventory. To start empty, run \`etcdctl del --prefix $etcd_prefix/\`"
  fi
}

# Makes the key if one is due. Where that is not as planned, it takes the other configuration.
settle_keys() {
  [ -z "$own_keys" ] || return 0
  keyed=$planned_keys
  case $stored in encrypted) keyed=yes ;; plain) keyed=$asked_keys ;; esac
  if [ -n "$restoring" ]; then
    if [ -f "$KEYS" ]; then keyed=yes; else keyed=; fi
  fi
  # shellcheck disable=SC2034
  [ "$keyed" = "$planned_keys" ] || config=$other_config settings=$other_settings applied=$other_applied
  [ -n "$keyed" ] || return 0
  [ -f "$KEYS" ] || [ ! -f "$SPARE_KEYS" ] || put 600 "$KEYS" <"$SPARE_KEYS"
  if [ ! -f "$KEYS" ]; then
    key=$(head -c 32 /dev/urandom | base64)
    printf %s "${first_keys%%@KEY@*}$key${first_keys#*@KEY@}" | put 600 "$KEYS"
  fi
  [ -z "$etcd_urls" ] || put 600 "$SPARE_KEYS" <"$KEYS"
}

forget_spare_keys() { rm -f "$SPARE_KEYS"; }
