"""Many hosts that run only sshd."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from harness import GATEWAY, KBS, STATE, ip, lab, sh

pytestmark = [pytest.mark.long, pytest.mark.small]

LARGE = [f"10.214.0.{30 + index}" for index in range(200)]
ADDRESSES = LARGE[:30]


def test_a_fleet_gets_through_one_jump_host_from_a_very_long_home(new_site, tmp_path):
    site = new_site()
    lab("light", str(len(ADDRESSES)))
    # Far fewer unfinished logins than kbs starts at once.
    sh("m1", "echo 'MaxStartups 4' >/etc/ssh/sshd_config.d/few.conf; systemctl try-reload-or-restart ssh")
    site.edit(masters=ADDRESSES[:1], workers=ADDRESSES[1:], ssh={"jump": ip("m1")})
    home = tmp_path / ("long" * 40)
    home.mkdir()
    plan = site.kbs("plan", "-o", "json", env={"HOME": str(home), "TMPDIR": str(home)})
    assert {host for host, _ in plan.steps if host} == set(ADDRESSES)
    assert "drop connection" in sh("m1", "journalctl -o cat --no-pager -u ssh"), "the limit was never met"


def run_limited(site, open_files, *arguments, code):
    """Runs a kbs that cannot raise its limit on open files, and prints the most that it was seen to hold."""
    process = site.spawn("-c", f'ulimit -n {open_files} && exec "$@"', "sh", KBS, *arguments, binary="sh")
    peak = 0
    with ThreadPoolExecutor() as pool:
        result = pool.submit(site.finish, process, code)
        while not wait([result], timeout=0.02).done:
            with suppress(FileNotFoundError):
                peak = max(peak, len(os.listdir(f"/proc/{process.pid}/fd")))
    print(f"kbs {arguments[0]} held up to {peak} of {open_files} open files")
    return result.result()


@pytest.fixture(scope="module")
def fleet(new_site):
    site = new_site()
    lab("light", str(len(LARGE)))
    return site


@pytest.mark.parametrize(("open_files", "hosts", "parallel"), [(1024, LARGE, ()), (256, ADDRESSES, ("--parallel", 30))])
def test_up_stays_under_the_limit_on_open_files(fleet, open_files, hosts, parallel):
    """The hosts have no systemd and their downloads fail, so each starts all of its first steps and gets no further."""
    with socket.create_server((GATEWAY, 0)) as unused:
        closed = f"http://{GATEWAY}:{unused.getsockname()[1]}"
    fleet.edit(masters=hosts[:1], workers=hosts[1:], install={"mirror": closed}, proxy={"http": closed})
    up = run_limited(fleet, open_files, "up", "-o", "json", *parallel, code=1)
    failed = {error["host"] for error in up.json["errors"] if error["step"] == "kubernetes" and "cannot download" in error["message"]}
    assert failed == set(hosts)
    assert "Too many open files" not in up.text and "connection was lost" not in up.text
    assert ("--parallel is lowered to 7" in up.text) == bool(parallel)


def test_exec_prints_the_answer_of_200_hosts_once(fleet):
    fleet.edit(masters=LARGE[:1], workers=LARGE[1:])
    assert run_limited(fleet, 1024, "exec", "--", "id", "-un", code=0).stdout == f"== {', '.join(LARGE)}\nroot\n"


def test_a_thousand_logins_stay_under_1024_open_files(fleet):
    """The lab has too few addresses, so each host goes by five names."""
    names = {f"node{index}": LARGE[index % len(LARGE)] for index in range(1000)}
    config = fleet.folder / "ssh_config"
    aliases = "".join(f"Host {name}\n  HostName {address}\n" for name, address in names.items())
    config.write_text(aliases + (STATE / "ssh_config").read_text())
    fleet.edit(masters=["node0"], workers=list(names)[1:], ssh={"config": str(config)}, network={"pods": "10.128.0.0/12"})
    plan = run_limited(fleet, 1024, "plan", "--trace", "trace.json", code=None)
    events = json.loads((fleet.folder / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "probe" and event["args"]["ok"] for event in events) == len(names)
    assert "Too many open files" not in plan.text
