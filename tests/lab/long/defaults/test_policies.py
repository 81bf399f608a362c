"""NetworkPolicies with the default pod network. The worker is the virtual machine, whose kernel has nft_queue."""

import os

import pytest
from harness import GATEWAY, SERVE, ip, lab, pod, resource, sh, start, succeeds, until
from scenarios import APT, errors, serve_flannel

pytestmark = [
    pytest.mark.long,
    pytest.mark.small,
    pytest.mark.skipif("KBS_LAB_FLANNEL" not in os.environ, reason="KBS_LAB_FLANNEL is not set"),
]

SLOW = ("--timeout", "25m")
MODULES_FILE = "/etc/modules-load.d/kbs-policies.conf"


def policy(name, **spec):
    spec |= {"podSelector": {"matchLabels": {"app": "server"}}, "policyTypes": ["Ingress"]}
    return resource("networking.k8s.io/v1", "NetworkPolicy", name, spec=spec)


def reaches(site, client):
    fetch = ("busybox", "timeout", "8", "wget", "-qO-", f"http://{site.server}:8080")
    return site.kubectl("exec", client, "--", *fetch, check=False) == "hello"


def containers_lack_the_queue():
    """They share the kernel of the machine that runs the lab."""
    return succeeds("m1", "gzip -dc /proc/config.gz | grep 'CONFIG_NFT_QUEUE is not set'")


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", "vm")
    site = new_site(schedulable=True, network=None, registry={"mirrors": {"ghcr.io": f"http://{GATEWAY}:5000"}})
    serve_flannel()
    site.first_up = site.kbs("up")
    start("w1:vm")
    site.edit(workers=[ip("w1")])
    site.kbs("up", "-y", *SLOW)
    site.apply(pod("server", "w1", SERVE), pod("friend", "m1"), pod("stranger", "m1"))
    until(lambda: all(one["status"]["phase"] == "Running" for one in site.get("pods")["items"]), "the pods", 900)
    site.server = site.get("pod", "server")["status"]["podIP"]
    until(lambda: reaches(site, "friend") and reaches(site, "stranger"), "the server to answer", 300)
    return site


def test_with_no_policy_the_cluster_is_healthy(site):
    assert ("NetworkPolicies are not enforced on m1" in site.first_up.text) == containers_lack_the_queue()
    assert "nft_queue" in sh("w1", f"test -d /sys/module/nft_queue; cat {MODULES_FILE}")
    site.kbs("status", *SLOW)
    site.kbs("plan", "--check", *SLOW)


def test_a_policy_denies_and_another_allows(site):
    try:
        site.apply(policy("deny"))
        until(lambda: not reaches(site, "friend") and not reaches(site, "stranger"), "the denial", 300)
        site.apply(policy("allow", ingress=[{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}]))
        until(lambda: reaches(site, "friend"), "the friend to be let in", 300)
        assert not reaches(site, "stranger") and reaches(site, "friend")

        lacks = containers_lack_the_queue()
        status = site.kbs("status", "-o", "json", *SLOW, code=int(lacks))
        assert not lacks or "CONFIG_NFT_QUEUE" in errors(status, "m1") and errors(status, "w1") == ""
    finally:
        site.kubectl("delete", "networkpolicies", "--all")


def test_declining_lets_traffic_through_and_leaves_nothing(site):
    try:
        site.apply(policy("deny"))
        until(lambda: not reaches(site, "stranger"), "the denial", 300)
        site.edit(network={"policies": False})
        site.kbs("up", *SLOW)
        until(lambda: reaches(site, "stranger"), "the stranger to be let in", 60)
        kinds = "daemonsets,pods,serviceaccounts,clusterroles,clusterrolebindings"
        assert site.kubectl("get", kinds, "-A", "-l", "k8s-app=kbs-network-policies", "-o", "name") == ""
        site.kbs("status", *SLOW)
        site.kbs("plan", "--check", *SLOW)
        # Only now, so that kbs had to do without it.
        sh("w1", f"test ! -e {MODULES_FILE}; {APT} nftables", seconds=900)
        assert "kube-network-policies" not in sh("w1", "nft list tables")
    finally:
        site.kubectl("delete", "networkpolicies", "--all")
