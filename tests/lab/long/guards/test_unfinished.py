"""One node, where work that was cut off meets other work, and where a backup must not pass for more than it is."""

import os

import pytest
from harness import STATE, ip, octet, reboot, renumber, sh, succeeds
from power import Ledger, busy, cut, follow_advice
from scenarios import (
    Run,
    advised,
    altered,
    assert_healthy,
    assert_reads_secret,
    await_health,
    edited,
    keys_in_use,
    make_secret,
    on_disk,
    process,
    refresh_kubeconfig,
)

pytestmark = [pytest.mark.long, pytest.mark.small]

ROOT = STATE / "hosts/m1/root"


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(backup={"to": "/srv/backups", "every": "24h", "keep": 1})
    site.kbs("up", "-q")
    return site


@pytest.fixture(scope="module")
def ledger(site):
    return Ledger(site, ["m1"])


def test_a_restore_that_is_cut_while_it_holds_the_manifests_can_be_given_up_on_a_busy_machine(site, ledger):
    site.kbs("backup", "then.backup")
    ledger.write()
    with busy(4 * os.cpu_count()):
        with Run(site, "restore", "then.backup", "-y") as run:
            assert run.watch((ROOT / "etc/kubernetes/kbs-held/etcd.yaml").exists)
            cut(run, "m1")
        for command in ("up", "plan", "certs renew", "secrets rotate", "upgrade", "reboot", "backup", "status"):
            said = site.kbs(*command.split(), code=1 if command == "status" else 4).stderr
            assert "a restore is unfinished" in said and f"`kbs restore {site.folder}/then.backup`" in said
        site.kbs(*advised(said, "kbs restore --from")[1:], "-y")
    assert succeeds("m1", "find -L /proc/$(pgrep -x etcd)/fd -maxdepth 1 -samefile /var/lib/etcd/member/snap/db | grep -q .")
    ledger.write()
    reboot("m1")
    await_health(site)
    ledger.assert_whole()
    site.kbs("backup")
    site.kbs("restore", "latest", "--verify")


def test_an_etcd_whose_data_was_moved_gives_no_backup_and_costs_no_older_one(site, ledger):
    before = sh("m1", "ls /srv/backups")
    aside = "/var/lib/etcd-aside-20200101-000000"
    sh("m1", f"mkdir {aside}; mv /var/lib/etcd/member {aside}/; cp -a {aside}/member /var/lib/etcd/")
    ledger.write()
    for arguments in (["backup"], ["backup", "corrupt.backup"]):
        assert "moved or deleted" in site.kbs(*arguments, code=1).text
    assert sh("m1", "ls /srv/backups") == before and not (site.folder / "corrupt.backup").exists()
    assert follow_advice(site, "status")[1] == f"restore --from {ip('m1')} --data {aside}"
    ledger.assert_whole()


@pytest.mark.parametrize("key", ["ca.key", "front-proxy-ca.key"])
def test_no_backup_is_taken_that_would_not_restore(site, key):
    before = sh("m1", "ls /srv/backups")
    with altered("m1", f"mv /etc/kubernetes/pki/{key} /root", f"mv /root/{key} /etc/kubernetes/pki"):
        for arguments in (["backup"], ["backup", "keyless.backup"]):
            result = site.kbs(*arguments, code=None)
            assert result.code in (1, 4) and f"pki/{key} is not on this master" in result.text
    assert sh("m1", "ls /srv/backups") == before and not (site.folder / "keyless.backup").exists()


@pytest.mark.parametrize(
    ("component", "settings"),
    [("kube-apiserver", {"apiServer": {"extraArgs": {"no-such": "x"}}}), ("etcd", {"etcd": {"local": {"extraArgs": {"no-such": "x"}}}})],
)
def test_a_bad_flag_whose_up_lost_power_is_taken_back_with_the_api_down(site, component, settings):
    with edited(site, kubeadm={"cluster": settings}), Run(site, "up") as run:
        assert run.watch(lambda: "no-such" in on_disk("m1", f"etc/kubernetes/manifests/{component}.yaml"))
        cut(run, "m1")
    said = site.kbs("status", code=1).stderr
    assert "kbs restore" not in said and "`kbs up`" in said
    assert "by hand" not in site.kbs("up").stderr
    assert "no-such" not in process("m1", component) and not succeeds("m1", "test -e /var/lib/kbs/unsettled")
    site.kbs("plan", "--check")


