#!/bin/sh
# Prints a host's facts in sections, and writes nothing. It starts few processes, since a large
# fleet waits for it.
set +e
exec 2>/dev/null
section() { printf '\n@@%s\n' "$1"; }
value() { printf '%s %s\n' "$1" "$2"; }
first_line() { line='' && read -r line <"$2"; value "$1" "$line"; }
# What fails must not pass for what is not there.
unread=
failed() { unread=$unread$1$NL; }

# last_after PATTERN LINES: sets $flag to what follows PATTERN on the last line that has it, without quotes around it.
# Sets $found if there is such a line.
last_after() {
  flag='' found=''
  IFS=$NL && set -f
  for line in $2; do
    # shellcheck disable=SC2254,SC2295,SC2034
    case $line in $1*) flag=${line#$1} found=yes ;; esac
  done
  unset IFS && set +f
  flag=${flag#"${flag%%[! \"\']*}"} && flag=${flag%[\"\']}
}
wanted_flags='data-dir|listen-client-urls|secure-port|bind-address|([a-z-]*-)?(config|config-file|policy-file)'
settings=
for file in "$MANIFESTS"/*.yaml /etc/kubernetes/admin.conf; do
  [ -f "$file" ] || continue
  settings=$(grep -HE "^ *(- [\"']?--($wanted_flags)=|server: )|kube-apiserver.advertise-address.endpoint:" \
    "$MANIFESTS"/*.yaml /etc/kubernetes/admin.conf)
  break
done
# Of $wanted_flags alone.
find_flag() { last_after "$MANIFESTS/$1.yaml:*--$2=" "$settings"; }

section values
# shellcheck disable=SC1091
(. /etc/os-release && value os "${ID:-}" && value os-like "${ID_LIKE:-}" && value os-name "${PRETTY_NAME:-}" &&
  value os-version "${VERSION_ID:-}")
first_line hostname /proc/sys/kernel/hostname
first_line kernel /proc/sys/kernel/osrelease
kernel=$line
first_line machine-id /etc/machine-id
first_line boot-id /proc/sys/kernel/random/boot_id
first_line product-uuid /sys/class/dmi/id/product_uuid
first_line selinux /sys/fs/selinux/enforce
first_line memory /proc/meminfo
read -r arch </proc/sys/kernel/arch || arch=$(uname -m)
value arch "$arch"
[ "$arch" = aarch64 ] && value bits "$(getconf LONG_BIT)"
for file in /boot/firmware/cmdline.txt /boot/cmdline.txt; do [ -f $file ] && value cmdline-file $file; done
has cloud-init && [ ! -e /run/cloud-init/result.json ] && [ ! -e /run/cloud-init/disabled ] && value cloud-init yes
printf 'cpus ' && nproc || echo
printf 'glibc ' && getconf GNU_LIBC_VERSION || echo
stat -f -c 'disk %a %S' /var/lib
date '+time %s'
[ -d /run/systemd/system ] && value systemd yes
[ -w /usr/local/bin ] || value local-read-only yes
[ -w /usr/lib ] || value usr-read-only yes
{ read -r line && read -r line && value swap yes; } </proc/swaps
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  first_line cgroup2 /sys/fs/cgroup/cgroup.controllers
elif [ -d /sys/fs/cgroup/memory ]; then
  value cgroup1 memory
fi
ufw_is_on && value ufw yes
if selinux_is_on; then
  packages=$packages${NL}container-selinux
  for name in $(getsebool -a | sed -En 's/^((haproxy|keepalived)_[a-z_]*) --> off.*/\1/p'); do
    value boolean-off "$name"
  done
fi
# Without the kernel's own folder, a module that is built in cannot be told from one that is missing.
print_module() {
  module_is_loaded "$1" && return
  if ! would_run=$(modprobe -nv -- "$1"); then
    [ -d "/lib/modules/$kernel" ] && has modprobe && value module-missing "$1"
  elif [ "${would_run#*insmod}" != "$would_run" ]; then
    value module-unloaded "$1"
  fi
}
each print_module "$modules"
# The bridge itself follows its ports, and has 1500 while it has none.
for link in /sys/class/net/cni0/lower_*; do
  [ -e "$link/mtu" ] && first_line pod-mtu "$link/mtu"
done
# A timer holds the lock too, and leaves no script.
if [ -e "$RUN/steps.lock" ] && ! flock -n "$RUN/steps.lock" true; then
  for script in "$RUN"/*.sh; do script=${script##*/} && value busy "${script%%.*}"; done
