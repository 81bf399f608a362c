"""The functions that make a backup, on files of the test's own."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "install-scripts"
LIBRARIES = ("lib.sh", "cluster/backups/pack-lib.sh", "kube/snapshot-lib.sh", "cluster/remains/places-lib.sh")
UID = "6f1c2d3e-0000-4000-8000-000000000001"


def run(folder, script):
    library = "".join((SCRIPTS / name).read_text() for name in LIBRARIES)
    return subprocess.run(["sh", "-c", library + script], cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("config", "percent", "fixed"),
    [
        ("kind: KubeletConfiguration", 10, 0),
        ('evictionHard:\n  nodefs.available: "25%"', 25, 0),
        ("evictionHard:\n  nodefs.available: 2Gi", 0, 2 << 30),
        ("evictionHard:\n  nodefs.available: 5%\nevictionSoftGracePeriod:\n  nodefs.available: 1m30s", 5, 0),
        ("evictionMinimumReclaim:\n  nodefs.available: 0Mi", 10, 0),
        ("evictionHard:\n  memory.available: 100Mi", 0, 0),
    ],
)
def test_the_margin_is_the_kubelets_own_threshold(tmp_path, config, percent, fixed):
    (tmp_path / "config").write_text(f"{config}\n")
    disk = os.statvfs(tmp_path)
    said = run(tmp_path, "kubelet_file=config\nevicts_under nodefs.available 10 .").stdout
    assert int(said) == disk.f_blocks * disk.f_frsize * percent // 100 + fixed


@pytest.mark.parametrize(("shared", "code"), [("etcd", 1), ("/var/lib/kubelet", 1), ("nothing", 0)])
def test_a_backup_that_only_just_fits_is_refused_on_the_disk_of_etcd_or_the_kubelet(tmp_path, shared, code):
    disk = "stat() { case $3 in %a*) echo '300 * 1048576' ;; *) echo '4000 * 1048576' ;; esac }"
    done = run(tmp_path, f'{disk}\non_disk_of() {{ [ "$2" = {shared} ]; }}\nkubelet_file=none data=etcd\nneed_room . $((100 << 20))')
    assert (done.returncode, "no space is left" in done.stderr) == (code, bool(code))


def test_the_file_of_an_etcd_that_is_down_becomes_a_snapshot_and_names_its_cluster(tmp_path):
    account = b'\n\x07default\x12\x00\x1a\x0bkube-system"\x00*$' + b"a" * 36
    database = bytes(range(256)) + account + b'\n\x0bkube-system\x12\x00\x1a\x00"\x00*$' + UID.encode() + b"2\x008\x00"
    (tmp_path / "db").write_bytes(database)
    assert run(tmp_path, 'pids_of() { :; }\ncopy_database db "$PWD/snapshot"\ncluster_in db').stdout == f"{UID}\n"
    assert (tmp_path / "snapshot").read_bytes() == database + hashlib.sha256(database).digest()


def test_only_the_clusters_own_backups_are_erased(tmp_path):
    going = ["prod-6f1c2d3e.backup", "old-name-6f1c2d3e.backup.age", "prod-6f1c2d3e.before-upgrade.backup"]
    staying = ["prod-0000aaaa.backup", "prod-6f1c2d3e.backup.mine", "x-6f1c2d3e.y-0000aaaa.backup"]
    for name in going + staying:
        (tmp_path / f"20270115T080000Z-{name}").touch()
    (tmp_path / ".kbs-partial-m1").touch()
    assert run(tmp_path, 'untouchable=\nerase_place "backups $PWD/6f1c2d3e"').returncode == 0
    assert sorted(path.name.partition("-")[2] for path in tmp_path.iterdir()) == staying


@pytest.mark.parametrize(("is_private", "is_first", "said"), [("1", "1", "plain noted"), ("1", "", "plain"), ("", "1", "")])
def test_a_master_without_age_saves_before_a_command_only_in_kbss_own_folder(tmp_path, is_private, is_first, said):
    backups = SCRIPTS / "cluster/backups"
    empty = "asks_timer cluster_config kubelet_config proxy_config".split()
    script = f"""{(backups / "backups-lib.sh").read_text()}
        RUN=$PWD work=$PWD/work folder=$PWD/kbs path=$PWD/db {" ".join(f"{name}=" for name in empty)}
        nodename=m1 cluster_name=prod cluster_id={UID} before=upgrade recipients=age1 is_private={is_private} is_first={is_first}
        mkdir work
        {"; ".join(f"{name}() {{ :; }}" for name in ("need_room_for_one", "etcd_data_dir", "describe", "etcd_is_healthy", "save_snapshot"))}
        has() {{ false; }}
        note() {{ :; }}
        pack() {{ name=$1 && echo "${{recipients:-plain}}"; }}
        record_add() {{ echo noted; }}
        {(backups / "before.sh").read_text()}"""
    done = run(tmp_path, script)
    assert (done.stdout.split(), "age is missing" in done.stderr) == (said.split(), not said)
