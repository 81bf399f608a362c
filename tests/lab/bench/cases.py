"""Builds what each case needs, and has kbs and its baseline take turns on it."""

import os
import tempfile
import time

import services
import yaml
from harness import FAR, GATEWAY, KBS, VERSION, Site, ip, lab, sh, start
from scenarios import OLD_RUNTIME, edited, serve_flannel

from bench.loads import FILL_ETCD, add_pods, application
from bench.measure import Samples
from bench.table import DELAY_MS, FEW_PODS, LIGHT_HOSTS, MANY_PODS, OBJECTS

PREVIOUS = "1.33.4"
MASTERS = ("m1", "m2", "m3")
WORKERS = ("w1", "w2")
ADDED = "w3"
# A command that takes seconds is run so many times in each round.
REPEATS = 3
# A cluster that is new, or has just got many objects, is busy with itself for a while.
SETTLING_SECONDS = 15


class Bench:
    def __init__(self, cases, rounds, folder):
        self.cases, self.rounds, self.folder = cases, rounds, folder
        self.samples = Samples()

    def all(self):
        lab("build", VERSION, PREVIOUS)
        for needed_by, case in (({"pods", "objects"}, self.loaded), ({"plan", "exec"}, self.fleet), ({"backup"}, self.backup)):
            if self.cases & needed_by:
                case()
        for needed_by, case in (
            ({"small", "add-worker"}, self.one_master),
            ({"ha", "no-op", "upgrade"}, self.three_masters),
            ({"release"}, self.release),
        ):
            for turn in range(self.rounds if self.cases & needed_by else 0):
                for side in ("baseline", "kbs") if turn % 2 == 0 else ("kbs", "baseline"):
                    case(side)

    def bare(self, masters, workers, **settings):
        lab("stop")
        start(*masters, *workers)
        # The runtime that the baseline installs.
        return Site(tempfile.mkdtemp(dir=self.folder), masters, workers, runtime=OLD_RUNTIME, **settings)

    def up(self, row, side, masters, version):
        site = self.bare(masters, WORKERS, version=version)
        if side == "kbs":
            self.samples.kbs(row, site, "up")
        else:
            self.samples.script(row, "by-hand", masters, WORKERS, version=version)
        return site

    def release(self, side):
        """Each binary with its own defaults. With KBS_LAB_FLANNEL, the pod network is the default too."""
        site = self.bare(MASTERS[:1], WORKERS)
        if "KBS_LAB_FLANNEL" in os.environ:
            serve_flannel()
            site.edit(network=None, registry={"mirrors": {"ghcr.io": f"http://{GATEWAY}:5000"}})
        binary = KBS if side == "kbs" else os.environ["KBS_RELEASED"]
        self.samples.take("release", side, lambda: [site.spawn("--timings", "up", binary=binary)])

    def one_master(self, side):
        site = self.up("small", side, MASTERS[:1], VERSION)
        if "add-worker" in self.cases:
            start(ADDED)
            lab("far", str(DELAY_MS))
            if side == "kbs":
                self.samples.kbs("add-worker", site, "add-worker", ip(ADDED), where=FAR)
            else:
                self.samples.script("add-worker", "by-hand-add", MASTERS[:1], [ADDED], version=VERSION, where=FAR)

    def three_masters(self, side):
        site = self.up("ha", side, MASTERS, PREVIOUS)
        upgrades = "upgrade" in self.cases
        if upgrades or side == "kbs" and "no-op" in self.cases:
            time.sleep(SETTLING_SECONDS)
        if side == "kbs" and "no-op" in self.cases:
            self.nothing_to_do(site)
        if upgrades and side == "kbs":
            site.edit(version=VERSION)
            self.samples.kbs("upgrade", site, "upgrade", "-y")
        elif upgrades:
            self.samples.script("upgrade", "bench/by-hand-upgrade", MASTERS, WORKERS, version=VERSION)

    def nothing_to_do(self, site):
        lab("far", str(DELAY_MS))
        for distance, where in (("near", ()), ("far", FAR)):
            for command in ("up", "plan", "status") * REPEATS:
                self.samples.logins(f"{distance}-{command}", list(map(ip, MASTERS + WORKERS)), where=where)
                said = self.samples.kbs(f"{distance}-{command}", site, command, where=where)
                assert {"up": "Nothing to change", "plan": "No changes", "status": "yes"}[command] in said, said

    def loaded(self):
        """The baseline is kbs itself, with no `manifests` or with fewer pods."""
        site = self.bare(MASTERS[:1], WORKERS, version=PREVIOUS)
        self.samples.kbs("loaded", site, "up")
        if "objects" in self.cases:
            self.objects(site)
        if "pods" in self.cases:
            self.pods(site)

    def objects(self, site):
        objects = (one for app in range(OBJECTS // 5) for one in application(f"app-{app}"))
        (site.folder / "objects.yaml").write_text(yaml.safe_dump_all(objects))
        with edited(site, manifests=[*site.inventory["manifests"], "objects.yaml"]):
            self.samples.kbs("loaded", site, "up")
            time.sleep(SETTLING_SECONDS)
            for _ in range(self.rounds * REPEATS):
                with edited(site, manifests=None):
                    self.samples.kbs("objects", site, "up", side="baseline")
                self.samples.kbs("objects", site, "up")
        self.samples.kbs("loaded", site, "up", "--prune-add-ons", "-y")

    def pods(self, site):
        for side, numbers in (("baseline", range(FEW_PODS)), ("kbs", range(FEW_PODS, MANY_PODS))):
            add_pods(site, "m1", numbers)
            time.sleep(SETTLING_SECONDS)
            for _ in range(self.rounds * REPEATS):
                self.samples.kbs("pods-status", site, "status", side=side)
                self.samples.kbs("pods-plan", site, "plan", side=side)
                with edited(site, version=VERSION):
                    self.samples.kbs("pods-upgrade", site, "upgrade", "--plan", side=side)

    def fleet(self):
        lab("stop")
        lab("light", str(LIGHT_HOSTS))
        addresses = [f"10.214.0.{30 + index}" for index in range(LIGHT_HOSTS)]
        site = Site(tempfile.mkdtemp(dir=self.folder))
        site.edit(masters=addresses[:3], workers=addresses[3:])
        for _ in range(self.rounds):
            if "plan" in self.cases:
                self.samples.logins("plan", addresses)
                self.samples.kbs("plan", site, "plan")
            if "exec" in self.cases:
                self.samples.logins("exec", addresses, "sudo uname -r")
                self.samples.kbs("exec", site, "exec", "--", "uname", "-r")

    def backup(self):
        """The baseline is kbs itself, before etcd is filled."""
        site = self.bare(MASTERS[:1], (), certs={"auto_renew": False})
        site.edit(backup={"to": "s3://backups/lab", "recipients": services.new_identity(site.folder / "key"), "s3": services.S3})
        os.environ.update(services.LOGIN)
        with services.s3_server(site.folder / "s3"):
            self.samples.kbs("loaded", site, "up")
            for side in ("baseline", "kbs"):
                if side == "kbs":
                    sh("m1", FILL_ETCD, seconds=900)
                self.samples.kbs("backup", site, "backup", side=side)
                self.samples.kbs("restore", site, "restore", "latest", "--identity", "key", "-y", side=side)
