"""Two clusters whose inventories include one file, and a pool with its own kubelet settings."""

import pytest
import yaml
from harness import VERSION, Site, ip, lab, until
from scenarios import assert_healthy, up_as_planned, warnings

pytestmark = [pytest.mark.long, pytest.mark.small]

OLD = "1.33.4"
SETTINGS = {"version": OLD, "ignore_checks": ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"]}


@pytest.fixture(scope="module")
def common(new_site):
    """The lab's settings, a manifest beside them, and a pool with no hosts."""
    lab("build", OLD)
    shared = new_site(spare=["m2", "w1"], **SETTINGS)
    (shared.folder / "marker.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: shared, namespace: default}}\n")
    shared.edit(masters=None, manifests=[*shared.inventory["manifests"], "marker.yaml"], kubeadm={"kubelet": {"maxPods": 80}})
    shared.edit(workers=[{"pool": "db", "kubelet": {"maxPods": 50}}])
    return shared.path.rename(shared.folder / "common.yaml")


def including(common, name, master):
    (folder := common.parent / name).mkdir()
    site = Site(folder)
    site.path.write_text(yaml.safe_dump({"include": ["../common.yaml"], "masters": [ip(master)]}))
    return site


@pytest.fixture(scope="module")
def prod(common):
    return including(common, "prod", "m1")


@pytest.fixture(scope="module")
def staging(common):
    return including(common, "staging", "m2")


def max_pods(site, node):
    return int(site.get("node", node)["status"]["capacity"]["pods"])


def test_two_inventories_that_include_one_file_build_two_clusters(prod, staging):
    for site, master in ((prod, "m1"), (staging, "m2")):
        site.kbs("up", "-q")
        assert_healthy(site, master)
        assert max_pods(site, master) == 80
        site.get("configmap", "shared")
    staging.kbs("plan", "--check")
    staging.kbs("down", "-y")


def test_a_worker_joins_with_its_pools_settings(prod, common):
    shared = common.read_text()
    prod.kbs("add-worker", ip("w1"), "--pool", "db")
    assert (max_pods(prod, "w1"), max_pods(prod, "m1")) == (50, 80)
    assert prod.get("node", "w1")["metadata"]["labels"]["kbs/pool"] == "db"
    assert prod.inventory["workers"] == [{"pool": "db", "hosts": [ip("w1")]}] and common.read_text() == shared
    assert prod.kbs("exec", "--limit", "db", "--", "hostname").stdout.split()[-1] == "w1"
    assert not warnings(prod.kbs("plan", "--check", "-o", "json"), "w1")


def test_an_upgrade_keeps_them(prod):
    prod.edit(version=VERSION)
    upgrade = prod.kbs("upgrade", "-y", "-o", "json")
    assert (ip("w1"), "kubelet-config") not in upgrade.steps, "kubeadm dropped them, and kbs put them back"
    assert max_pods(prod, "w1") == 50
    prod.kbs("plan", "--check")


def test_a_change_is_applied_and_a_removal_is_taken_back(prod, common):
    pool = {"pool": "db", "hosts": [ip("w1")]}
    prod.edit(workers=[pool | {"kubelet": {"maxPods": 60}}])
    assert up_as_planned(prod) == [(ip("w1"), "kubelet-config")]
    until(lambda: max_pods(prod, "w1") == 60, "the pool's new maxPods")

    # Without a value for the whole cluster, only the host's record says that the field was the inventory's.
    shared = yaml.safe_load(common.read_text())
    del shared["workers"], shared["kubeadm"]["kubelet"]
    common.write_text(yaml.safe_dump(shared))
    prod.edit(workers=[pool])
    assert (ip("w1"), "kubelet-config") in up_as_planned(prod)
    until(lambda: max_pods(prod, "w1") == 80, "the cluster's maxPods")
