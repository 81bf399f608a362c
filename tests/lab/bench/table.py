"""The rows of the benchmark, and their targets."""

from statistics import median
from typing import NamedTuple

USUAL_CASES = ("ha", "small", "no-op", "add-worker", "upgrade", "plan", "pods")
CASES = (*USUAL_CASES, "objects", "exec", "backup", "release")
DELAY_MS = 100
LIGHT_HOSTS = 200
FEW_PODS, MANY_PODS = 3000, 30000
OBJECTS = 500


class Row(NamedTuple):
    title: str
    ratio: float | None
    megabytes: int | None = None


ROWS = {
    "ha": Row("`up`, three masters and two workers", 0.70),
    "small": Row("`up`, one master and two workers", 0.85),
    "release": Row("`up`, one master and two workers, against the last release", 1.10),
    "near-status": Row("`status`", 2),
    "near-plan": Row("`plan`", 2.5),
    "near-up": Row("`up` with nothing to do", 2.5),
    "far-status": Row(f"`status`, {DELAY_MS} ms away", 2),
    "far-plan": Row(f"`plan`, {DELAY_MS} ms away", 2),
    "far-up": Row(f"`up` with nothing to do, {DELAY_MS} ms away", 2),
    "add-worker": Row(f"`add-worker`, {DELAY_MS} ms away", 0.8),
    "upgrade": Row("`upgrade`, three masters and two workers", 0.55),
    "plan": Row(f"`plan`, {LIGHT_HOSTS} hosts", 1.3, 40),
    "pods-status": Row(f"`status`, {MANY_PODS:,} pods", 10, 100),
    "pods-plan": Row(f"`plan`, {MANY_PODS:,} pods", 10, 100),
    "pods-upgrade": Row(f"`upgrade --plan`, {MANY_PODS:,} pods", 10, 100),
    "objects": Row(f"`up` with nothing to do, {OBJECTS} objects in `manifests`", 2),
    "exec": Row(f"`exec`, {LIGHT_HOSTS} hosts", 1.5),
    "backup": Row("`backup`, 1 GB", None, 100),
    "restore": Row("`restore`, 1 GB", None, 100),
}


def spread(samples, unit, digits):
    return f"{median(samples):.{digits}f} {unit} ({min(samples):.{digits}f} to {max(samples):.{digits}f})" if samples else ""


def line(*cells, met):
    return f"| {' | '.join(cells)} | {'yes' if met else '**no**'} |"


def table(samples):
    lines = ["| work | kbs | baseline | ratio | CPU time | target | met |", "|---|---|---|---|---|---|---|"]
    for name, row in ROWS.items():
        ours, theirs = samples.seconds[name, "kbs"], samples.seconds[name, "baseline"]
        if ours and theirs and row.ratio:
            ratio, digits = median(ours) / median(theirs), 2 if median(ours) < 10 else 1
            times = (spread(side, "s", digits) for side in (ours, theirs))
            cpu = " and ".join(f"{median(samples.cpu[name, side]):.{digits}f} s" for side in ("kbs", "baseline"))
            lines.append(line(row.title, *times, f"{ratio:.2f}×", cpu, f"{row.ratio:g}×", met=ratio <= row.ratio))
        if ours and row.megabytes:
            ours = samples.megabytes[name, "kbs"]
            # The memory of one `ssh` among many says nothing.
            theirs = [] if name == "plan" else samples.megabytes[name, "baseline"]
            ratio = f"{median(ours) / median(theirs):.2f}×" if theirs else ""
            peaks = (spread(side, "MB", 0) for side in (ours, theirs))
            lines.append(line(f"{row.title}: peak memory", *peaks, ratio, "", f"{row.megabytes} MB", met=max(ours) < row.megabytes))
    return "\n".join(lines)


def milestones(samples):
    """Where the script that builds a cluster spends its time."""
    rows = (f"| {ROWS[name].title} | {phase} | {spread(seconds, 's', 0)} |" for (name, phase), seconds in samples.phases.items())
    return "\n".join(["| the script for | phase | time |", "|---|---|---|", *rows])
