"""Work that the last release began, and was killed in, is named and finished by this one."""

import os

import pytest
from harness import VERSION, ip, lab, octet, renumber
from scenarios import Run, ask_etcd, assert_healthy, assert_reads_secret, keys_in_use, make_secret, on_disk

RELEASED = os.environ.get("KBS_RELEASED")

pytestmark = [pytest.mark.long, pytest.mark.skipif(not RELEASED, reason="KBS_RELEASED names no binary")]

OLD = "1.33.4"
MASTERS = ("m1", "m2", "m3")
HOSTS = (*MASTERS, "w1")


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", OLD)
    unchecked = ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"]
    site = new_site(MASTERS, ["w1"], version=OLD, security={"encrypt_secrets": True}, ignore_checks=unchecked)
    site.kbs("up", binary=RELEASED)
    make_secret(site, "before")
    return site


def kill_after(site, step, *command):
    with Run(site, *command, "-v", binary=RELEASED) as run:
        assert run.watch(lambda: f"] {step}: done in" in run.stderr, 600), f"the release ended before {step}"


def finish_as_status_says(site, procedure, stage):
    [entry] = site.kbs("status", "-o", "json", code=None).json["unfinished"]
    assert (entry["procedure"], entry["stage"]) == (procedure, stage)
    site.kbs(*entry["command"].split()[1:], "-y", "--wait-lock", "2m")
    assert site.kbs("status", "-o", "json").json["unfinished"] == []
    assert_healthy(site, *HOSTS)
    assert_reads_secret(site, "before", *MASTERS)


def test_a_rotation_ends_with_the_key_that_it_had_made(site):
    kill_after(site, "keys-write", "secrets", "rotate")
    finish_as_status_says(site, "secrets rotate", "keys")
    assert keys_in_use("m1") == {"kbs-2"}


def test_a_move_of_a_master(site):
    renumber(m2=octet("m2") + 20)
    site.edit(masters=list(map(ip, MASTERS)))
    kill_after(site, "etcd-peers", "readdress")
    assert "kbs readdress" in site.kbs("reboot", "--wait-lock", "2m", code=4).text
    finish_as_status_says(site, "readdress", "hosts")
    members = ask_etcd("m1", "cluster/member/list", {})["members"]
    assert {one["name"]: one["peerURLs"] for one in members} == {name: [f"https://{ip(name)}:2380"] for name in MASTERS}


def test_an_upgrade_after_its_first_master(site):
    site.edit(version=VERSION)
    kill_after(site, "upgrade", "upgrade", "-y")
    manifest = "etc/kubernetes/manifests/kube-apiserver.yaml"
    assert [f":v{VERSION}" in on_disk(name, manifest) for name in MASTERS].count(True) == 1
    assert "kbs upgrade" in site.kbs("reboot", "--wait-lock", "2m", code=4).text
    finish_as_status_says(site, "upgrade", "upgrade")
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in site.get("nodes")["items"]} == {f"v{VERSION}"}
    site.kbs("plan", "--check")
