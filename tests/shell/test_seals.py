"""Which seals the mount step releases pods from, with a list of the test's own and nothing to mount."""

import subprocess
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "install-scripts"
STAND_INS = """
changed= mounting= folders=
make_work() { :; }
release_pods() { echo "$1"; }
"""


def released(listed):
    step = (SCRIPTS / "host/storage/storage-mount.sh").read_text().replace("/etc/kbs/mount-points", str(listed))
    script = (SCRIPTS / "lib.sh").read_text() + STAND_INS + step
    return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout.splitlines()


def test_pods_are_released_from_seals_that_the_step_did_not_lift(tmp_path):
    (tmp_path / "list").write_text("kbs-not-mounted-1 mnt-a.mount /mnt/a\nkbs-not-mounted-2 mnt-b\\x20c.mount /mnt/b c\n")
    assert released(tmp_path / "list") == ["kbs-not-mounted-1 /mnt/a", "kbs-not-mounted-2 /mnt/b c"]


def test_the_list_goes_with_the_last_mount(tmp_path):
    assert released(tmp_path / "list") == []
