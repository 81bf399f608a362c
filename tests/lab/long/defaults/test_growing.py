"""One master with no key for any default grows to three, and then does without the first."""

import json

import pytest
import yaml
from harness import ip, lab, sh, succeeds, until
from scenarios import assert_reads_secret, await_health, dns_nodes, keys_in_use, make_secret, servers_by_context, up_as_planned

pytestmark = pytest.mark.long

MASTERS = ("m1", "m2", "m3")
EACH = {f"lab/{name}": f"https://{ip(name)}:6443" for name in MASTERS}


@pytest.fixture(scope="module")
def alone(new_site):
    site = new_site(spare=["m2", "m3"])
    site.kbs("up")
    make_secret(site, "early")
    return site


@pytest.fixture(scope="module")
def site(alone):
    """The second master comes by its command, and the third by the inventory."""
    alone.kbs("add-master", ip("m2"))
    assert len(dns_nodes(alone)) == 2 and "lab/m2" in servers_by_context(alone.kubeconfig)
    alone.edit(masters=list(map(ip, MASTERS)))
    alone.kbs("up")
    return alone


def test_one_master_is_encrypted_and_has_one_context(alone):
    assert keys_in_use("m1") == {"kbs-1"}
    assert not succeeds("m1", "grep -rqa plain-early /var/lib/etcd")
    assert list(servers_by_context(alone.kubeconfig)) == ["lab"]
    alone.kbs("plan", "--check")


def test_a_master_that_was_reset_comes_back_with_its_secrets(alone):
    # A reset that was cut off: the restore finishes it, and builds the control plane anew around the data.
    sh("m1", "sed -i 's/^state .*/state leaving/' /var/lib/kbs/record; systemctl stop kubelet; pkill -9 -x kube-apiserver")
    alone.kbs("restore", "--from", ip("m1"), "-y")
    assert_reads_secret(alone, "early", "m1")
    assert sh("m1", "stat -c %a / /etc /etc/kubernetes/pki/ca.key").split() == ["755", "755", "600"]
    assert keys_in_use("m1") == {"kbs-1"}


def test_three_masters_share_the_key_coredns_and_the_kubeconfig(site):
    assert_reads_secret(site, "early", *MASTERS)
    assert len(dns_nodes(site)) == 2
    assert servers_by_context(site.kubeconfig) == EACH | {"lab": f"https://{ip('m1')}:6443"}
    assert yaml.safe_load(site.kubeconfig.read_text())["current-context"] == "lab"
    site.kbs("status")
    site.kbs("plan", "--check")


def crowd_coredns(site):
    """Onto m1, with the other masters left cordoned."""
    site.kubectl("cordon", "m2", "m3")
    site.kubectl("-n", "kube-system", "delete", "pods", "-l", "k8s-app=kube-dns", "--field-selector=spec.nodeName!=m1")
    site.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=120s")
    assert dns_nodes(site) == {"m1"}


def test_status_knows_when_coredns_is_on_one_master_and_up_spreads_it(site):
    try:
        crowd_coredns(site)
        site.kbs("plan", "--check")
        assert "CoreDNS runs only on m1" in site.kbs("status").stderr
    finally:
        site.kubectl("uncordon", "m2", "m3")
    said = until(lambda: site.kbs("status", code=None).stderr.partition("CoreDNS runs only on m1")[2], "status to know", 30)
    assert "run `kbs up`" in said
    site.kbs("status", code=1)
    assert up_as_planned(site) == [("", "dns-spread")]
    assert len(dns_nodes(site)) == 2
    site.kbs("status")


def test_uncordon_spreads_it_too(site):
    try:
        crowd_coredns(site)
        site.kbs("uncordon", "m2")
        assert dns_nodes(site) == {"m1", "m2"}
    finally:
        site.kubectl("uncordon", "m2", "m3")


def test_with_the_first_master_off_lookups_succeed_and_other_contexts_work(site):
    user = site.folder / "ann.kubeconfig"
    user.write_text(site.kbs("kubeconfig", "--user", "ann", "--role", "view").stdout)
    assert servers_by_context(user).items() >= {f"ann@{name}": server for name, server in EACH.items()}.items()
    site.run_pod("client", "m3")
    site.kbs("status")
    lab("power-off", "m1")
    try:
        lookup = ("--context=lab/m2", "exec", "client", "--", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local.")

        def lookups_succeed():
            return all("10.96.0.1\n" in site.kubectl(*lookup, check=False) + "\n" for _ in range(5))

        # The Service keeps m1's pod until the cluster notices that m1 has gone.
        until(lookups_succeed, "five lookups in a row", 150)
        asked = ("--kubeconfig", user, "--context=ann@lab/m3", "get", "pod", "client", "-o", "json")
        assert json.loads(site.kubectl(*asked))["spec"]["nodeName"] == "m3"
    finally:
        lab("power-on", "m1")
    await_health(site)
    site.kubectl("delete", "pod", "client")


def test_a_drained_masters_context_goes_and_the_operators_own_stays(site):
    site.kubectl("config", "set-context", "mine", "--cluster=lab/m2", "--user=lab-admin")
    site.kbs("drain", "-y", "m1")
    assert servers_by_context(site.kubeconfig).keys() == {"lab", "lab/m2", "lab/m3", "mine"}
    until(lambda: dns_nodes(site) == {"m2", "m3"}, "CoreDNS on both masters", 30)
    assert_reads_secret(site, "early", "m2", "m3")
