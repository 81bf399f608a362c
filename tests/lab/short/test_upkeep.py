"""One node through a year's upkeep: scheduled backups, an upgrade, new certificates, a new key, and a restore."""

import hashlib
import struct
import tarfile

import pytest
from harness import VERSION, lab, sh, until
from scenarios import assert_healthy, assert_reads_secret, edited, keys_in_use, make_secret

OLD = "1.33.4"
PAGE = 4096


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", OLD)
    site = new_site(version=OLD, ignore_checks=["CoreDNSUnsupportedPlugins", "CoreDNSMigration"])
    site.edit(backup={"to": "/srv/backups", "every": "20s", "keep": 2})
    site.kbs("up", "-q")
    make_secret(site, "kept")
    return site


def test_the_timer_takes_backups_and_keeps_the_newest(site):
    first = sh("m1", "ls /srv/backups").split()[0]
    until(lambda: len(names := sh("m1", "ls /srv/backups").split()) == 2 and first not in names, "two newer backups alone", 120)
    assert "no etcdutl" not in sh("m1", "journalctl -u kbs-backup")
    site.kbs("restore", "latest", "--verify")


def test_status_sees_that_the_backups_are_gone(site):
    site.edit(backup={"every": "24h"})
    site.kbs("up", "-q")
    sh("m1", "systemctl stop kbs-backup.timer kbs-backup; rm -r /srv/backups")
    status = site.kbs("status", "-o", "json", code=1)
    assert status.json["backup"]["last"] is None and "are gone from /srv/backups" in status.text
    sh("m1", "systemctl start kbs-backup.timer")
    site.kbs("backup")
    site.kbs("status")


def test_upgrade(site):
    site.edit(version=VERSION)
    with edited(site, kubeadm={"kubelet": {"systemReserve": {"cpu": "100m"}}}):
        assert "no field `systemReserve`" in site.kbs("upgrade", "-y", code=4).text
    assert sh("m1", "kubeadm version -o short") == f"v{OLD}"
    site.kbs("upgrade", "-y")
    assert site.get("node", "m1")["status"]["nodeInfo"]["kubeletVersion"] == f"v{VERSION}"
    assert f"v{VERSION}" in site.kubectl("get", "--raw", "/version")
    [saved] = [one["path"] for one in site.kbs("backup", "--list", "-o", "json").json["backups"] if one["before"] == "upgrade"]
    assert site.kbs("restore", saved, "--verify", "-o", "json").json["version"] == OLD


def test_certs_renew(site):
    served = "timeout 5 openssl s_client -connect 127.0.0.1:6443 </dev/null 2>/dev/null | openssl x509 -noout -serial"
    before = sh("m1", served)
    site.kbs("certs", "renew", "-y")
    assert sh("m1", served) != before


@pytest.fixture(scope="module")
def users(site):
    """Each one's kubeconfig, which the newest backup knows."""
    configs = {name: site.folder / f"{name}.conf" for name in ("ann", "bob", "cat")}
    for name, path in configs.items():
        path.write_text(site.kbs("kubeconfig", "--user", name, "--role", "view").stdout)
    site.kbs("backup")
    return configs


def test_secrets_rotate(site, users):
    site.kbs("secrets", "rotate")
    assert keys_in_use("m1") == {"kbs-2"}
    assert_reads_secret(site, "kept", "m1")


def test_restore_names_its_backup_and_brings_no_revoked_user_back(site, users):
    make_secret(site, "later")
    site.kbs("users", "revoke", "ann")
    # With no note on the master, as an earlier kbs revoked.
    site.kbs("users", "revoke", "bob")
    sh("m1", "sed -i '/^revoked bob/d' /var/lib/kbs/record")
    newest = site.kbs("backup", "--list", "-o", "json").json["backups"][-1]
    for text in (site.kbs("restore", "latest", code=4).text, site.kbs("restore", "latest", "-y").text):
        assert newest["name"] in text and newest["time"] in text
    assert_healthy(site, "m1")
    assert_reads_secret(site, "kept", "m1")
    assert not site.kubectl("get", "secret", "later", "--ignore-not-found")
    works = {name: bool(site.kubectl("--kubeconfig", path, "get", "services", check=False)) for name, path in users.items()}
    assert works == {"ann": False, "bob": False, "cat": True}
    site.kbs("plan", "--check")


def damage(backup, pick):
    """Zeroes the page that `pick` finds, then makes etcd's checksum and the archive's right again."""
    with tarfile.open(backup) as archive:
        entry = archive.getmember("etcd.db")
    whole = backup.read_bytes()
    old = whole[entry.offset_data :][: entry.size]
    database = bytearray(old[:-32])
    at = pick(database) * PAGE
    database[at : at + PAGE] = bytes(PAGE)
    new = bytes(database) + hashlib.sha256(database).digest()
    return whole.replace(old, new).replace(*(hashlib.sha256(one).hexdigest().encode() for one in (old, new)))


def test_a_damaged_page_is_refused_though_every_checksum_is_right(site):
    site.kbs("etcd", "defrag", "-q")
    site.kbs("backup", "whole.backup")
    site.kbs("restore", "--verify", "whole.backup")
    make_secret(site, "last")

    def root(database):
        return struct.unpack_from("<Q", database, 32)[0]

    def leaf(database):
        return database.index(b"/registry/secrets/default/kept") // PAGE

    for pick in (root, leaf):
        (site.folder / "damaged.backup").write_bytes(damage(site.folder / "whole.backup", pick))
        for flag in ("--verify", "-y"):
            assert "is damaged" in site.kbs("restore", "damaged.backup", flag, code=2).text
    assert_reads_secret(site, "last", "m1")
