"""One master with no key for backups. The tests run in order, and each leaves a cluster that works."""

import os

import pytest
import services
from harness import KBS, ip, sh, started_at, succeeds, until
from scenarios import altered, assert_healthy, await_health, edited, findings, up_as_planned, warnings

pytestmark = [pytest.mark.long, pytest.mark.small]

FOLDER = "/var/backups/kbs"
STRANGER = "20200101T000000Z-other-0000aaaa.backup"
# The binary of the last release. With it the cluster is one that an earlier kbs built.
RELEASED = os.environ.get("KBS_RELEASED")


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site()
    site.kbs("up", "-q", binary=RELEASED or KBS)
    return site


def listed(site, before=None):
    """The paths of the periodic backups, or of those that came before a command."""
    return [one["path"] for one in site.kbs("backup", "--list", "-o", "json").json["backups"] if one["before"] == before]


def has(site, kind, name):
    return bool(site.kubectl("get", kind, name, "--ignore-not-found"))


@pytest.mark.skipif(not RELEASED, reason="KBS_RELEASED names no binary")
def test_a_cluster_of_the_last_release_gets_backups_and_nothing_restarts(site):
    assert not succeeds("m1", f"test -e {FOLDER}")
    before = started_at("m1")
    assert {(ip("m1"), "backup"), (ip("m1"), "backup-timer")} <= set(up_as_planned(site))
    assert started_at("m1") == before


def test_there_is_a_first_backup_for_root_alone_and_doctor_says_where(site):
    assert sh("m1", f"stat -c %a {FOLDER} {FOLDER}/*; systemctl is-active kbs-backup.timer").split() == ["700", "600", "active"]
    status = site.kbs("status", "-o", "json").json
    assert status["backup"]["to"] == FOLDER and status["backup"]["last"]
    site.kbs("restore", "latest", "--verify")
    assert "warning Backup: all backups lie on the masters" in findings(site, None, code=0)


def test_four_are_kept_and_one_that_would_crowd_the_disk_is_skipped(site):
    for _ in range(4):
        sh("m1", "sleep 1")
        site.kbs("backup", "-q")
    before = listed(site)
    assert len(before) == 4
    # An empty folder is also what makes the timer take one at once.
    with altered("m1", f"mount -t tmpfs -o size=64k none {FOLDER}", f"umount {FOLDER}"):
        sh("m1", "systemctl start kbs-backup || true")
        assert "no space is left" in site.kubectl("-n", "kube-system", "get", "configmap", "kbs", "-o", "yaml")
        assert sh("m1", f"ls -A {FOLDER}") == ""
    assert "no space is left" in site.kbs("status").text
    assert listed(site) == before
    site.kbs("plan", "--check")
    site.kbs("backup", "-q")


def test_latest_brings_a_namespace_back_and_is_the_same_with_etcd_down(site):
    site.kubectl("create", "namespace", "precious")
    path = site.kbs("backup", "-o", "json").json["path"]
    site.kubectl("delete", "namespace", "precious")
    assert site.kbs("restore", "latest", "-y", "-o", "json").json["backup"] == path
    assert has(site, "namespace", "precious") and len(listed(site, "restore")) == 1

    site.kubectl("create", "configmap", "undone")
    until(lambda: succeeds("m1", "grep -qa configmaps/default/undone /var/lib/etcd/member/snap/db"), "etcd to store it", 20)
    sh("m1", "sleep 1; systemctl start kbs-backup; systemctl stop kubelet; pkill -9 -x kube-apiserver; pkill -9 -x etcd")
    assert site.kbs("restore", "latest", "-y", "-o", "json").json["backup"] == path
    assert has(site, "namespace", "precious") and not has(site, "configmap", "undone")

    site.kbs("restore", listed(site, "restore")[-1], "-y")
    assert has(site, "configmap", "undone") and len(listed(site, "restore")) == 3
    assert_healthy(site, "m1")
    site.kbs("plan", "--check")


def test_a_bucket_with_no_every_stays_off_the_masters_and_latest_looks_in_both_places(site, monkeypatch):
    for name, value in services.LOGIN.items():
        monkeypatch.setenv(name, value)
    bucket = {"to": "s3://backups/lab", "recipients": services.new_identity(site.folder / "key.txt"), "s3": services.S3}

    def latest():
        with edited(site, backup=bucket):
            return site.kbs("restore", "latest", "--verify", "--identity", "key.txt", "-o", "json").json["backup"]

    with services.s3_server(site.folder / "s3"):
        assert latest() == listed(site)[-1]
        with edited(site, backup=bucket):
            assert "s3://" not in site.kbs("plan").text
            path = site.kbs("backup", "-o", "json").json["path"]
        assert path.startswith("s3://") and latest() == path
        sh("m1", "sleep 1")
        path = site.kbs("backup", "-o", "json").json["path"]
        assert FOLDER in path and latest() == path


def test_off_holds_when_the_key_is_left_out(site):
    before = listed(site)
    try:
        with edited(site, backup="off"):
            site.kbs("up", "-q")
        site.kbs("plan", "--check")
        assert not succeeds("m1", "systemctl cat kbs-backup.timer") and listed(site) == before
    finally:
        with edited(site, backup={"every": "6h"}):
            site.kbs("up", "-q")


def test_down_erases_the_clusters_backups_unless_they_are_to_be_kept(site):
    sh("m1", f"touch {FOLDER}/{STRANGER}")
    assert f"{ip('m1')}:{FOLDER}" in site.kbs("down", code=4).text
    before = sh("m1", f"ls {FOLDER}")
    assert f"the backups in {FOLDER} stay" in warnings(site.kbs("down", "-y", "--keep-backups", "-o", "json"), "m1")
    assert sh("m1", f"ls {FOLDER}") == before
    site.kbs("restore", "latest", "-y")
    await_health(site)
    assert has(site, "namespace", "precious")
    site.kbs("down", "-y")
    assert sh("m1", f"ls -A {FOLDER}") == STRANGER
