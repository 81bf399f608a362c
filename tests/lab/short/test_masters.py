"""One master becomes three, each component breaks in turn, and two nodes are drained."""

import hashlib
import json

import pytest
from breakages import BREAKAGES, SLOW_TO_RECOVER, assert_named_while_broken
from harness import ip, sh, until
from scenarios import assert_healthy, await_health, dns_nodes, edited, etcd_members, has_joined, servers_by_context

MASTERS = ("m1", "m2", "m3")


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(workers=["w1"], spare=["m2", "m3"], kubeadm={"proxy": {"bindAddressHardFail": True}})
    site.kbs("up")
    site.kbs("add-master", ip("m2"), ip("m3"))
    return site


def balanced_masters(name):
    return [master for master in MASTERS if f"{ip(master)}:6443" in sh(name, "cat /etc/kbs/haproxy.cfg")]


def test_add_master_spreads_coredns_and_gives_each_master_a_context(site):
    assert len(dns_nodes(site)) == 2
    assert list(servers_by_context(site.kubeconfig)) == ["lab", "lab/m1", "lab/m2", "lab/m3"]
    assert ip("m3") in site.kubectl("--context=lab/m3", "cluster-info")


def test_add_master_leaves_three_healthy_masters(site):
    assert_healthy(site, *MASTERS, "w1")
    assert site.inventory["masters"] == list(map(ip, MASTERS))
    assert balanced_masters("w1") == list(MASTERS)
    expected = [(ip(name), component) for name in MASTERS for component in BREAKAGES] + [
        (ip("w1"), "kube-proxy"),
        (ip("w1"), "pod-network"),
    ]
    components = site.kbs("status", "-o", "json").json["components"]
    assert sorted((one["host"], one["name"]) for one in components if one["ready"]) == sorted(expected)
    site.kbs("plan", "--check")


def test_an_add_ons_released_key_is_read_until_it_is_applied_again(site):
    def noted():
        return site.get("-n", "kube-system", "configmap", "kbs")["data"]

    digest = hashlib.sha256(b"note.yaml").hexdigest()[:16]
    key, released = f"applied-manifest-{digest}", f"applied-{digest}"
    manifest = site.folder / "note.yaml"
    manifest.write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: note}, data: {word: old}}")
    with edited(site, manifests=[*site.inventory["manifests"], "note.yaml"]):
        site.kbs("up")
        renamed = json.dumps({"data": {key: None, released: noted()[key]}})
        site.kubectl("-n", "kube-system", "patch", "configmap", "kbs", "--type=merge", "-p", renamed)
        site.kbs("plan", "--check")
        manifest.write_text(manifest.read_text().replace("old", "new"))
        site.kbs("up")
    assert site.get("configmap", "note")["data"] == {"word": "new"}
    assert key in noted() and released not in noted()


@pytest.mark.parametrize("component", [name for name in BREAKAGES if name not in SLOW_TO_RECOVER])
def test_status_names_a_broken_component_and_doctor_its_cause(site, component):
    assert_named_while_broken(site, component)


def test_a_master_and_a_worker_are_drained(site):
    await_health(site)
    site.kbs("drain", "m1", "w1", code=4)
    site.kbs("drain", "-y", "m1", "w1")
    assert list(servers_by_context(site.kubeconfig)) == ["lab", "lab/m2", "lab/m3"]
    until(lambda: dns_nodes(site) == {"m2", "m3"}, "CoreDNS on both masters", 30)
    assert_healthy(site, "m2", "m3")
    for lease in ("kube-controller-manager", "kube-scheduler"):
        assert site.get("-n", "kube-system", "lease", lease)["spec"]["holderIdentity"].startswith(("m2_", "m3_"))
    assert not has_joined("m1") and not has_joined("w1")
    assert etcd_members("m2") == ["m2", "m3"]
    assert balanced_masters("m3") == ["m2", "m3"]
    assert (site.inventory["masters"], site.inventory["workers"] or []) == ([ip("m2"), ip("m3")], [])
