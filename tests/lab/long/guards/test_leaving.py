"""Which hosts `drain` and `down` take for their cluster's own, and what they leave there."""

import base64
import contextlib

import pytest
from harness import VERSION, Site, ip, lab, octet, renumber, sh, succeeds, until
from leaks import assert_holds_none, holders, key_lines
from scenarios import advised, altered, await_health, edited, has_joined, in_background, make_secret, process, warnings

pytestmark = [pytest.mark.long, pytest.mark.small]

OLD = "1.33.4"
BACKUPS = "/srv/backups"
ROOT = "/data/kubelet"
STOP_API = "systemctl stop kubelet; pkill -9 -x kube-apiserver"


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", OLD)
    checks = ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"]
    site = new_site(spare=["w1", "m2"], version=OLD, ignore_checks=checks, security={"encrypt_secrets": True}, backup={"to": BACKUPS})
    site.edit(workers=[{"host": ip("w1"), "kubelet_args": {"root-dir": ROOT}}])
    # The kubelet needs a real disk, which a lab host's root is not.
    sh("w1", "mkdir -p /data /var/lib/containerd/disk; mount --bind /var/lib/containerd/disk /data")
    site.kbs("up")
    return site


def spread_secret(site, node):
    """A pod has it in a volume, its environment, its log, an emptyDir and its own files. Returns what to search for."""
    name = f"on-{node}"
    make_secret(site, name)
    container = {
        "env": [{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": name, "key": "word"}}}],
        "volumeMounts": [{"name": "secret", "mountPath": "/secret"}, {"name": "scratch", "mountPath": "/scratch"}],
    }
    volumes = [{"name": "secret", "secret": {"secretName": name}}, {"name": "scratch", "emptyDir": {}}]
    site.run_pod(name, node, "echo $WORD; echo $WORD >/copy; echo $WORD >/scratch/copy; sleep 3600", container, volumes=volumes)
    word = f"plain-{name}"
    assert any(path.endswith("meta.db") for path in holders(node, [word]))
    return {word, base64.b64encode(word.encode()).decode()}


@contextlib.contextmanager
def api_stopped(name):
    with altered(name, STOP_API, "systemctl start kubelet"):
        until(lambda: not process(name, "kube-apiserver"), "the API server to end", 30)
        yield


def test_a_copy_of_the_inventory_under_another_name_changes_nothing(site):
    with edited(site, name="staging"):
        for command in (["down"], ["up"], ["plan"], ["drain", "w1"], ["cordon", "w1"], ["reboot"], ["certs", "renew"], ["backup"]):
            assert "the cluster `lab`" in site.kbs(*command, "-y", code=4).text
    with edited(site, name=None):
        assert "the cluster lab" in site.kbs("down", code=4).text
    assert has_joined("m1") and has_joined("w1")


def test_a_cluster_is_renamed_as_advised(site):
    try:
        with edited(site, name="live"):
            site.kbs(*advised(site.kbs("up", code=4).text, "kbs up")[1:])
            site.kbs("plan", "--check")
        assert "the cluster `live`" in site.kbs("down", "-y", code=4).text
    finally:
        site.kbs("up", "--rename-cluster")


def test_with_every_master_lost_the_advice_is_a_restore(site):
    with edited(site, masters=[ip("m2")]):
        for command, code in (("up", 4), ("status", 1)):
            said = site.kbs(command, code=code).text
            assert "`kbs restore latest`" in said and "reset" not in said and "`kbs up`" not in said


def test_the_lock_is_taken_on_both_masters_of_one_machine_id(site):
    clone = f"cp /etc/machine-id /root/id; echo {sh('m1', 'cat /etc/machine-id')} >/etc/machine-id"
    hold = "mkdir -p /run/kbs; exec flock /run/kbs/cluster.lock sleep 600"
    with altered("m2", clone, "cat /root/id >/etc/machine-id"), in_background("m2", "holder", hold):
        until(lambda: succeeds("m2", "test -e /run/kbs/cluster.lock && ! flock -n /run/kbs/cluster.lock true"), "the lock", 10)
        with edited(site, masters=[ip("m1"), ip("m2")]):
            assert "is locked by" in site.kbs("uncordon", "w1", code=4).text


def test_a_stranger_under_the_same_ca_is_left_alone_while_no_api_answers(site, tmp_path):
    for name in ("ca.crt", "ca.key"):
        (tmp_path / name).write_text(sh("m1", f"cat /etc/kubernetes/pki/{name}") + "\n")
    other = Site(tmp_path, ["m2"], certs={"ca": "ca.crt", "key": "ca.key"})
    other.kbs("up")
    site.kbs("backup", "ours.backup")
    try:
        sh("m2", "sed -i /^cluster-id/d /var/lib/kbs/record")
        with api_stopped("m1"), api_stopped("m2"):
            with edited(site, name="staging"):
                assert "the cluster `lab`" in site.kbs("down", "-y", code=4).text
            with edited(site, masters=[ip("m1"), ip("m2")]):
                for command in (["down"], ["drain", "--force", ip("m2")], ["restore", "ours.backup"]):
                    assert "leaves it alone" in site.kbs(*command, "-y", code=4).text
            with edited(site, masters=[ip("m2")], workers=[]):
                assert "leaves it alone" in site.kbs("restore", "ours.backup", "-y", code=4).text
            assert has_joined("m1") and has_joined("m2")
    finally:
        lab("wipe", "m2")
        await_health(site)


def test_a_drain_that_was_cut_off_erases_the_kubelets_own_folder(site):
    needles = spread_secret(site, "w1") | key_lines("w1")
    sh("w1", f"echo mine >{ROOT}/mine; ctr namespaces create moby; ctr -n moby containers create --rootfs /srv dockers true")
    assert f"{ip('w1')}:{ROOT}" in site.kbs("drain", "w1", code=4).text
    # With its kubelet stopped the pod is not evicted, so its Secret stays mounted.
    sh("w1", "systemctl stop kubelet")
    with altered("w1", "ln -s /bin/false /usr/local/sbin/umount", "rm /usr/local/sbin/umount"):
        assert "cannot unmount" in site.kbs("drain", "w1", "--force", "-y", code=1).text
    sh("w1", "rm /etc/sysconfig/kubelet /var/lib/kbs/kubelet.json; mkdir -p /usr/local/src; cp $(command -v containerd ctr) /usr/local/src")
    site.edit(workers=[ip("w1")])
    assert f"{ip('w1')}:{ROOT}" in site.kbs("drain", "w1", "--force", code=4).text
    site.kbs("drain", "w1", "--force", "-y")
    assert_holds_none("w1", needles)
    assert sh("w1", f"cat {ROOT}/mine") == "mine"
    with in_background("w1", "dockers", "exec /usr/local/src/containerd"):
        until(lambda: sh("w1", "/usr/local/src/ctr -n moby containers list -q", check=False) == "dockers", "Docker's container", 30)


def test_down_after_an_upgrade_a_restore_and_a_move_leaves_only_the_backups(site):
    site.kbs("drain", ip("w1"), "--force", "-y")
    site.kbs("up")
    needles = spread_secret(site, "m1") | key_lines("m1")
    site.kubectl("delete", "pod", "on-m1")
    sh("m1", "mkdir -p /root/.kube; cp /etc/kubernetes/admin.conf /root/.kube/config; cp -a /etc/kubernetes/pki /etc/kubernetes/pki.old")
    sh("m1", "echo mine >/etc/kubernetes/mine")
    site.edit(version=VERSION)
    site.kbs("upgrade", "-y")
    site.kbs("backup")
    site.kbs("restore", "latest", "-y")
    renumber(m1=octet("m1") + 20)
    site.edit(masters=[ip("m1")])
    site.kbs("readdress", "-y")
    needles |= key_lines("m1")

    question = site.kbs("down", code=4).text
    for path in ("/var/lib/etcd-aside-", "/var/backups/kbs", "/etc/kubernetes/tmp", "/etc/kubernetes/pki.old", "/root/.kube/config"):
        assert f"{ip('m1')}:{path}" in question
    assert BACKUPS in warnings(site.kbs("down", "-y", "-o", "json"), "m1")
    left = holders("m1", needles)
    assert left and all(path.startswith(f"{BACKUPS}/") for path in left), left
    assert sh("m1", "cat /etc/kubernetes/mine; find /var/lib -maxdepth 1 -name kbs -o -name 'etcd-*'") == "mine"
