"""Print the OCI runtime spec of one lab host: host-spec.py NAME DIRECTORY CGROUP."""

import json
import sys
from pathlib import Path

# In the kernel's bit order.
CAPABILITIES = """CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP
LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE
SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME
SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG
WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE""".split()
WITHHELD = {"SYS_TIME", "SYS_MODULE", "SYS_RAWIO"}

# Only net.* belongs to a host; the other settings are the machine's, so they are read-only.
# Plain files stand in for those that the kubelet insists on, and hide the machine's swap.
# The machine's product UUID and boot id are hidden too, or all hosts would look like one that never reboots.
BOOT = """set -e
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
shadow() { [ -e "/proc/$1" ] || return 0; echo "$2" >"/run/${1##*/}"; mount --bind "/run/${1##*/}" "/proc/$1"; }
shadow sys/vm/overcommit_memory 1; shadow sys/kernel/panic 10; shadow sys/kernel/panic_on_oops 1
shadow swaps "Filename Type Size Used Priority"; shadow sysrq-trigger ""
shadow sys/kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"
[ ! -d /sys/devices/virtual/dmi ] || mount -t tmpfs tmpfs /sys/devices/virtual/dmi
ln -s /dev/null /dev/kmsg
mount --make-rshared /
exec /sbin/init $LEGACY_CGROUPS"""
LEGACY_CGROUPS = "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1 systemd.unified_cgroup_hierarchy=0"


def held_capabilities() -> list[str]:
    status = Path("/proc/self/status").read_text()
    bounding = int(status.split("CapBnd:")[1].split()[0], 16)
    held = (name for bit, name in enumerate(CAPABILITIES) if bounding >> bit & 1)
    return [f"CAP_{name}" for name in held if name not in WITHHELD]


def mount(destination: str, kind: str, source: str, *options: str) -> dict[str, object]:
    return {"destination": destination, "type": kind, "source": source, "options": options}


def main(name: str, directory: str, cgroup: str) -> None:
    unified = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    namespaces = [{"type": kind} for kind in ("pid", "mount", "uts", "ipc", "cgroup")]
    spec = {
        "ociVersion": "1.0.2",
        "hostname": name,
        "root": {"path": f"{directory}/root"},
        "process": {
            "user": {"uid": 0, "gid": 0},
            "cwd": "/",
            "args": ["/bin/sh", "-c", BOOT],
            "env": [
                "container=oci",
                "PATH=/usr/sbin:/usr/bin",
                f"LEGACY_CGROUPS={'' if unified else LEGACY_CGROUPS}",
            ],
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), held_capabilities()),
        },
        "mounts": [
            mount("/proc", "proc", "proc"),
            mount("/dev", "tmpfs", "tmpfs", "mode=755"),
            mount("/dev/pts", "devpts", "devpts", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
            mount("/dev/shm", "tmpfs", "shm"),
            mount("/sys", "sysfs", "sysfs", "ro"),
            mount("/sys/fs/cgroup", "cgroup", "cgroup", "rw"),
            mount("/run", "tmpfs", "tmpfs", "mode=755"),
            # containerd's overlays cannot sit on the host's own overlay.
            mount("/var/lib/containerd", "bind", f"{directory}/containerd", "rbind"),
            mount("/var/lib/kubelet", "bind", f"{directory}/kubelet", "rbind"),
        ],
        "linux": {
            "cgroupsPath": cgroup,
            # Privileged pods need the rule that allows all; the machine's disks stay out of reach.
            "resources": {"devices": [{"allow": True, "access": "rwm"}, {"allow": False, "type": "b", "access": "rw"}]},
            "namespaces": [*namespaces, {"type": "network", "path": f"/run/netns/kbs-{name}"}],
        },
    }
    json.dump(spec, sys.stdout, indent=1)


main(*sys.argv[1:])