def test_so_is_a_setting_that_stops_the_kubelet(site):
    with edited(site, kubeadm={"kubelet": {"imageGCHighThresholdPercent": 500}}), Run(site, "up") as run:
        assert run.watch(lambda: succeeds("m1", "grep -q 'Percent: 500' /var/lib/kubelet/config.yaml"))
        cut(run, "m1")
    assert "by hand" not in site.kbs("up").stderr
    site.kbs("plan", "--check")


def test_a_rotation_that_fails_before_its_first_key_is_finished_with_a_new_one(site):
    stub = '#!/bin/sh\ncase "$*" in *kbs-encryption*) exit 1 ;; esac\nexec /usr/bin/mv "$@"'
    with altered("m1", f"cat >/usr/local/sbin/mv <<'END'\n{stub}\nEND\nchmod +x /usr/local/sbin/mv", "rm /usr/local/sbin/mv"):
        site.kbs("secrets", "rotate", code=1)
    site.kbs("up")
    assert keys_in_use("m1") == {"kbs-2"}


@pytest.mark.parametrize("security", [{"encrypt_secrets": False}, "off"])
def test_secrets_are_not_decrypted_unasked(site, security):
    with edited(site, security=security):
        assert "decrypt every Secret" in site.kbs("up", code=4).stderr
    assert "identity" not in keys_in_use("m1")


def test_profile_off_does_not_decrypt(site):
    with edited(site, security={"profile": "off"}):
        site.kbs("plan", "--check")


def test_a_backup_from_the_middle_of_a_reboot_revives_none_of_it_nor_a_user_with_the_api_down(site):
    (site.folder / "ann.conf").write_text(site.kbs("kubeconfig", "--user", "ann", "--role", "view").stdout)
    with Run(site, "reboot", "-y") as run:
        run.await_step("m1", "evict", 1)
        site.kbs("backup", "rebooting.backup")
        run.finish()
    site.kbs("users", "revoke", "ann")
    sh("m1", "systemctl stop kubelet; pkill -9 -x kube-apiserver")
    site.kbs("restore", "rebooting.backup", "-y")
    node = site.get("node", "m1")
    assert not node["spec"].get("unschedulable") and not {"kbs/cordoned", "kbs/evicted"} & set(node["metadata"]["annotations"])
    assert not site.kubectl("--kubeconfig", site.folder / "ann.conf", "get", "services", check=False)
    assert site.kbs("reboot", "-y", "-o", "json").json["rebooted"] == ["m1"]


def test_a_restore_is_refused_whole_while_a_move_is_unfinished(site):
    site.kbs("backup", "unmoved.backup")
    renumber(m1=octet("m1") + 20)
    site.edit(masters=[ip("m1")])
    with Run(site, "readdress", "-y") as run:
        run.await_step("m1", "health")
    state = "cat /var/lib/kbs/record; ls -d /var/lib/etcd*; stat -c %i /var/lib/etcd/member"
    before = sh("m1", state)
    said = site.kbs("restore", "unmoved.backup", "-y", code=4).stderr
    assert sh("m1", state) == before
    site.kbs(*advised(said, "kbs readdress")[1:])
    assert_healthy(site, "m1")


def test_latest_is_not_guessed_once_a_new_cluster_has_the_name(site):
    make_secret(site, "old")
    site.kbs("backup", "old.backup")
    old = site.kbs("backup", "-o", "json").json["path"]
    site.kbs("down", "-y")
    site.kbs("up", "-q")
    refresh_kubeconfig(site)
    said = site.kbs("restore", "latest", "-y", code=2).stderr
    assert "several clusters named lab" in said and old in said
    assert "`kbs down`" in site.kbs("restore", old, "-y", code=4).stderr
    site.kbs("down", "-y")
    # On a bare host, and cut off before the control plane has started.
    with Run(site, "restore", "old.backup", "-y") as run:
        run.await_step("m1", "init")
        cut(run, "m1")
    assert follow_advice(site, "up") == ["up", f"restore {site.folder}/old.backup"]
    assert_healthy(site, "m1")
    assert_reads_secret(site, "old", "m1")