fi
if [ -f /etc/kubernetes/kubelet.conf ]; then
  value kubelet-conf yes
  sed -n 's/^ *server: /kubelet-server /p; s/^ *client-certificate-data: /kubelet-embedded /p
    s|^ *client-certificate: /var/lib/kubelet/pki/kubelet-client-current.pem$|kubelet-stored yes|p' /etc/kubernetes/kubelet.conf
  echo
fi
for name in ca front-proxy-ca etcd/ca; do
  [ -f "$PKI/apiserver.crt" ] && [ -f "$PKI/$name.crt" ] && [ ! -f "$PKI/$name.key" ] && value no-key $name
done
[ -f /etc/kubernetes/admin.conf ] && last_after '/etc/kubernetes/admin.conf:*server:' "$settings" && value admin-server "$flag"
[ -f /etc/kubernetes/bootstrap-kubelet.conf ] && value bootstrapping yes
[ -s /opt/cni/bin/bridge ] && value cni-plugins /opt/cni/bin
find_flag etcd data-dir && data=${flag:-/var/lib/etcd}
[ -d "$data/member" ] && value etcd-data yes
for aside in /var/lib/etcd-aside-*/member; do [ -d "$aside" ] && value etcd-aside yes; done

# The last word shows where the file ends, which is not at a line's end if it was cut short.
section record
record=
# shellcheck disable=SC2153
[ -e "$RECORD" ] && record=$(tr '\0' '?' <"$RECORD"; echo end) && printf %s "$record"

section commands
print_command() { printf '%s ' "$1" && command -v "$1" || echo; }
each print_command "$commands"

# A binary's version is known from the record for as long as its size and time are the same.
section programs
unset -f kubeadm
note_binary() { case $1 in 'binary '*) binaries=$binaries$NL$1 ;; esac }
binaries='' && each note_binary "$record"
# locate PROGRAM: adds it to $located, and its path to $paths.
locate() {
  name=$1
  case ${kubeadm_path:+path-}${kubectl_path:+path-}$record in *path-*) name=$(tool "$1") ;; esac
  case $name in */*) path=$name ;; *)
    IFS=:
    for folder in $PATH; do path=$folder/$name && [ -f "$path" ] && [ -x "$path" ] && break; done
    unset IFS
    ;;
  esac
  [ -f "$path" ] && [ -x "$path" ] || return 0
  # Where sbin is a link to bin, the program has two paths, and the record knows one.
  twin=${path%/sbin/*}/bin/${path##*/}
  # shellcheck disable=SC3013
  [ "$twin" -ef "$path" ] && [ -L "${path%/*}" ] && path=$twin
  located="$located$1 $path$NL" paths=$paths$path$NL
}
print_program() {
  program=${1%% *} path=${1#* }
  stamp=${stamps%%" $path$NL"*}
  known="${NL}binary ${stamp##*"$NL"} $program "
  case $binaries in
    *"$known"*) said=${binaries#*"$known"} ;;
    *) case $program in
      kubeadm) said=$("$path" version -o short) ;;
      kubectl) said=$("$path" version --client) ;;
      *) said=$("$path" --version) ;;
    esac ;;
  esac
  owner=
  case $path in /usr/bin/* | /usr/sbin/*)
    owner=$(package_of "$path") || owner= ;;
  esac
  printf '%s %s\t%s\t%s\n' "$program" "$path" "$owner" "${said%%"$NL"*}"
}
located='' paths=''
for program in kubeadm kubelet kubectl containerd runc; do locate $program; done
# shellcheck disable=SC2086
[ -z "$paths" ] || stamps=$(IFS=$NL && set -f && exec stat -L -c '%s:%Y %n' $paths)$NL
each print_program "$located"

section packages
if [ -n "$packages" ]; then
  set -f
  # shellcheck disable=SC2086
  installed_among $packages
  set +f
fi

# systemd takes milliseconds over each unit, even one that has no file and does not run.
section units
present=
sort_unit() {
  case $1 in *@* | *.mount | *.swap) present="$present $1" && return ;; esac
  for folder in $unit_folders; do
    [ -e "$folder$1" ] || [ -L "$folder$1" ] && present="$present $1" && return
  done
  printf 'Id=%s\n\n' "$1"
}
unit_folders='/usr/lib/systemd/system/ /lib/systemd/system/ /run/systemd/units/invocation:'
for folder in /etc/systemd/system*/ /run/systemd/*/ /usr/local/lib/systemd/system/; do unit_folders="$folder $unit_folders"; done
each sort_unit "$units"
if [ -n "$present" ] && [ -d /run/systemd/system ]; then
  # shellcheck disable=SC2086
  said=$(set -f && exec systemctl show -p Id,ActiveState,UnitFileState,ExecStart -- $present)
  [ -n "$said" ] || failed "units (systemctl show fails)"
  printf '%s\n' "$said"
fi

# The shell's own `read` takes a byte at a time, and the kernel gives a number only to the first read.
section sysctls
# shellcheck disable=SC2086
(cd /proc/sys && set -f && exec grep -HZ '' -- $sysctls </dev/null)

section boot-sysctls
grep -sHZE '^[[:space:]]*-?[a-z].*=' /etc/sysctl.d/*.conf /run/sysctl.d/*.conf /usr/local/lib/sysctl.d/*.conf /usr/lib/sysctl.d/*.conf

section addresses
ip -o address show scope global || ! has ip || failed "addresses (ip address fails)"
# A node has a route to every other, so a fleet's routes grow with the square of its size. They are
# listed only beside a bridge that someone else routes; kbs's own table is compared here.
ROUTE_TABLE=/etc/kbs/pod-routes
routes=$(ip route show table all type unicast)
section routes
listed_routes=^default
if [ ! -f $ROUTE_TABLE ] && [ -d /etc/cni/net.d ] && grep -qs '"host-local"' /etc/cni/net.d/*; then listed_routes=.; fi
# With no default route, another has to lead to the Services.
case $NL$routes in *"${NL}default via "[0-9]*.*) ;; *) listed_routes=. ;; esac
note_ipv6_default() { case $1 in 'default via '*) via=${1#default via } && case ${via%% *} in *:*) ipv6_default=yes ;; esac ;; esac }
ipv6_default='' && each note_ipv6_default "$routes"
[ -n "$ipv6_default" ] || listed_routes="$listed_routes$NL^[0-9a-f]*:[^ ]* dev "
printf '%s\n' "$routes" | grep "$listed_routes"
section unrouted
[ -f $ROUTE_TABLE ] && printf '%s\n' "$routes" | sed -n '/ table /d; s/^\([^ ]*\) via \([^ ]*\).*/node \1 \2/p' | grep -vxFf - $ROUTE_TABLE
section ports
ss -Hltn
section client-certificate
[ -f /var/lib/kubelet/pki/kubelet-client-current.pem ] &&
  sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p; /^-----END .*PRIVATE KEY-----$/p' /var/lib/kubelet/pki/kubelet-client-current.pem

