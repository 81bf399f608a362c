"""A virtual machine on which SELinux enforces Debian's policy, with each way to the API. All that it does is slow."""

import pytest
from harness import ip, lab, reboot, sh, start, succeeds, until
from scenarios import await_health

pytestmark = [pytest.mark.long, pytest.mark.small]

SLOW = ("--timeout", "25m")
VIP = "10.214.0.100"
# The policy stops the program that reads the machine's address from the kernel's command line.
ENFORCE = """
cp /run/systemd/network/*.network /etc/systemd/network
sed -i 's/^SELINUX=.*/SELINUX=enforcing/' /etc/selinux/config
setenforce 1
"""
NO_HAPROXY = "printf 'Package: haproxy\\nPin: release *\\nPin-Priority: -1\\n' >/etc/apt/preferences.d/no-haproxy"


def join_machine(new_site, preparation="", **settings):
    """As a worker: an emulated control plane is too slow for its own probes."""
    lab("build", "vm")
    site = new_site(schedulable=True, **settings)
    site.kbs("up")
    start("w1:vm")
    sh("w1", ENFORCE + preparation)
    site.kbs("add-worker", ip("w1"), *SLOW)
    return site


def assert_works(site):
    assert sh("w1", "getenforce") == "Enforcing"
    await_health(site, 900)
    site.assert_pods_connect("w1", "m1")
    # A subPath is mounted through the kubelet's own /proc, which asks the most of the policy.
    mount = {"volumeMounts": [{"name": "ca", "mountPath": "/ca.crt", "subPath": "ca.crt"}]}
    volumes = [{"name": "ca", "configMap": {"name": "kube-root-ca.crt"}}]
    site.run_pod("reader", "w1", container=mount, volumes=volumes)
    assert "CERTIFICATE" in site.kubectl("exec", "reader", "--", "cat", "/ca.crt")
    site.kbs("plan", "--check", *SLOW)


def test_with_haproxy(new_site):
    site = join_machine(new_site)
    assert set(sh("w1", "ps -o label= -C haproxy | cut -d: -f3").split()) == {"haproxy_t"}
    assert_works(site)


def test_without_haproxy_also_after_a_power_cut(new_site):
    site = join_machine(new_site, NO_HAPROXY)
    sh("w1", "sync")
    reboot("w1")
    until(lambda: succeeds("w1", "curl -ksf -m 20 https://127.0.0.1:7445/readyz"), "the balancer", 600)
    assert not succeeds("w1", "command -v haproxy || getsebool -a | grep 'proxyd.* on'")
    assert_works(site)


def test_with_a_floating_address(new_site):
    site = join_machine(new_site, api={"vip": VIP})
    assert VIP in sh("w1", "grep server: /etc/kubernetes/kubelet.conf")
    assert_works(site)
