"""A worker with a kernel of its own, and SELinux on. It is emulated, so all that it does is slow."""

import pytest
from harness import ip, lab, pod, sh, start, succeeds, until
from scenarios import APT, await_health

pytestmark = [pytest.mark.long, pytest.mark.small]

SLOW = ("--timeout", "25m")
DISK = "/dev/disk/by-id/virtio-spare1"
TARGET = "iqn.2026-01.com.example:lab"
ISCSI_SERVER = f"""
{APT} tgt e2fsprogs
truncate -s 32M /srv/lun && mkfs.ext4 -q /srv/lun
systemctl start tgt
tgtadm --lld iscsi --mode target --op new --tid 1 --targetname {TARGET}
tgtadm --lld iscsi --mode logicalunit --op new --tid 1 --lun 1 --backing-store /srv/lun
tgtadm --lld iscsi --mode target --op bind --tid 1 --initiator-address ALL
"""
# Only a host with its own kernel can run the server too.
NFS_SERVER = f"""
{APT} nfs-kernel-server
mkdir -p /srv/export && echo served >/srv/export/note
echo '/srv/export *(rw,no_root_squash,no_subtree_check)' >/etc/exports
exportfs -r
"""
# As on a Raspberry Pi.
SWAP_SERVICE = """
cp /swapfile /var/swap && mkswap -q /var/swap
cat >/etc/systemd/system/dphys-swapfile.service <<'END'
[Service]
Type=oneshot
ExecStart=swapon /var/swap
[Install]
WantedBy=multi-user.target
END
systemctl -q enable --now dphys-swapfile
"""


def boot_id():
    return sh("w1", "cat /proc/sys/kernel/random/boot_id", check=False)


def restart():
    before = boot_id()
    sh("w1", "systemctl reboot", check=False)
    until(lambda: boot_id() not in ("", before), "the next boot", 1200)


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", "vm")
    site = new_site(schedulable=True)
    site.kbs("up")
    sh("m1", ISCSI_SERVER)
    start("w1:vm")
    sh("w1", SWAP_SERVICE + NFS_SERVER, seconds=1200)
    storage = {"clients": ["nfs", "iscsi"], "local": [{"path": "/mnt/disks/a", "size": "500Mi", "device": DISK}]}
    site.edit(workers=[{"host": ip("w1"), "modules": ["ip_vs"], "storage": storage}])
    return site


def test_it_joins(site):
    assert len(sh("w1", "swapon --noheadings").splitlines()) == 2
    site.kbs("up", "-y", *SLOW)
    sh("w1", "echo kept >/mnt/disks/a/note")


def test_what_kbs_placed_has_the_policys_labels(site):
    sh("w1", "selinuxenabled; grep -qx 'selinux prepared' /var/lib/kbs/record")
    assert sh("w1", "restorecon -nv $(sed -n 's/^file [^ ]* //p' /var/lib/kbs/record)") == ""


def test_it_is_as_declared_after_a_reboot(site):
    restart()
    until(lambda: succeeds("w1", "systemctl -q is-active kubelet"), "the kubelet", 600)
    await_health(site, 900)
    assert sh("w1", "swapon --noheadings") == ""
    sh("w1", "cd /sys/module; test -d br_netfilter -a -d overlay -a -d ip_vs")
    assert sh("w1", "findmnt -no SOURCE /mnt/disks/a; cat /mnt/disks/a/note").split() == [sh("w1", f"readlink -f {DISK}"), "kept"]
    site.kbs("plan", "--check", *SLOW)


def test_a_pod_has_its_limit_and_its_volumes(site):
    volumes = [
        {"name": "nfs", "nfs": {"server": ip("w1"), "path": "/srv/export"}},
        {"name": "iscsi", "iscsi": {"targetPortal": ip("m1"), "iqn": TARGET, "lun": 1, "fsType": "ext4"}},
    ]
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    command = "echo written >/iscsi/note; cat /nfs/note /iscsi/note /sys/fs/cgroup/memory.max"
    container = {"volumeMounts": mounts, "resources": {"limits": {"memory": "64Mi"}}}
    site.apply(pod("volumes", "w1", command, container, volumes=volumes, restartPolicy="Never"))
    until(lambda: site.get("pod", "volumes")["status"]["phase"] in ("Succeeded", "Failed"), "the pod to end", 900)
    assert site.kubectl("logs", "volumes").split() == ["served", "written", str(64 << 20)]


def test_a_module_is_drift_and_a_missing_one_is_an_error(site):
    sh("w1", "rmmod ip_vs")
    assert site.kbs("up", "-o", "json", *SLOW).steps == [(ip("w1"), "kernel")]
    sh("w1", "test -d /sys/module/ip_vs")
    site.edit(modules=["no_such_module"])
    assert "cannot load the kernel module no_such_module" in site.kbs("up", *SLOW, code=1).text
