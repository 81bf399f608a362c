"""A virtual machine on which SELinux enforces Debian's policy, with each way to the API. All that it does is slow."""

import pytest
from harness import ip, lab, sh, start, succeeds, until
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
# An emulated control plane starts slowly, and would lose its leases.
NO_LEASE = {"extraArgs": [{"name": "leader-elect", "value": "false"}]}
PATIENT = {
    "init": {"timeouts": {"controlPlaneComponentHealthCheck": "20m", "kubernetesAPICall": "10m"}},
    "cluster": {"encryptionAlgorithm": "ECDSA-P256", "controllerManager": NO_LEASE, "scheduler": NO_LEASE},
}
NO_HAPROXY = "printf 'Package: haproxy\\nPin: release *\\nPin-Priority: -1\\n' >/etc/apt/preferences.d/no-haproxy"


def domains(name, program):
    return set(sh(name, f"ps -o label= -C {program} | cut -d: -f3").split())


def assert_works(site, name, client):
    assert sh(name, "getenforce") == "Enforcing"
    await_health(site, 900)
    site.assert_pods_connect(name, client)
    # A subPath is mounted through the kubelet's own /proc, which asks the most of the policy.
    mount = {"volumeMounts": [{"name": "ca", "mountPath": "/ca.crt", "subPath": "ca.crt"}]}
    volumes = [{"name": "ca", "configMap": {"name": "kube-root-ca.crt"}}]
    site.run_pod("reader", name, container=mount, volumes=volumes)
    assert "CERTIFICATE" in site.kubectl("exec", "reader", "--", "cat", "/ca.crt")
    site.kubectl("delete", "pod", "reader")
    site.kbs("plan", "--check", *SLOW)


@pytest.fixture(scope="module", autouse=True)
def image():
    lab("build", "vm")


@pytest.fixture
def site(new_site):
    site = new_site(schedulable=True)
    site.kbs("up")
    start("w1:vm")
    sh("w1", ENFORCE)
    return site


def test_with_haproxy(site):
    site.kbs("add-worker", ip("w1"), *SLOW)
    assert domains("w1", "haproxy") == {"haproxy_t"}
    assert_works(site, "w1", "m1")


def test_without_haproxy_also_after_a_power_cut(site):
    sh("w1", NO_HAPROXY)
    site.kbs("add-worker", ip("w1"), *SLOW)
    sh("w1", "sync")
    lab("power-off", "w1")
    lab("power-on", "w1")
    until(lambda: succeeds("w1", "curl -ksf -m 20 https://127.0.0.1:7445/readyz"), "the balancer", 600)
    assert not succeeds("w1", "command -v haproxy || getsebool -a | grep 'proxyd.* on'")
    assert_works(site, "w1", "m1")


def test_as_the_master_that_holds_a_floating_address(new_site):
    site = new_site(masters=["m1:vm"], workers=["w1"], api={"vip": VIP}, ignore_checks=["NumCPU"], kubeadm=PATIENT)
    sh("m1", ENFORCE)
    site.kbs("up", *SLOW)
    assert VIP in sh("m1", "ip -br address show eth0")
    assert_works(site, "m1", "w1")