listed=$NL
add_path() { case $listed in *"$NL$1$NL"*) ;; *) [ -f "$1" ] && listed=$listed$1$NL ;; esac }
add_recorded() { case $1 in 'file binary '*) ;; "file $recorded"*) add_path "/${1#*/}" ;; esac }
over_listed() (
  section "$1" && shift
  IFS=$NL && set -f
  # shellcheck disable=SC2086
  [ "$listed" = "$NL" ] || exec "$@" $listed
)
for path in /etc/kbs/* "$STATE"/*.json "$STATE"/*.toml "$MANIFESTS"/*.yaml "$PKI"/*.crt "$PKI"/*etcd/*.crt \
  "$PKI"/kbs-requests/*.c?? "$PKI"/kbs-requests/etcd/*.c?? /var/lib/kubelet/pki/kubelet.crt \
  /etc/kubernetes/kbs-held/*.yaml /etc/cni/net.d/*.conf* /etc/containerd/certs.d/*/hosts.toml /etc/systemd/system/kbs-*.service; do
  [ "$path" = $ROUTE_TABLE ] || add_path "$path"
done
# The kubelet reads every file there whose name starts with no dot.
for path in "$MANIFESTS"/*; do
  case $path in *.yaml) ;; *) [ -f "$path" ] && grep -Iq . "$path" && add_path "$path" ;; esac
done
each add_path "$shown"
recorded='kubelet ' && each add_recorded "$record"
# A file may go between two looks, which is no failure.
over_listed texts grep -aHZ '' || [ $? -le 2 ] || failed "files (grep fails)"
each add_path "$hashed$NL$ROUTE_TABLE"
add_named() { case ${1%%=*} in *-config | *-file) add_path "${1#*=}" ;; esac }
[ -f "$MANIFESTS/kube-apiserver.yaml" ] && each add_named "$settings"
recorded='' && each add_recorded "$record"
try_file() { [ ! -f "$1" ] || sha256sum "$1" >/dev/null || failed "file $1"; }
over_listed hashes sha256sum || if [ $? = 1 ]; then each try_file "$listed"; else failed "files (sha256sum fails)"; fi
over_listed modes stat -L -c '%a %Y %n' || [ $? = 1 ] || failed "files (stat fails)"
section unread
printf %s "$unread"
