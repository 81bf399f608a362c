#!/bin/sh
# Runs the quoted $words for at most $limit seconds. After their output come $boundary, their errors, and their status.
eval "set -- $words"
unset KUBERC
exec 3>&1
said=$(
  status=0 && timeout -k 5 -- "$limit" "$@" 2>&1 >&3 3>&- </dev/null || status=$?
  printf '\n%s' $status
)
printf '%s%s' "$boundary" "$said"
