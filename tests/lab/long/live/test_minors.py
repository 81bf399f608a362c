"""A cluster goes up two minors with one command, after a canary."""

import pytest
from harness import lab, sh
from scenarios import altered, assert_healthy, edited

pytestmark = [pytest.mark.long, pytest.mark.small]

FIRST, SECOND, THIRD = "1.31.4", "1.32.3", "1.33.4"
REMOVED = "/apis/flowcontrol.apiserver.k8s.io/v1beta3/flowschemas"
KUBELET = "kubelet --version; sha256sum /var/lib/kubelet/{config.yaml,kubeadm-flags.env}"
THROUGH = ("upgrade", "--through-minors", "-y")


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", FIRST, SECOND, THIRD)
    site = new_site(workers=["w1", "w2"], version=FIRST, ignore_checks=["CoreDNSUnsupportedPlugins", "CoreDNSMigration"])
    site.kbs("up")
    site.kbs("plan", "--check")
    site.kubectl("create", "configmap", "from-before", "--from-literal=word=kept")
    site.edit(version=THIRD)
    return site


def kubelets(site):
    return {node["metadata"]["name"]: node["status"]["nodeInfo"]["kubeletVersion"][1:] for node in site.get("nodes")["items"]}


def others():
    """kubeadm 1.33 restarts a master's kubelet, to point it at its own API server."""
    return [sh("m1", KUBELET), sh("w2", f"{KUBELET}; systemctl show -p InvocationID kubelet")]


def test_every_hop_and_node_is_checked_before_the_first(site):
    before = sh("m1", "kubeadm version; cat /etc/kubernetes/manifests/*")
    assert "--through-minors" in site.kbs("upgrade", "-y", code=4).text
    assert site.kbs(*THROUGH, "--plan", "-o", "json").json["hops"] == [SECOND, THIRD]
    with altered("w2", "mkdir -p /var/lib/kbs/cache; mount -t tmpfs -o size=300m small /var/lib/kbs/cache", "umount /var/lib/kbs/cache"):
        assert "/var/lib/kbs/cache has 300 MiB free" in site.kbs(*THROUGH, code=4).text
    with edited(site, version="1.33.99"):
        assert "cannot download" in site.kbs(*THROUGH, code=1).text
    site.kubectl("get", "--raw", REMOVED)
    assert "flowschemas in flowcontrol.apiserver.k8s.io/v1beta3" in site.kbs(*THROUGH, code=4).text
    with edited(site, version=SECOND):
        assert "add RemovedAPI to ignore_checks" in site.kbs("upgrade", "-y", code=4).text
    assert sh("m1", "kubeadm version; cat /etc/kubernetes/manifests/*") == before


def test_a_canary_goes_up_two_minors_and_leaves_the_other_kubelets(site):
    before = others()
    site.kubectl("label", "node", "w1", "canary=yes")
    assert "m1, w2" in site.kbs(*THROUGH, "--limit", "canary=yes", "--ignore-checks", "RemovedAPI").stdout
    assert kubelets(site) == {"m1": FIRST, "w1": THIRD, "w2": FIRST}
    assert THIRD in site.kubectl("get", "--raw", "/version")
    assert others() == before
    site.kbs("status")
    assert site.kbs(*THROUGH, "--limit", "w1", "-o", "json").steps == []


def test_a_later_run_does_the_rest(site):
    site.kbs("upgrade", "-y")
    assert set(kubelets(site).values()) == {THIRD}
    assert site.get("configmap", "from-before")["data"] == {"word": "kept"}
    assert len(sh("m1", "ls -d /etc/kubernetes/tmp/kubeadm-backup-etcd-*").split()) == 1
    assert_healthy(site, "m1", "w1", "w2")
    site.assert_pods_connect("w1", "w2")
    site.kbs("plan", "--check")
