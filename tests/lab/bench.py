"""Times kbs ($KBS) against careful scripts on the lab's hosts. Needs root.

Samples go to stderr as they are taken, a Markdown table to stdout, and each run's own stderr to target/bench/.
"""

import argparse
import fcntl
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import services
import yaml
from harness import HERE, ROOT, STATE, VERSION, Site, ip, lab, octet, pod_spec, resource, service, sh, start
from scenarios import OLD_RUNTIME, edited

LOGS = ROOT / "target/bench"
LIGHT_HOSTS = 200
OBJECTS = 500
# Each case's row, and the highest ratio to its baseline that meets the target.
CASES = {
    "ha": ("`up`, three masters and two workers", 0.75),
    "small": ("`up`, one master and two workers", 0.85),
    "add-worker": ("`add-worker`", 1.0),
    "no-op": ("`up` with nothing to do", 5.0),
    "objects": (f"`up` with nothing to do and {OBJECTS} objects in `manifests`", 2.0),
    "plan": (f"`plan` on {LIGHT_HOSTS} light hosts", 3.0),
    "exec": (f"`exec` on {LIGHT_HOSTS} light hosts", 1.5),
    "backup": ("a backup of 1 GB", None),
}
MASTERS = {"ha": ("m1", "m2", "m3"), "small": ("m1",)}
WORKERS = ("w1", "w2")
ADDED = "w3"
# A thousand values of a megabyte, beside Kubernetes' own keys.
FILL_ETCD = """cd /etc/kubernetes/pki/etcd; head -c 1000000 /dev/urandom | base64 -w 0 >/run/value
for key in $(seq 1000 1999); do
  { printf '{"key":"AAAA%s","value":"' $key; cat /run/value; echo '"}'; } |
    curl -sSf --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key -d @- https://127.0.0.1:2379/v3/kv/put >/dev/null
done"""


class PeakMemory:
    """Watches one process's resident memory. `getrusage` would count its children too."""

    def __init__(self, process):
        self.process, self.megabytes = process, 0.0
        self.ended = threading.Event()
        self.watcher = threading.Thread(target=self.watch)

    def __enter__(self):
        self.watcher.start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self.watcher.join()

    def watch(self):
        while not self.ended.wait(0.05):
            try:
                status = Path(f"/proc/{self.process.pid}/status").read_text()
            except OSError:
                return
            if found := re.search(r"VmHWM:\s*(\d+) kB", status):
                self.megabytes = max(self.megabytes, int(found[1]) * 1024 / 10**6)


