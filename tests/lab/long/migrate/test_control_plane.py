"""The API's endpoint changes its kind, and an external etcd moves onto the masters."""

import os
import shutil
import subprocess

import pytest
from harness import GATEWAY, HERE, STATE, ip, lab, octet, reboot, sh, succeeds, until
from migrating import assert_gone, assert_refused, calling, kill_at, migrate, serve, unfinished, upgrade_and_restore, writing
from scenarios import (
    api_answers,
    assert_healthy,
    assert_reads_secret,
    await_health,
    certificate,
    edited,
    etcd_members,
    make_secret,
)

pytestmark = pytest.mark.long

VIP = "10.214.0.100"
MASTERS = ("m1", "m2", "m3")
HOSTS = (*MASTERS, "w1")


def start_etcd(site):
    """On a host that is no node, with a CA of its own."""
    server, disk = f"https://{ip('w9')}:2379", STATE / "hosts/w9/root"
    certificate(site.folder, "etcd-ca")
    certificate(site.folder, "etcd", "etcd-ca", ip("w9"))
    certificate(site.folder, "client", "etcd-ca")
    for file in (STATE / "base/usr/bin/etcd", *site.folder.glob("etcd*")):
        shutil.copy(file, disk / "root")
    tls = "--client-cert-auth --trusted-ca-file /root/etcd-ca.crt --cert-file /root/etcd.crt --key-file /root/etcd.key"
    sh("w9", f"systemd-run -q /root/etcd --data-dir /var/lib/etcd --listen-client-urls {server} --advertise-client-urls {server} {tls}")
    login = {"endpoints": [server], "ca": "etcd-ca.crt", "cert": "client.crt", "key": "client.key"}
    site.edit(etcd=login, ignore_checks=["ExternalEtcdVersion"], kubeadm={"cluster": {"etcd": None}})


def move_etcd_while_writing(site, capsys, masters, move):
    make_secret(site, "before")
    site.edit(etcd="off", kubeadm={"cluster": {"etcd": {"local": {"imageTag": "3.5.16-0"}}}})
    assert "`kbs migrate`" in site.kbs("up", code=4).text
    with writing(site, capsys, masters):
        move()
        lab("power-off", "w9")
    assert etcd_members("m1") == list(masters)
    assert_reads_secret(site, "before", *masters)


class TestThreeMasters:
    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, new_site):
        lab("build", "1.33.4")
        site = new_site(MASTERS, ["w1"], spare=["w9"], schedulable=True, version="1.33.4")
        start_etcd(site)
        site.kbs("up")
        serve(site)
        return site

    def test_an_external_etcd_moves_onto_the_masters(self, site, capsys):
        with calling(capsys, "etcd", "w1") as calls:
            move_etcd_while_writing(site, capsys, MASTERS, lambda: migrate(site))
        assert calls["failed"] == 0
        assert_healthy(site, *HOSTS)

    def test_the_balancer_becomes_a_virtual_ip_that_outlives_its_master(self, site, capsys):
        site.edit(api={"vip": VIP})
        with calling(capsys, "the balancer to a virtual IP", "w1") as calls:
            migrate(site)
        assert calls["failed"] == 0 and VIP in site.kubeconfig.read_text()
        assert_gone(site, r"127\.0\.0\.1:7445", *HOSTS)
        assert not succeeds("w1", "systemctl cat kbs-balancer || pgrep haproxy")
        [holder] = [name for name in MASTERS if VIP in sh(name, "ip address")]
        lab("power-off", holder)
        until(lambda: api_answers(site), "the same kubeconfig to work", 60)
        lab("power-on", holder)
        await_health(site)

    def test_it_goes_back_with_a_kill_in_each_stage(self, site, capsys):
        site.edit(api=None)
        assert "`api: off`" in site.kbs("migrate").text
        site.edit(api="off")
        kills = ["/save", "prepare/balancer", "endpoint/endpoint", "endpoint/kube-proxy", "control-plane/health/endpoint", "retire/vip"]
        with calling(capsys, "the virtual IP to the balancer, killed in each stage", "w1") as calls:
            migrate(site, kills=kills)
        assert calls["failed"] == 0
        assert_gone(site, VIP, *HOSTS)
        assert not succeeds("m1", "pgrep keepalived")

    def test_upgrade_and_restore_work_afterwards(self, site):
        upgrade_and_restore(site)


@pytest.mark.small
def test_etcd_s_move_is_killed_in_each_step_and_loses_its_power(new_site, capsys):
    site = new_site(["m1", "m2"], spare=["w9"])
    start_etcd(site)
    site.kbs("up")

    def move():
        for step in ("etcd-stage", "etcd-trial", "etcd-fence"):
            kill_at(site, step)
        kill_at(site, "etcd-seed", then=lambda: reboot("m1", "m2"))
        assert unfinished(site) == {"migrate": "etcd"}
        site.kbs("up", code=4)
        assert "a migration is unfinished" in site.kbs("drain", "m2", "-y", code=4).text
        assert "a migration is unfinished" not in site.kbs("readdress", "--plan", code=None).text
        migrate(site, kills=["/etcd-join", "/settings"])

    move_etcd_while_writing(site, capsys, ("m1", "m2"), move)
    with edited(site, etcd={"endpoints": [f"https://{ip('w9')}:2379"]}, kubeadm={"cluster": {"etcd": None}}):
        assert_refused(site, "only onto the masters")


@pytest.mark.small
def test_an_adopted_cluster_with_no_endpoint_gets_one_and_then_a_second_master(new_site, capsys):
    site = new_site(["m1"], ["w1", "w2"], spare=["m2"])
    by_hand = [HERE / "by-hand", str(octet("m1")), f"{octet('w1')} {octet('w2')}"]
    subprocess.run(by_hand, env=os.environ, check=True, stdin=subprocess.DEVNULL, timeout=600)
    kubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system"
    sh("m1", f"{kubectl} get configmap kubeadm-config -o yaml | grep -v controlPlaneEndpoint | {kubectl} replace -f -")
    site.edit(version=None, network=None, manifests=None, kubeadm=None)
    site.kbs("up")
    serve(site)
    assert "`kbs migrate`" in site.kbs("add-master", ip("m2"), code=4).text
    with calling(capsys, "an endpoint that does not work, back, and then a virtual IP") as calls:
        with edited(site, api={"external": f"{GATEWAY}:6444"}):
            assert "No node was changed" in site.kbs("migrate", "-y", "--timeout", "20s", code=1).text
        migrate(site)
        site.edit(api={"vip": VIP})
        migrate(site)
        site.kbs("add-master", ip("m2"))
    assert calls["failed"] == 0 and f"https://{VIP}:6443" in sh("w1", "cat /etc/kubernetes/kubelet.conf")
    assert_healthy(site, "m1", "m2", "w1", "w2")
