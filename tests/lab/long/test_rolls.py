"""A roll over three masters and a worker loses the lock, and then the master that it works through. Then components break."""

import contextlib
import json
import signal

import pytest
from breakages import SLOW_TO_RECOVER, assert_named_while_broken
from harness import VERSION, ip, lab, sh, succeeds, until
from scenarios import Run, altered, assert_healthy, await_health, edited, process

pytestmark = pytest.mark.long

MASTERS = ("m1", "m2", "m3")


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(MASTERS, ["w1"])
    site.kbs("up")
    return site


@contextlib.contextmanager
def held_upgrade(site):
    """Finishes an upgrade that was cut off on w1, and holds it there, just before the eviction."""
    sh("w1", f"sed -i '/^hook /d; /^upgrading /d' /var/lib/kbs/record; echo upgrading {VERSION} >>/var/lib/kbs/record")
    hold = "touch /root/held; while [ -e /root/held ]; do sleep 0.2; done"
    with edited(site, hooks={"before_upgrade": [hold]}), Run(site, "upgrade", "-y") as run:
        assert run.watch(lambda: succeeds("w1", "test -e /root/held"))
        yield run


def release():
    sh("w1", "rm /root/held")
    until(lambda: succeeds("w1", "grep -q '^hook before_upgrade' /var/lib/kbs/record"), "the hook to end")


@pytest.mark.parametrize("another_run", [True, False])
def test_a_roll_takes_a_lost_lock_again_unless_another_run_had_it(site, another_run):
    with held_upgrade(site) as run:
        run.process.send_signal(signal.SIGSTOP)
        for name in MASTERS:
            sh(name, "pkill -f 'read -r beat'; flock -w 10 /run/kbs/cluster.lock true")
        if another_run:
            site.kbs("uncordon", "w1", "--timeout", "3s", code=None)
        run.process.send_signal(signal.SIGCONT)
        assert run.watch(lambda: "the lock was lost" in run.stderr)
        release()
        text = run.finish(3 if another_run else 0).text
    assert ("another run has had it" in text, "evict:" in text) == (another_run, not another_run)


def test_a_roll_goes_on_through_another_master(site):
    with held_upgrade(site) as run:
        lab("power-off", "m1")
        try:
            release()
            assert run.watch(lambda: "evict: done" in run.stderr)
        finally:
            lab("power-on", "m1")
        run.finish(0)
    assert_healthy(site, *MASTERS, "w1")


def test_a_roll_goes_on_through_another_master_when_a_server_has_lost_its_etcd(site):
    manifest = "/etc/kubernetes/manifests/etcd.yaml"
    with held_upgrade(site) as run:
        with altered("m1", f"mv {manifest} /root/", f"mv /root/etcd.yaml {manifest}"):
            until(lambda: not succeeds("m1", "pgrep -x etcd"), "etcd to stop")
            release()
            assert run.watch(lambda: "evict: done" in run.stderr)
        run.finish(0)
    assert_healthy(site, *MASTERS, "w1")


def test_a_config_map_that_cannot_be_read_does_not_lift_the_quorum_guard(site):
    in_system = (f"--server=https://{ip('m1')}:6443", "-n", "kube-system")

    def store(text):
        patch = json.dumps({"data": {"config.conf": text}})
        until(lambda: site.kubectl(*in_system, "patch", "configmap", "kube-proxy", "--type=merge", "-p", patch, check=False), "the API")

    def running():
        return [process(name, program) for name in ("m1", "m2") for program in ("etcd", "kube-apiserver")]

    config = site.get(*in_system, "configmap", "kube-proxy")["data"]["config.conf"]
    lab("power-off", "m3")
    try:
        store("mode: [")
        until(lambda: "is not valid YAML" in site.kbs("status", code=1).text, "etcd to have a leader again")
        before = running()
        said = site.kbs("certs", "renew", "-y", code=4).text
        assert "would cost the quorum while m3 is down" in said and "kube-system/kube-proxy" in said
        assert running() == before
    finally:
        lab("power-on", "m3")
        store(config)
        # kube-proxy exits when its file changes, and would back off for minutes.
        site.kubectl(*in_system, "delete", "pods", "-l", "k8s-app=kube-proxy", "--wait=false")
    await_health(site, 300)


@pytest.mark.parametrize("component", SLOW_TO_RECOVER)
def test_status_names_a_broken_component_and_doctor_its_cause(site, component):
    assert_named_while_broken(site, component)
