#!/bin/sh
# With $schedule, ends the run unless a backup is due and this master gets the turn. Then sees that there is room for one.
# shellcheck disable=SC2034
began=$(date +%s)
noted() { ask get configmap kbs --ignore-not-found -o "jsonpath={.data.$1}"; }
stamp_of() { date -u -d "@$1" +%Y%m%dT%H%M%SZ; }
readiness() { ask get node "$1" --ignore-not-found -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}'; }
# Whether the last backup has gone from this master's folder, or with the master that took it.
is_lost() {
  [ -n "$folder" ] && [ -n "$by" ] || return 1
  for found in "$folder/$(stamp_of "$last")"-*; do [ ! -e "$found" ] || return 1; done
  [ "$by" != "$nodename" ] || return 0
  holder=$(readiness "$by") || return
  # Masters that are all unwell must not replace each other's backups until no good one is left.
  [ "$holder" != True ] && [ "$(readiness "$nodename")" = True ]
}
is_due() {
  notes=$(ask get configmap kbs -o 'jsonpath={.data.backup}{"\n"}{.data.backup-by} {.data.backup-last}') || exit
  # A master that was away when the schedule changed must not delete by the old `keep`.
  [ "${notes%"$NL"*}" = "$schedule" ] || return 1
  last=${notes##* } by=${notes#*"$NL"}
  by=${by% *}
  if [ $((${last:-0} / every)) = $((began / every)) ]; then
    is_lost
    return
  fi
  # Folders are each master's own, so the last to take a backup lets the others go first.
  [ -z "$folder" ] || [ "$by" != "$nodename" ] || [ $((began % every)) -gt $((tick + tick / 2)) ]
}

# own: passes on the names of this cluster's backups, oldest first.
own() {
  while read -r found; do
    case $found in ????????T??????Z-"$owner".backup | ????????T??????Z-"$owner".backup.age) echo "$found" ;; esac
  done | sort -u
}
# prune SPARED: deletes what is newer than $spared_until, and not among the $keep newest.
# $everywhere names those in all the masters' folders.
prune() {
  [ "$keep" != 0 ] || return 0
  stored >"$work/stored"
  printf '%s\n' "$everywhere" | cat - "$work/stored" | own | tail -n "$keep" >"$work/kept"
  bounded=$(stamp_of "$spared_until" | tr -d TZ)
  for old in $(own <"$work/stored"); do
    [ "$(echo "${old%%-*}" | tr -d TZ)" -gt "$bounded" ] || continue
    [ "$old" = "$1" ] || grep -qxF "$old" "$work/kept" || delete "$old"
  done
}
identify() {
  cluster_id=$(ask get namespace kube-system -o 'jsonpath={.metadata.uid}')
  owner=$cluster_name-${cluster_id%%-*} everywhere=
  [ -z "$folder" ] || everywhere=$(noted backup-names)
}

exec 7>>"$RUN/backup.lock"
flock 7
if [ -n "$schedule" ]; then
  is_a_master || exit 0
  if ! is_due || ! take_turn kbs-backup $((every < 3600 ? every : 3600)); then
    if [ -n "$folder" ] && [ "${notes%"$NL"*}" = "$schedule" ] && [ "$(cat "$RUN/pruned" 2>/dev/null)" != "$last" ]; then
      identify
      prune ''
      echo "$last" >"$RUN/pruned"
    fi
    exit
  fi
fi

# write_note KEY: from standard input. The ConfigMap may not exist yet.
write_note() {
  printf '{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"kbs"},"data":{"format":"1","%s":%s}}' "$1" "$(quoted)" |
    ask apply --server-side --force-conflicts --validate=false --field-manager="kbs-$1" -f - >/dev/null
}
spool=$(spool_path)
tidy() {
  status=$?
  exec 2>&6
  drop_partial
  cat "$work/errors" >&2
  if [ -n "$schedule" ]; then
    # `kbs status` quotes it. Where the API fails too, the journal has it.
    [ $status = 0 ] || printf '%s says: %s' "$nodename" "$(tail -n 1 "$work/errors" | tr -cd '[:print:]')" | write_note backup-error || true
    # A turn that is not ended runs out.
    end_turn kbs-backup || true
  fi
  rm -rf "$work"
}
exec 6>&2 2>"$work/errors"
trap tidy EXIT
# Another master may have finished between the first look and the turn.
if [ -n "$schedule" ] && ! is_due; then exit 0; fi
identify
can_back_up
need_room_for_one
