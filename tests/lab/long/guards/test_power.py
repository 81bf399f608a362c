"""Each seed's cluster loses its power once in each of five commands. At the end its hosts leave, and keep no secret."""

import contextlib
import os
import random
import time

import pytest
from harness import VERSION, ip, lab, octet, reboot, renumber, sh
from leaks import assert_holds_none, key_lines
from power import Ledger, busy, cut, follow_advice
from scenarios import Run, assert_healthy, await_health, keys_in_use, on_disk, process, refresh_kubeconfig, repeating

pytestmark = pytest.mark.long

OLD = "1.33.4"
SHAPES = [("m1",), ("m1", "w1"), ("m1",), ("m1", "w1"), ("m1",), ("m1", "m2", "m3")]
FIRST_SEED = int(os.environ.get("KBS_LAB_SEED", "0"))
KNOWN = "a-value-that-no-host-may-keep"


class Cluster:
    def __init__(self, site, hosts, dice):
        self.site, self.hosts, self.dice = site, hosts, dice
        self.masters = [name for name in hosts if name.startswith("m")]
        self.ledger = Ledger(site, self.masters)

    def interrupt(self, words, moments, last):
        """Cuts the power some seconds into one of `moments`, which gives each step's usual length."""
        step = self.dice.choices(list(moments), [seconds + 3 for seconds in moments.values()])[0]
        delay = self.dice.uniform(0, moments[step])
        with Run(self.site, *words, "-y") as run, repeating(self.ledger.try_write, 0.5):
            assert run.watch(lambda: f"] {step}: " in run.stderr, 900), f"kbs ended before {step}"
            due = time.monotonic() + delay
            run.watch(lambda: time.monotonic() >= due or last in run.stderr)
            print(f"CUT {words[0]} {delay:.1f}s after {step} began, in {sorted({name for _, name in run.running()})}")
            cut(run, *self.hosts)

    def recover(self, *words):
        with repeating(self.ledger.try_write, 0.5):
            print("ADVICE", follow_advice(self.site, *words))

    def restore(self):
        self.reboot()
        self.site.kbs("backup", "then.backup")
        kept, later = set(self.ledger.acknowledged), self.ledger.write()
        self.interrupt(["restore", "then.backup"], {"check": 2, "restore": 8, "health": 10, "heartbeats": 2}, "ready:")
        has_begun = any(sign in on_disk(self.masters[0], "var/lib/kbs/record") for sign in ("restoring ", "pending restore"))
        self.recover("up")
        stored = self.ledger.stored()
        assert not (has_begun and later in stored)
        if later not in stored:
            self.ledger.acknowledged = kept

    def settings(self):
        is_bad = self.dice.random() < 0.5
        flags = {"apiServer": {"extraArgs": {"no-such-flag" if is_bad else "event-ttl": "2h"}}}
        flags["etcd"] = {"local": {"extraArgs": {"snapshot-count": "9000"}}}
        self.site.edit(kubeadm={"cluster": flags})
        self.interrupt(["up"], {"control-plane": 30}, "rolled back" if is_bad else "] settings: ")
        if is_bad:
            self.site.edit(kubeadm={"cluster": {"apiServer": None}})
        self.recover("up")
        for master in self.masters:
            assert "snapshot-count=9000" in process(master, "etcd")
            assert ("event-ttl=2h" in process(master, "kube-apiserver")) != is_bad

    def rotate(self):
        old = keys_in_use("m1")
        self.interrupt(["secrets", "rotate"], {"keys-read": 12, "keys-write": 12, "secrets": 3, "keys-drop": 10}, "rotation is done")
        self.recover("up")
        assert len(new := keys_in_use("m1")) == 1 and new.isdisjoint(old | {"identity"})

    def upgrade(self):
        self.site.edit(version=VERSION)
        self.interrupt(["upgrade"], {"upgrade": 70, "kubelet": 10}, "] uncordon: ")
        self.recover("up")
        assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in self.site.get("nodes")["items"]} == {f"v{VERSION}"}

    def readdress(self):
        renumber(**{name: octet(name) + 20 for name in self.hosts})
        self.site.edit(masters=list(map(ip, self.masters)), workers=[ip(name) for name in self.hosts if name not in self.masters])
        self.interrupt(["readdress"], {"save": 3, "readdress": 10, "health": 15}, "] ready: ")
        self.recover("up")
        refresh_kubeconfig(self.site)
        assert {node["status"]["addresses"][0]["address"] for node in self.site.get("nodes")["items"]} == set(map(ip, self.hosts))

    def reboot(self):
        reboot(*self.hosts)
        await_health(self.site, 300)
        self.ledger.assert_whole()


def seeds():
    for number, hosts in enumerate(SHAPES):
        yield pytest.param(FIRST_SEED + number, hosts, id=f"seed{number}", marks=[] if "m3" in hosts else [pytest.mark.small])


@pytest.mark.parametrize(("seed", "hosts"), list(seeds()))
def test_no_power_cut_loses_a_write_and_no_host_leaves_with_a_secret(new_site, seed, hosts):
    lab("build", OLD)
    masters, workers = ([name for name in hosts if name.startswith(kind)] for kind in "mw")
    ignored = ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"]
    site = new_site(masters, workers, version=OLD, ignore_checks=ignored, security={"encrypt_secrets": False})
    site.kbs("up", "-q")
    # Written before encryption, so that old copies of etcd's data hold it in plain text.
    site.kubectl("create", "secret", "generic", "known", f"--from-literal=word={KNOWN}")
    site.edit(security={"encrypt_secrets": True})
    site.kbs("up", "-q")
    cluster = Cluster(site, hosts, random.Random(seed))
    needles = {KNOWN}
    works = [cluster.restore, cluster.settings, cluster.rotate, cluster.upgrade, cluster.readdress]
    is_busy = {work: (seed + number) % 2 for number, work in enumerate(works)}
    for work in cluster.dice.sample(works, len(works)):
        needles.update(*map(key_lines, hosts))
        # The next cut is the reboot that this write must survive.
        cluster.ledger.write()
        began = time.monotonic()
        with busy(2 * os.cpu_count()) if is_busy[work] else contextlib.nullcontext():
            work()
        cluster.ledger.assert_whole()
        assert_healthy(site, *hosts)
        site.kbs("plan", "--check")
        print(f"HELD {work.__name__}, busy {is_busy[work]}, {len(cluster.ledger.acknowledged)} writes, {time.monotonic() - began:.0f}s")
    cluster.ledger.write()
    cluster.reboot()

    variable = {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "known", "key": "word"}}}
    container = {"env": [variable], "volumeMounts": [{"name": "known", "mountPath": "/known"}]}
    site.run_pod("holder", hosts[-1], container=container, volumes=[{"name": "known", "secret": {"secretName": "known"}}])
    needles.update(*map(key_lines, hosts))
    assert sh("m1", "ls /var/backups/kbs/*.before-*")
    for name in hosts[1:][-1:]:
        site.kbs("drain", "-y", ip(name))
        assert_holds_none(name, needles)
    site.kbs("down", "-y")
    for name in hosts:
        assert_holds_none(name, needles)
