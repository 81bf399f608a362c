#!/bin/sh
# Stores the backup, and only then deletes older ones.
pack "$owner"

if [ -n "$folder" ]; then
  printf %s "$nodename" | write_note backup-by
  everywhere=$(printf '%s\n' "$everywhere" "$name" | own | tail -n $((keep ? keep : 1)))
  printf %s "$everywhere" | write_note backup-names
fi
printf %s "$began" | write_note backup-last
printf '' | write_note backup-error
prune "$name"
