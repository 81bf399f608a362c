"""The default pod network, behind firewalls. docs/contributing/testing.md says what the folder in KBS_LAB_FLANNEL holds."""

import os

import pytest
from harness import GATEWAY, SERVE, ip, sh, succeeds
from scenarios import (
    FIREWALLD,
    UFW,
    answers,
    assert_cluster_traffic_passes,
    assert_firewalls_hold,
    assert_untouched,
    errors,
    firewall_rules,
    in_background,
    serve_flannel,
)

pytestmark = [
    pytest.mark.long,
    pytest.mark.small,
    pytest.mark.skipif("KBS_LAB_FLANNEL" not in os.environ, reason="KBS_LAB_FLANNEL is not set"),
]


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(workers=["w1"], spare=["w2"], network=None, registry={"mirrors": {"ghcr.io": f"http://{GATEWAY}:5000"}})
    serve_flannel()
    sh("m1", FIREWALLD)
    sh("w1", UFW)
    site.found = {name: firewall_rules(name) for name in ("m1", "w1")}
    return site


def test_up_through_both_firewalls(site):
    site.kbs("up")
    assert succeeds("w1", "test -e /sys/class/net/flannel.1")
    assert_cluster_traffic_passes(site, "m1", "w1")
    assert not any(answers(None, ip("m1"), port) for port in (2379, 2380))
    site.kbs("plan", "--check")


def test_its_port_must_be_free_on_a_new_worker(site):
    with in_background("w2", "squatter", "exec systemd-socket-activate -l 8081 -a /bin/true"):
        assert "Port-8081" in errors(site.kbs("add-worker", ip("w2"), "-o", "json", code=1), "w2")
    assert_untouched("w2")
    site.kbs("add-worker", ip("w2"))
    site.assert_pods_connect("w1", "w2")
    site.assert_pods_connect("w2", "m1")
    site.kbs("drain", "-y", "w2")
    assert not succeeds("w2", "ls /run/flannel/* || ls /etc/cni/net.d/* || ip link | grep -E 'flannel|cni0'")


def test_a_new_mtu_is_in_effect_when_up_returns(site):
    site.run_pod("old", "w1", SERVE)
    site.edit(network={"mtu": 1300})
    site.kbs("up")
    for name in ("m1", "w1"):
        assert sh(name, "cat /sys/class/net/{flannel.1,cni0}/mtu; grep MTU /run/flannel/subnet.env").split() == [
            "1300",
            "1300",
            "FLANNEL_MTU=1300",
        ]
    assert site.kubectl("exec", "old", "--", "cat", "/sys/class/net/eth0/mtu") == "1300"
    site.kubectl("delete", "pod", "old")
    site.kbs("plan", "--check")


def test_each_node_has_the_enforcer_of_policies_and_it_comes_back(site):
    site.kubectl("-n", "kube-system", "delete", "daemonset", "kbs-network-policies")
    site.kbs("plan", "--check", code=5)
    site.kbs("up")
    site.kubectl("-n", "kube-system", "rollout", "status", "daemonset/kbs-network-policies", "--timeout=120s")
    assert site.get("-n", "kube-system", "daemonset", "kbs-network-policies")["status"]["numberReady"] == 2


def test_it_holds_after_a_reload_and_a_power_cut(site):
    assert_firewalls_hold(site)


def test_down_leaves_the_rules_as_it_found_them(site):
    site.kbs("down", "-y")
    assert {name: firewall_rules(name) for name in site.found} == site.found


def test_the_same_hosts_take_other_ranges_with_ipv6_first(site):
    site.edit(network={"mtu": None, "pods": ["fd00:245::/56", "10.245.0.0/16"], "services": ["fd00:96::/108", "10.96.0.0/12"]})
    site.kbs("up")
    site.assert_pods_connect("w1", "m1")
    assert "10.245." in sh("m1", "ip address show cni0")
    site.kbs("plan", "--check")
