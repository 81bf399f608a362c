"""Which of a pod's logs lib.sh quotes, with a folder of the test's own in place of /var/log/pods."""

import os
import subprocess
from pathlib import Path

import pytest

LIBRARY = Path(__file__).resolve().parents[2] / "install-scripts/lib.sh"


def quoted(folder, *logs):
    """Each log is its path, the day on which it began, and its lines. Each was written to after the one before."""
    for age, (name, day, lines) in enumerate(logs):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"2020-01-{day:02}T00:00:00.5Z stderr F {line}\n" for line in lines))
        os.utime(path, (1_700_000_000 + age, 1_700_000_000 + age))
    script = LIBRARY.read_text().replace("/var/log/pods", str(folder)) + "last_errors 'etcd_*'"
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()


@pytest.mark.parametrize("before", ["etcd_new/etcd/9.log", "etcd_old/etcd/12.log"])
@pytest.mark.parametrize("order", [1, -1])
def test_only_the_latest_container_is_quoted_whichever_wrote_last(tmp_path, before, order):
    logs = [(before, 1, ["error: old"]), ("etcd_new/etcd/10.log", 2, ["starting"])]
    assert quoted(tmp_path, *logs[::order]) == ["starting"]


def test_errors_are_preferred(tmp_path):
    assert quoted(tmp_path, ("etcd_a/etcd/0.log", 1, ["error: own", "a", "b"])) == ["error: own"]


def test_the_one_before_stands_in_for_a_silent_one_and_is_called_so(tmp_path):
    said = quoted(tmp_path, ("etcd_a/etcd/0.log", 1, ["error: old"]), ("etcd_a/etcd/1.log", 2, []))
    assert said == ["nothing yet. The container before it said:", "error: old"]


def test_a_pod_with_no_log_has_nothing_to_say(tmp_path):
    assert quoted(tmp_path) == []
