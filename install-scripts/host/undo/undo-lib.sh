#!/bin/sh
# Comes before the scripts that undo a change of settings, from the copies in $kept. It only defines things.
# shellcheck disable=SC2034
UNDO_COPIES=$STATE/unsettled

put_back() {
  if [ ! -f "$kept$1" ]; then
    rm -f "$1"
  elif ! cmp -s "$kept$1" "$1"; then
    # With its old time, so that it does not look newer than its readers.
    { cp -p "$kept$1" "${1%/*}/.kbs-back" && mv -f "${1%/*}/.kbs-back" "$1"; } || die "cannot put $1 back"
  fi
}
claim_again() {
  if grep -qsxF "file files $1" "$kept$RECORD"; then record_add file "files $1"; fi
  [ ! -f "$kept$STATE/originals$1" ] || put_back "$STATE/originals$1"
}
roll_back() {
  each put_back "$replacing"
  each claim_again "${removing:-}"
}
settle() {
  record_drop unsettled
  rm -rf "$UNDO_COPIES"
}
