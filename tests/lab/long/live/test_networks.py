"""Cilium's and Calico's own charts, as kbs fits them. Their pods never start: the lab has no images for them.

docs/contributing/testing.md says what the folder in KBS_LAB_CHARTS holds.
"""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
import yaml
from harness import GATEWAY, STATE, sh, succeeds
from migrating import migrate
from scenarios import Run, edited

FOLDER = Path(os.environ.get("KBS_LAB_CHARTS", ""))
pytestmark = [
    pytest.mark.long,
    pytest.mark.small,
    pytest.mark.skipif("KBS_LAB_CHARTS" not in os.environ, reason="KBS_LAB_CHARTS is not set"),
]

PODS = ["10.244.0.0/16", "fd00:244::/56"]
FITTED = {"pods": PODS, "services": ["10.96.0.0/12", "fd00:96::/108"], "mtu": 1400, "kube_proxy": False}
# What their pods would have left.
LEFT = {
    "cilium": ("cilium_host", "CILIUM_INPUT", "/etc/cni/net.d/05-cilium.conflist"),
    "calico": ("vxlan.calico", "cali-INPUT", "/etc/cni/net.d/10-calico.conflist"),
}


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site()
    entries = {}
    for archive in FOLDER.glob("*.tgz"):
        name, _, version = archive.stem.rpartition("-")
        entries[name] = [{"version": version, "urls": [archive.name]}]
    for repository in ("helm.cilium.io", "docs.tigera.io/calico/charts"):
        served = shutil.copytree(FOLDER, STATE / "www" / repository, dirs_exist_ok=True)
        (served / "index.yaml").write_text(yaml.safe_dump({"entries": entries}))
    site.edit(registry={"mirrors": {"quay.io": f"http://{GATEWAY}:5000"}})
    return site


def install(site, **network):
    """Runs `up` as far as its wait for the pods."""
    site.edit(network=None)
    site.edit(network=network, kubeadm={"proxy": None if "kube_proxy" in network else {"conntrack": {"maxPerCore": 0}}})
    with Run(site, "up") as run:
        assert run.watch(lambda: "ready: wait" in run.stderr), run.stderr
    site.kubeconfig.write_text(site.kbs("kubeconfig").stdout)
    assert not {"chart", "manifest"} & {step for _, step in site.kbs("plan", "-o", "json").steps}


@contextlib.contextmanager
def leftovers(name):
    """Puts them on the host, and the block must remove them."""
    link, chain, config = LEFT[name]
    sh("m1", f"ip link add {link} type bridge; iptables -N {chain}; iptables -A INPUT -j {chain}; mkdir -p /run/{name}; touch {config}")
    yield
    assert not succeeds("m1", f"ip link show {link} || iptables -S {chain} || test -e {config} || test -e /run/{name}")


def take_down(site, name):
    with leftovers(name):
        site.kbs("down", "-y", "--wait-lock", "1m")


@pytest.mark.parametrize("settings", [{}, FITTED], ids=["plain", "fitted"])
def test_cilium(site, settings):
    install(site, cni="cilium", values={"debug": {"enabled": True}}, **settings)
    config = site.get("-n", "kube-system", "configmap", "cilium-config")["data"]
    assert (config["ipam"], config["debug"]) == ("kubernetes", "true")
    assert config["kube-proxy-replacement"] == config["enable-ipv6"] == str(bool(settings)).lower()
    assert config.get("mtu") == ("1450" if settings else None)
    [agent] = site.get("-n", "kube-system", "daemonset", "cilium")["spec"]["template"]["spec"]["containers"]
    assert ({"name": "KUBERNETES_SERVICE_PORT", "value": "7445"} in agent["env"]) == bool(settings)
    take_down(site, "cilium")


@pytest.mark.parametrize("settings", [{}, FITTED], ids=["plain", "fitted"])
def test_calico(site, settings):
    install(site, cni="calico", values={"installation": {"controlPlaneReplicas": 1}}, **settings)
    spec = site.get("installation", "default")["spec"]
    network = spec["calicoNetwork"]
    assert [pool["cidr"] for pool in network["ipPools"]] == (PODS if settings else PODS[:1])
    assert network["nodeAddressAutodetectionV4"] == {"kubernetes": "NodeInternalIP"} and spec["controlPlaneReplicas"] == 1
    assert (network.get("mtu"), network.get("linuxDataplane")) == ((1400, "BPF") if settings else (None, None))
    assert ("7445" in site.kubectl("-n", "tigera-operator", "get", "configmaps", "-o", "yaml")) == bool(settings)
    take_down(site, "calico")


@pytest.mark.parametrize("name", LEFT)
def test_a_migration_installs_it_stops_at_the_first_node_and_returns(site, name):
    site.edit(network=None, kubeadm={"proxy": {"conntrack": {"maxPerCore": 0}}})
    site.edit(network={"cni": "bridge"})
    site.kbs("up")
    release = next(FOLDER.glob(f"{'tigera-operator' if name == 'calico' else name}-*.tgz")).stem.rpartition("-")[2]
    with edited(site, network={"cni": name, "version": release.lstrip("v"), "kube_proxy": False}):
        assert "the new pod network does not work here" in site.kbs("migrate", "-y", "--timeout", "45s", code=1).text
    assert name in site.kubectl("get", "secrets", "-A", "-l", "owner=helm") and "kube-proxy" not in site.kubectl("get", "daemonsets", "-A")
    with leftovers(name):
        migrate(site)
    assert not site.kubectl("get", "secrets", "-A", "-l", "owner=helm")
    assert [one["metadata"]["name"] for one in site.get("daemonsets,deployments", "-A")["items"]] == ["kube-proxy", "coredns"]
    site.assert_pods_connect("m1", "m1")