class Bench:
    def __init__(self, cases, folder):
        self.cases, self.folder = cases, folder
        self.samples = defaultdict(list)
        self.plan_megabytes = 0.0
        self.backup_megabytes = defaultdict(list)

    def record(self, case, side, began, log=None):
        seconds = time.monotonic() - began
        self.samples[case, side].append(seconds)
        count = len(self.samples[case, side])
        print(f"{case} {side} {count}: {seconds:.2f} s", file=sys.stderr, flush=True)
        if log is not None:
            (LOGS / f"{case}-{side}-{count}.log").write_text(log)

    def finish(self, case, side, began, process):
        try:
            stdout, stderr = process.communicate(timeout=900)
        finally:
            process.kill()
        if process.returncode != 0:
            sys.exit(f"{stdout}{stderr}\n{case}: {side} exited with {process.returncode}")
        self.record(case, side, began, stderr if side == "kbs" else stdout + stderr)

    def kbs(self, case, site, *arguments):
        began = time.monotonic()
        with PeakMemory(site.spawn("--timings", *arguments)) as peak:
            self.finish(case, "kbs", began, peak.process)
        return peak.megabytes

    def script(self, case, name, *groups):
        command = [HERE / name, *(" ".join(str(octet(host)) for host in group) for group in groups)]
        began = time.monotonic()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.finish(case, "baseline", began, subprocess.Popen(command, text=True, **pipes))

    def logins(self, case, addresses, command="true"):
        began = time.monotonic()
        log_in(addresses, command)
        self.record(case, "baseline", began)

    def up(self, case, side):
        """Builds a cluster on bare hosts, then measures on it the cases that need one."""
        masters = MASTERS[case]
        # The one that the baseline installs.
        site = Site(tempfile.mkdtemp(dir=self.folder), masters, WORKERS, runtime=OLD_RUNTIME)
        lab("stop")
        start(*masters, *WORKERS)
        if side == "kbs":
            self.kbs(case, site, "up")
        else:
            self.script(case, "by-hand", masters, WORKERS)
        if side == "kbs" and "no-op" in self.cases and case == ("ha" if "ha" in self.cases else "small"):
            self.logins("no-op", map(ip, masters + WORKERS))
            self.kbs("no-op", site, "up")
        if "add-worker" in self.cases and case == "small":
            start(ADDED)
            if side == "kbs":
                self.kbs("add-worker", site, "add-worker", ip(ADDED))
            else:
                self.script("add-worker", "by-hand-add", masters, [ADDED])

    def objects(self, rounds):
        """The baseline is kbs itself, with an inventory that has no `manifests`."""
        lab("stop")
        start("m1", *WORKERS)
        site = Site(tempfile.mkdtemp(dir=self.folder), workers=WORKERS)
        (site.folder / "objects.yaml").write_text(
            yaml.safe_dump_all(one for app in range(OBJECTS // 5) for one in application(f"app-{app}"))
        )
        site.edit(manifests=[*site.inventory["manifests"], "objects.yaml"])
        self.kbs("objects-cluster", site, "up")
        for _ in range(rounds * 3):
            with edited(site, manifests=None):
                self.finish("objects", "baseline", time.monotonic(), site.spawn("--timings", "up"))
            self.kbs("objects", site, "up")

    def fleet(self, rounds):
        lab("stop")
        lab("light", str(LIGHT_HOSTS))
        addresses = [f"10.214.0.{30 + index}" for index in range(LIGHT_HOSTS)]
        site = Site(tempfile.mkdtemp(dir=self.folder))
        site.edit(masters=addresses[:3], workers=addresses[3:])
        # Warms the hosts' caches, so that the first sample is like the others.
        log_in(addresses)
        for _ in range(rounds):
            if "plan" in self.cases:
                self.logins("plan", addresses)
                self.plan_megabytes = max(self.plan_megabytes, self.kbs("plan", site, "plan"))
            if "exec" in self.cases:
                self.logins("exec", addresses, "sudo uname -r")
                self.kbs("exec", site, "exec", "--", "uname", "-r")

    def backup(self):
        """Peak memory, before and after etcd is filled."""
        lab("stop")
        start("m1")
        site = Site(tempfile.mkdtemp(dir=self.folder), certs={"auto_renew": False})
        site.edit(backup={"to": "s3://backups/lab", "recipients": services.new_identity(site.folder / "key"), "s3": services.S3})
        os.environ.update(services.LOGIN)
        with services.s3_server(site.folder / "s3"):
            self.kbs("backup-cluster", site, "up")
            for is_full in (False, True):
                if is_full:
                    sh("m1", FILL_ETCD, seconds=900)
                self.backup_megabytes["backup"].append(self.kbs("backup-write", site, "backup"))
                self.backup_megabytes["restore"].append(self.kbs("backup-read", site, "restore", "latest", "--identity", "key", "-y"))
            print(services.rclone("ls", "lab:backups", text=True), file=sys.stderr)

    def run(self, rounds):
        wanted = set(self.cases)
        if "add-worker" in wanted or ("no-op" in wanted and "ha" not in wanted):
            wanted.add("small")
        for case in (case for case in MASTERS if case in wanted):
            for turn in range(rounds):
                for side in ("baseline", "kbs") if turn % 2 == 0 else ("kbs", "baseline"):
                    self.up(case, side)
        if "objects" in wanted:
            self.objects(rounds)
        if wanted & {"plan", "exec"}:
            self.fleet(rounds)
        if "backup" in wanted:
            self.backup()

    def table(self):
        rows = ["| work | kbs: median (range) | baseline: median (range) | ratio | target | met |", "|---|---|---|---|---|---|"]
        for case, (title, target) in CASES.items():
            ours, theirs = self.samples[case, "kbs"], self.samples[case, "baseline"]
            if ours and theirs:
                ratio = statistics.median(ours) / statistics.median(theirs)
                met = "yes" if ratio <= target else "no"
                rows.append(f"| {title} | {spread(ours)} | {spread(theirs)} | {ratio:.2f}× | {target:g}× | {met} |")
        if self.plan_megabytes:
            met = "yes" if self.plan_megabytes < 100 else "no"
            rows.append(f"| peak memory of that `plan` | {self.plan_megabytes:.0f} MB | | | 100 MB | {met} |")
        for command, (empty, full) in ((name, both) for name, both in self.backup_megabytes.items() if len(both) == 2):
            met = "yes" if full < 100 else "no"
            rows.append(f"| peak memory of `{command}`, 1 GB | {full:.0f} MB | {empty:.0f} MB | {full / empty:.2f}× | 100 MB | {met} |")
        return "\n".join(rows)


def application(name):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(container={"resources": {"limits": {"memory": "64Mi"}}})}
    return [
        resource("v1", "ConfigMap", name, data={"settings": "a line\n" * 20}),
        resource("v1", "Secret", name, stringData={"word": name}),
        resource("v1", "ServiceAccount", name),
        service(name),
        resource("apps/v1", "Deployment", name, spec={"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}),
    ]


def spread(samples):
    return f"{statistics.median(samples):.2f} s ({min(samples):.2f} to {max(samples):.2f})"


def log_in(addresses, command="true"):
    logins = [subprocess.Popen(["ssh", "-nF", STATE / "ssh_config", address, command], stdout=subprocess.DEVNULL) for address in addresses]
    if failed := [login.args[-2] for login in logins if login.wait() != 0]:
        sys.exit(f"cannot log in to {' '.join(failed)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if set(options.cases) - set(CASES) or options.rounds < 1:
        parser.error(f"the cases are {', '.join(CASES)}, and --rounds is 1 or more")
    if os.geteuid() != 0:
        sys.exit("the lab needs root, to make network namespaces and run hosts in them")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open("/run/kbs-lab.lock", "w") as lock, tempfile.TemporaryDirectory() as folder:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("another run is using the lab")
        LOGS.mkdir(parents=True, exist_ok=True)
        lab("build", VERSION)
        bench = Bench(options.cases or list(CASES), folder)
        try:
            bench.run(options.rounds)
        finally:
            print(bench.table(), flush=True)
            if not os.environ.get("KEEP_LAB"):
                lab("stop")


if __name__ == "__main__":
    main()
