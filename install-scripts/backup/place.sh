#!/bin/sh
# Prints `at FOLDER` for where this master's timer stores. FOLDER is empty for a bucket.
[ -f "$STATE/backup.sh" ] || exit 0
line=$(sed -n '/^folder=/{p;q;}' "$STATE/backup.sh")
folder=
eval "$line"
printf 'at %s\n' "$folder"
