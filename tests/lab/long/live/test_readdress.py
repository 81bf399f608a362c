"""Nodes move to new addresses: a worker, a master, a whole site, the only master, and the API's own address."""

import os
import subprocess

import pytest
from harness import HERE, STATE, ip, octet, renumber, sh, succeeds
from scenarios import FIREWALLD, UFW, Run, advised, ask_etcd, assert_healthy, cluster_id, errors, refresh_kubeconfig, warnings

pytestmark = pytest.mark.long

MASTERS = ("m1", "m2", "m3")
HOSTS = (*MASTERS, "w1")


def relist(site, masters, workers):
    site.edit(masters=list(map(ip, masters)), workers=list(map(ip, workers)))


def addresses(site):
    return {node["metadata"]["name"]: node["status"]["addresses"][0]["address"] for node in site.get("nodes")["items"]}


def assert_moved(site, *names, prefix="10.214.0."):
    """Every witness gives the hosts' present addresses, and the cluster works and needs nothing."""
    masters = [name for name in names if name.startswith("m")]
    assert_healthy(site, *names)
    assert addresses(site) == {name: f"{prefix}{octet(name)}" for name in names}
    members = ask_etcd(masters[0], "cluster/member/list", {})["members"]
    assert {one["name"]: one["peerURLs"] for one in members} == {name: [f"https://{prefix}{octet(name)}:2380"] for name in masters}
    for name in masters:
        assert site.kubectl("get", "--raw", "/livez/ping", f"--server=https://{prefix}{octet(name)}:6443") == "ok"
        assert "kbs-readdress" not in sh(name, "iptables -t nat -S")
    site.assert_pods_connect(names[0], names[-1])
    site.kbs("plan", "--check")


def saved_copies():
    return [path for name in MASTERS for path in sh(name, "ls /var/backups/kbs/*.before-readdress.backup", check=False).split()]


class TestThreeMasters:
    @pytest.fixture(scope="class")
    def site(self, new_site):
        site = new_site(MASTERS, ["w1"], kubeadm={"kubelet": {"serverTLSBootstrap": True}})
        sh("m2", UFW)
        sh("m3", FIREWALLD)
        site.kbs("up")
        site.kubectl("create", "configmap", "from-before", check=False)
        return site

    def test_with_no_address_changed_nothing_is(self, site):
        assert site.kbs("readdress", "-o", "json").steps == []

    def test_a_worker_moves_as_every_command_advises(self, site):
        old = ip("w1")
        renumber(w1=octet("w1") + 20)
        assert "kbs readdress" in site.kbs("status", code=1).text
        relist(site, MASTERS, ["w1"])
        for command, code in (("status", 1), ("doctor", 1), ("plan", 4), ("up", 4), ("reboot", 4)):
            assert f"from {old} to {ip('w1')}" in (said := errors(site.kbs(command, "-o", "json", code=code), "w1"))
        assert ip("w1") in site.kbs("readdress", "--plan").stdout and addresses(site)["w1"] == old
        site.kbs(*advised(said, "kbs readdress")[1:])
        assert_moved(site, *HOSTS)
        assert old not in sh("m2", "ufw show added") + sh("m3", "firewall-cmd --list-all-policies")

    def test_one_master_of_three_moves(self, site):
        old = ip("m2")
        renumber(m2=octet("m2") + 20)
        relist(site, MASTERS, ["w1"])
        site.kbs("readdress", old)
        assert_moved(site, *HOSTS)
        assert len(saved_copies()) == 1
        assert not succeeds("m2", f"grep -rqwF {old} /etc/kubernetes /etc/kbs /var/lib/kubelet/kubeadm-flags.env")
        certificates = sh(
            "m2", "cd /etc/kubernetes/pki; for name in apiserver etcd/{server,peer}; do openssl x509 -text -in $name.crt; done"
        )
        assert old not in certificates

    def test_every_host_moves_at_once_though_two_masters_swap_and_kbs_is_killed_in_each_step(self, site):
        identity, copies = cluster_id(site), len(saved_copies())
        renumber(m1=octet("m3"), m3=octet("m1"), m2=octet("m2") + 20, w1=octet("w1") + 20)
        relist(site, MASTERS, ["w1"])
        assert "kbs restore" not in site.kbs("up", code=4).text
        for step in ("save", "certs", "firewall", "etcd-detours", "readdress", "etcd-peers", "network-pods", "pod-routes"):
            with Run(site, "readdress", "--wait-lock", "1m") as run:
                assert run.watch(lambda step=step, run=run: f"] {step}: " in run.stderr, 400), f"kbs ended before {step}"
            if step == "etcd-peers":
                assert "kbs readdress" in site.kbs("up", "--wait-lock", "1m", code=4).text
        site.kbs("readdress", "--wait-lock", "1m")
        assert_moved(site, *HOSTS)
        assert cluster_id(site) == identity and site.get("configmap", "from-before")
        assert len(saved_copies()) == copies + 1

    def test_a_running_cluster_moves_to_another_network(self, site):
        site.edit(network={"nodes": "10.214.1.0/24"})
        assert "kbs readdress" in warnings(site.kbs("status", "-o", "json"), "m1")
        site.kbs("readdress")
        for name in MASTERS:
            sh(name, "ufw allow from 10.214.1.1 || firewall-cmd --add-port 6443/tcp || true")
        assert_moved(site, *HOSTS, prefix="10.214.1.")


@pytest.mark.small
def test_the_only_master_moves_and_then_the_floating_address(new_site):
    site = new_site(workers=["w1"], api={"vip": "10.214.0.100"})
    site.kbs("up")
    renumber(m1=51)
    relist(site, ["m1"], ["w1"])
    site.kbs("readdress")
    assert_moved(site, "m1", "w1")

    site.edit(api={"vip": "10.214.0.101"})
    assert "10.214.0.101" in site.kbs("readdress", code=4).text
    site.kbs("readdress", "-y")
    assert "10.214.0.101" in site.kubeconfig.read_text()
    assert "10.214.0.100" not in sh("m1", "ip address") + site.kubectl("get", "configmaps", "-A", "-o", "yaml")
    assert_moved(site, "m1", "w1")


@pytest.mark.small
def test_an_adopted_cluster_whose_endpoint_is_its_master_moves(new_site):
    site = new_site(workers=["w1"])
    subprocess.run(
        [HERE / "by-hand", str(octet("m1")), str(octet("w1"))], env=os.environ, check=True, stdin=subprocess.DEVNULL, timeout=600
    )
    site.edit(**dict.fromkeys(site.inventory.keys() - {"ssh", "masters", "workers"}))
    site.kubeconfig.write_text((STATE / "by-hand.kubeconfig").read_text())
    renumber(m1=51, w1=61)
    relist(site, ["m1"], ["w1"])
    site.kbs("readdress")
    refresh_kubeconfig(site)
    assert "10.214.0.11:" not in site.kubectl("get", "configmaps", "-A", "-o", "yaml")
    assert_moved(site, "m1", "w1")
