"""debian.sh's updates, with a database of its own for dpkg-query, and stand-ins for the programs that install."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "install-scripts/host/os/debian.sh"
SETTING = """set -eu
work=$DPKG_ADMINDIR
has() { true; }
die() { echo "$*" >&2; exit 1; }
when_unlocked() { "$@" >"$work/said"; }
dpkg() { [ -z "$MENDED" ] || sed -i 's/^Status: .*/Status: install ok installed/' "$work/status"; }
"""
APT = "apt_upgrade() { printf '%s\\n' 'Inst new [1] (2 lab [all])' 'Conf new (2 lab [all])' >\"$work/said\"; }"

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs dpkg-query")


def run(folder, state, command, mended=""):
    (folder / "status").write_text(
        f"Package: fussy\nStatus: install ok {state}\nVersion: 2\nArchitecture: all\nMaintainer: lab\nDescription: lab\n"
    )
    environment = os.environ | {"DPKG_ADMINDIR": str(folder), "MENDED": mended}
    script = f"{SETTING}{SCRIPT.read_text()}{APT}\n{command}"
    return subprocess.run(["sh", "-c", script], env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("state", ["half-configured", "unpacked", "half-installed"])
def test_an_unfinished_package_is_an_update_until_it_is_finished(tmp_path, state):
    assert run(tmp_path, state, "pending_updates kubelet").stdout.split() == ["fussy", "new"]
    failed = run(tmp_path, state, "install_updates kubelet")
    assert failed.returncode == 1 and "fussy" in failed.stderr
    assert run(tmp_path, state, "install_updates kubelet", mended="yes").returncode == 0


def test_a_finished_package_is_none(tmp_path):
    assert run(tmp_path, "installed", "pending_updates kubelet").stdout.split() == ["new"]
