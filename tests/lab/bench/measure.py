"""Takes samples of time and memory."""

import os
import re
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

from harness import HERE, ROOT, STATE, octet

LOGS = ROOT / "target/bench"
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

# Between the milestones of `by-hand`.
PHASES = {
    "install": (None, "installed"),
    "`init`": ("installed", "initialised"),
    "joins": ("initialised", "joined"),
    "until healthy": ("joined", "ready"),
    "the floor: `init` and joins": ("installed", "joined"),
}


def busy_seconds():
    """The whole machine's CPU time, which is that of the operator and of every host."""
    user, nice, system, _idle, _waiting, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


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
        while not self.ended.wait(0.02):
            try:
                status = Path(f"/proc/{self.process.pid}/status").read_text()
            except OSError:
                return
            if found := re.search(r"VmHWM:\s*(\d+) kB", status):
                self.megabytes = max(self.megabytes, int(found[1]) * 1024 / 10**6)


class Samples:
    """Seconds, CPU seconds and megabytes, by row and side. `where` is a command that runs another, as from a distance."""

    def __init__(self):
        self.seconds, self.megabytes = defaultdict(list), defaultdict(list)
        self.cpu, self.phases = defaultdict(list), defaultdict(list)
        LOGS.mkdir(parents=True, exist_ok=True)

    def take(self, row, side, start):
        """`start` returns the processes that run side by side. The first one's memory counts."""
        began, busy, log = time.monotonic(), busy_seconds(), ""
        processes = start()
        with PeakMemory(processes[0]) as peak:
            for process in processes:
                try:
                    log += "".join(process.communicate(timeout=1800))
                finally:
                    process.kill()
                if process.returncode != 0:
                    sys.exit(f"{log}\n{row}: {side} exited with {process.returncode}")
            seconds = time.monotonic() - began
        self.seconds[row, side].append(seconds)
        self.cpu[row, side].append(busy_seconds() - busy)
        self.megabytes[row, side].append(peak.megabytes)
        count = len(self.seconds[row, side])
        print(f"{row} {side} {count}: {seconds:.2f} s", file=sys.stderr, flush=True)
        (LOGS / f"{row}-{side}-{count}.log").write_text(log)
        return log

    def kbs(self, row, site, *arguments, side="kbs", where=()):
        return self.take(row, side, lambda: [site.spawn("--timings", *arguments, where=where)])

    def script(self, row, name, *groups, version, where=()):
        hosts = [" ".join(str(octet(host)) for host in group) for group in groups]
        log = self.take(row, "baseline", lambda: [subprocess.Popen([*where, "env", f"VERSION={version}", HERE / name, *hosts], **PIPES)])
        reached = {name: int(second) for name, second in re.findall(r"^(installed|initialised|joined|ready) (\d+)$", log, re.MULTILINE)}
        if len(reached) == 4:
            for phase, (start, end) in PHASES.items():
                self.phases[row, phase].append(reached[end] - reached.get(start, 0))

    def logins(self, row, addresses, command="true", where=()):
        ssh = [*where, "ssh", "-nF", STATE / "ssh_config"]
        self.take(row, "baseline", lambda: [subprocess.Popen([*ssh, address, command], **PIPES) for address in addresses])
