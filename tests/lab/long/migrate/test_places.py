"""A node changes its role and its name, and the cluster its pod network."""

import os

import pytest
from harness import GATEWAY, ip, lab, pod_spec, reboot, resource, sh, succeeds, until
from migrating import assert_gone, assert_refused, calling, kill_at, migrate, serve, unfinished, upgrade_and_restore
from scenarios import edited, etcd_members, serve_flannel

pytestmark = [pytest.mark.long, pytest.mark.small]
with_flannel = pytest.mark.skipif("KBS_LAB_FLANNEL" not in os.environ, reason="KBS_LAB_FLANNEL is not set")

HOSTS = ("m1", "w1", "w2")
W1 = {"host": ip("w1"), "storage": {"local": [{"path": "/srv/db", "size": "1Gi", "class": "local"}]}}


def data(site):
    """What the StatefulSet's pod finds in its volume, and on which node."""
    word = until(lambda: site.kubectl("exec", "db-0", "--", "cat", "/data/word", check=False), "the StatefulSet")
    return word, site.get("pod", "db-0")["spec"]["nodeName"]


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", "1.33.4")
    site = new_site(workers=["w1", "w2"], version="1.33.4", registry={"mirrors": {"ghcr.io": f"http://{GATEWAY}:5000"}})
    site.edit(workers=[W1, ip("w2")])
    site.kbs("up")
    serve(site)
    labels = {"app": "db"}
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local", "resources": {"requests": {"storage": "1Gi"}}}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(container={"volumeMounts": [{"name": "data", "mountPath": "/data"}]})}
    spec = {
        "selector": {"matchLabels": labels},
        "template": template,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    site.apply(resource("apps/v1", "StatefulSet", "db", spec=spec))
    site.kubectl("rollout", "status", "statefulset/db", "--timeout=120s")
    site.kubectl("exec", "db-0", "--", "sh", "-c", "echo kept >/data/word")
    site.kubectl("label", "node", "w1", "team=blue")
    return site


def test_a_node_is_renamed_and_its_stateful_set_finds_its_data(site, capsys):
    with edited(site, workers=[W1 | {"nodename": "w2"}, ip("w2")]):
        assert_refused(site, "another node is named w2")
    site.edit(workers=[W1 | {"nodename": "db1"}, ip("w2")])
    with calling(capsys, "a new name") as calls:
        migrate(site)
    assert calls["failed"] == 0 and data(site) == ("kept", "db1")
    assert site.nodes() == dict.fromkeys(["m1", "db1", "w2"], True) and len(site.get("pv")["items"]) == 1
    assert site.get("node", "db1")["metadata"]["labels"]["team"] == "blue"


def test_a_worker_becomes_a_master_and_goes_back(site, capsys):
    with calling(capsys, "a worker to a master and back") as calls:
        site.edit(masters=[ip("m1"), W1 | {"schedulable": True}], workers=[ip("w2")])
        migrate(site)
        assert etcd_members("m1") == ["db1", "m1"] and data(site) == ("kept", "db1")
        site.edit(masters=[ip("m1")], workers=[W1, ip("w2")])
        migrate(site)
    assert calls["failed"] == 0 and etcd_members("m1") == ["m1"] and data(site) == ("kept", "db1")
    labels = site.get("node", "db1")["metadata"]["labels"]
    assert labels["team"] == "blue" and "node-role.kubernetes.io/control-plane" not in labels
    assert not succeeds("w1", "ls /etc/kubernetes/pki/*.key || ls /var/lib/etcd*/member || ls /var/backups/kbs/*")


def test_roles_and_names_change_together_with_a_kill_in_each_stage(site, capsys):
    with calling(capsys, "roles and names, killed in each stage"):
        site.edit(masters=[{"host": ip("m1"), "nodename": "first"}, W1 | {"schedulable": True, "nodename": "w1"}], workers=[ip("w2")])
        migrate(site, kills=["/save", "nodes/register", "/kubelet-certificate", "/reset", "/volumes", "join/join-etcd", "join/register"])
        assert etcd_members("m1") == ["first", "w1"] and data(site) == ("kept", "w1")
        site.edit(masters=[{"host": ip("m1"), "nodename": "m1"}], workers=[W1, ip("w2")])
        kill_at(site, "kubelet-certificate", then=lambda: reboot("m1"))
    migrate(site, kills=["/etcd-remove", "/reset", "join/join"])
    assert etcd_members("m1") == ["m1"] and data(site) == ("kept", "w1") and site.nodes() == dict.fromkeys(HOSTS, True)


@with_flannel
def test_a_network_that_does_not_work_stops_at_the_first_node_and_the_old_inventory_returns(site, capsys):
    serve_flannel()
    with calling(capsys, "a network that cannot start, and back") as calls:
        with edited(site, network={"cni": "flannel"}, registry={"mirrors": {"ghcr.io": f"http://{GATEWAY}:9"}}):
            assert "put the inventory back" in site.kbs("migrate", "-y", "--timeout", "40s", code=1).text
            assert sum(node["spec"].get("unschedulable", False) for node in site.get("nodes")["items"]) == 1
        migrate(site)
    assert calls["failed"] == 0 and data(site) == ("kept", "w1")
    assert_gone(site, "[Ff]lannel|FLANNEL|kbs-former", *HOSTS)
    site.assert_pods_connect("w1", "w2")


@with_flannel
def test_bridge_becomes_flannel(site, capsys):
    site.edit(network={"cni": "flannel"})
    with calling(capsys, "bridge to flannel, killed") as calls:
        migrate(site, kills=["/save", "network/manifest", "nodes/turn", "nodes/prove", "retire/sweep"])
    assert calls["failed"] == 0
    assert_gone(site, "kbs-pods|proto 107|10-kbs|kbs-former", *HOSTS)
    assert not succeeds("w1", "test -e /etc/kbs/pod-routes || systemctl cat kbs-pod-routes")
    site.assert_pods_connect("w1", "w2")


@with_flannel
def test_flannel_takes_another_range_and_a_second_family_with_a_kill_in_each_stage(site, capsys):
    site.edit(network={"pods": ["10.61.0.0/16", "fd00:61::/56"], "services": ["10.96.0.0/12", "fd00:96::/112"]})
    with calling(capsys, "flannel's range and a second family, killed"):
        migrate(site, kills=["network/manifest", "nodes/network-pods", "/control-plane", "retire/sweep"])
    assert_gone(site, r"\b10\.244\.[0-9]", *HOSTS)
    site.assert_pods_connect("w1", "m1")


@with_flannel
def test_flannel_becomes_none_and_then_bridge(site, capsys):
    with calling(capsys, "flannel to none, and on to bridge"):
        site.edit(network={"cni": "none"})
        for step in ("remove-network", "turn", "sweep"):
            kill_at(site, step)
        assert "no pod network" in site.kbs("migrate", "-y", "--wait-lock", "1m").text and unfinished(site) == {}
        assert_gone(site, r"flannel\.1|flannel-v6|FLANNEL|kube-flannel|10-flannel|^flannel$|cni0|kbs-former", *HOSTS)
        site.edit(network={"cni": "bridge"})
        migrate(site)
    assert data(site) == ("kept", "w1")
    site.assert_pods_connect("w2", "w1")


def test_upgrade_and_restore_work_afterwards(site):
    upgrade_and_restore(site)
    assert data(site) == ("kept", "w1") and sh("w1", "cat /srv/db/word") == "kept"
