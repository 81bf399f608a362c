"""Functions that call a distribution's own programs, with stand-ins for those."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "install-scripts"


def run(folder, scripts, command, **programs):
    """Only the stand-ins count as installed."""
    for name, text in programs.items():
        path = folder / name.replace("firewall_", "firewall-")
        path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
    setting = 'PATH=$PWD:$PATH work=$PWD lock_seconds=5\nhas() { [ -x "./$1" ]; }\nsleep() { command sleep 0.1; }\nmake_work() { :; }\n'
    texts = [(SCRIPTS / f"{name}.sh").read_text() for name in ("lib", *scripts)]
    script = "".join([texts[0], setting, *texts[1:], command])
    return subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, text=True, check=False, timeout=60)


@pytest.mark.parametrize(
    ("status", "log", "passes"),
    [
        ("IDLE", "I0101 omaha_response_handler_action.cc:36] There are no updates. Aborting.", True),
        ("UPDATED_NEED_REBOOT", "", True),
        ("IDLE", "E0101 libcurl_http_fetcher.cc:243] Unable to get http response code", False),
    ],
)
def test_flatcars_idle_engine_has_not_always_found_nothing(tmp_path, status, log, passes):
    engine = (
        f'[ "$1" = -status ] || touch asked; if [ -e asked ]; then now={status}; else now=IDLE; fi; echo "CURRENT_OP=UPDATE_STATUS_$now"'
    )
    programs = {"update_engine_client": engine, "systemctl": "exit 3", "journalctl": f"echo '{log}'"}
    done = run(tmp_path, ["host/os/flatcar"], "pending_updates", **programs)
    assert (done.returncode == 0, done.stdout) == (passes, "")
    assert passes or "Unable to get http response code" in done.stderr


@pytest.mark.parametrize(
    ("package", "offered", "advice"),
    [
        ("kernel-modules-extra-6.12.0-55.el10.x86_64", True, "`dnf install -y kernel-modules-extra && reboot`"),
        ("kernel-64k-modules-extra-6.12.0-55.el10.aarch64", True, "`dnf install -y kernel-64k-modules-extra && reboot`"),
        ("kernel-modules-extra-6.12.0-55.el10.x86_64", False, "Fix the package sources"),
        ("htop", True, "Fix the package sources"),
    ],
)
def test_modules_for_an_old_kernel_are_told_from_a_dead_repository(tmp_path, package, offered, advice):
    listing = 'echo "$last-0:6.12.0-124.el10.x86_64"' if offered else ":"
    dnf = f'for last; do :; done; if [ "$2" = repoquery ]; then {listing}; else echo "No match for argument: $last"; exit 1; fi'
    command = f"packages={package}\n{(SCRIPTS / 'host/packages.sh').read_text()}"
    done = run(tmp_path, ["host/os/default", "host/os/redhat", "host/os/manager-lib"], command, dnf=dnf)
    assert done.returncode == 1 and advice in done.stderr


# It lists what is in `now`, which a reload replaces with `saved`, and logs every other call.
FIREWALL_CMD = f"""#!{sys.executable}
import json, shutil, sys
words = [word for word in sys.argv[1:] if word not in ("-q", "--permanent")]
if words == ["--reload"]:
    shutil.copy("saved", "now")
elif words[-1].startswith(("--get-", "--list-")):
    print(json.load(open("now")).get(words[-1], ""))
else:
    print(json.dumps(words + (sys.stdin.read().split() if "/dev/stdin" in words[-1] else [])), file=open("calls", "a"))
"""


def test_firewalld_gets_back_all_that_was_not_saved(tmp_path):
    saved = {
        "--list-all-zones": "public (active)\n  icmp-blocks: \n  ports: 22/tcp",
        "--get-all-rules": "ipv4 filter INPUT 0 -j DROP",
        "--get-ipsets": "banned",
        "--get-entries": "192.0.2.1",
        "--list-all-policies": "kbs-host (active)\n  ingress-zones: ANY\nmine\n  ports: ",
    }
    now = saved | {
        "--list-all-zones": "public (active)\n  icmp-blocks: echo-request\n  ports: 22/tcp",
        "--list-all-policies": "mine\n  ports: 80/tcp",
        "--get-all-chains": "ipv4 filter mine",
        "--get-all-rules": "ipv4 filter mine 1 -m comment --comment 'it'\"'\"'s $(touch ran)' -j ACCEPT",
        "--get-all-passthroughs": "ipv6 -A INPUT -j LOG",
        "--get-entries": "192.0.2.1\n192.0.2.2\n192.0.2.3",
    }
    for name, state in {"saved": saved, "now": now}.items():
        (tmp_path / name).write_text(json.dumps(state))
    done = run(tmp_path, ["host/firewall/lib", "host/firewall/firewalld"], "firewalld_reload", firewall_cmd=FIREWALL_CMD)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()] == [
        ["--zone=public", "--add-icmp-block=echo-request"],
        ["--policy=mine", "--add-port=80/tcp"],
        ["--ipset=banned", "--add-entries-from-file=/dev/stdin", "192.0.2.2", "192.0.2.3"],
        ["--direct", "--remove-rule", "ipv4", "filter", "INPUT", "0", "-j", "DROP"],
        ["--direct", "--add-chain", "ipv4", "filter", "mine"],
        ["--direct", "--add-rule", "ipv4", "filter", "mine", "1", "-m", "comment", "--comment", "it's $(touch ran)", "-j", "ACCEPT"],
        ["--direct", "--add-passthrough", "ipv6", "-A", "INPUT", "-j", "LOG"],
    ]


@pytest.mark.skipif(os.path.exists("/sys/class/net/kube-ipvs0"), reason="this machine is a node")
@pytest.mark.parametrize(
    ("has_nft", "has_chain", "call"), [(True, False, "delete table ip kube-proxy"), (False, False, "--cleanup"), (False, True, "")]
)
def test_kube_proxys_tables_go_with_or_without_nft(tmp_path, has_nft, has_chain, call):
    programs = {
        "iptables": f"exit {int(not has_chain)}",
        "ctr": 'case $* in *list*) echo r/pause:1; echo r/kube-proxy:v1 ;; *r/kube-proxy:v1*) echo "$*" >>calls ;; esac',
    }
    if has_nft:
        programs["nft"] = 'case $1 in list) echo "table ip kube-proxy"; echo "table $3 mine" ;; *) echo "$*" >>calls ;; esac'
    (tmp_path / "calls").touch()
    scripts = ["cluster/remains/runtime-lib", "cluster/remains/proxy-lib"]
    done = run(tmp_path, scripts, "socket=$PWD/containerd.sock; clear_kube_proxy", **programs)
    assert (done.returncode, done.stdout) == (0, "")
    assert [line.endswith(call) for line in (tmp_path / "calls").read_text().splitlines()] == [True] * bool(call)
