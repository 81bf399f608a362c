"""From bare hosts to a cluster, and all that a second `up` must survive."""

import base64
import contextlib
import http.server
import io
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import GATEWAY, STATE, VERSION, ip, reboot, resource, sh, start, started_at, succeeds, until
from scenarios import (
    PREFLIGHT_EXITS,
    Run,
    altered,
    api_answers,
    apt_locked,
    assert_healthy,
    assert_untouched,
    await_health,
    await_no_pods,
    edited,
    errors,
    in_background,
    keys_in_use,
    make_secret,
    serving_files,
    up_as_planned,
)

pytestmark = pytest.mark.small

HOSTS = ("m1", "w1", "w2")
FILES = "find /etc /opt /usr/local /var/lib/kbs /run/kbs -type f -printf '%p %T@\\n' 2>/dev/null | sort"
SECRET_SHAPES = (
    r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b",
    r"token-secret\W+[a-z0-9]{16}\b",
    r"(?i)certificate.?key\W+[0-9a-f]{64}",
    base64.b64encode(b"-----BEGIN RSA PRIVATE K").decode(),
)
POD_ROUTES = "ip route | grep '^10.244.* via'"
# How to cause each kind, and what holds once it is mended.
DRIFT = {
    "stopped kubelet": ("systemctl stop kubelet", "systemctl -q is-active kubelet"),
    "deleted unit": ("rm /usr/lib/systemd/system/kubelet.service", "test -s /usr/lib/systemd/system/kubelet.service"),
    "edited runtime config": (
        "sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' /etc/containerd/config.toml",
        "grep -q 'SystemdCgroup = true' /etc/containerd/config.toml",
    ),
    "edited balancer config": ("echo '# edited' >>/etc/kbs/haproxy.cfg", "! grep -qx '# edited' /etc/kbs/haproxy.cfg"),
    "forwarding off": ("sysctl -qw net.ipv4.ip_forward=0", "grep -qx 1 /proc/sys/net/ipv4/ip_forward"),
    "deleted route": (f"ip route del $({POD_ROUTES} | head -n 1 | cut -d ' ' -f 1)", f"test $({POD_ROUTES} | wc -l) = 2"),
}


class CorruptKubelet(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if not self.path.endswith("/kubelet"):
            return super().send_head()
        self.send_response(200)
        self.end_headers()
        return io.BytesIO(b"#!/bin/sh\n")


@pytest.fixture(scope="module")
def site(new_site):
    return new_site(masters=["m1:resolved"], workers=["w1", "w2"])


@pytest.fixture(scope="module")
def first(site):
    """The first `plan` and `up`, with every command line seen on the hosts meanwhile."""
    before = [sh(name, FILES) for name in HOSTS]
    plan = site.kbs("plan", "-o", "json")
    plan_wrote = before != [sh(name, FILES) for name in HOSTS]
    with contextlib.ExitStack() as samplers:
        for name in HOSTS:
            samplers.enter_context(in_background(name, "sampler", "while sleep 0.2; do ps -eww -o args=; done >/root/processes"))
        up = site.kbs("up", "-v", "-o", "json")
    processes = {name: sh(name, "sort -u /root/processes") for name in HOSTS}
    return SimpleNamespace(plan=plan, plan_wrote=plan_wrote, up=up, processes=processes)


@pytest.fixture
def cluster(site, first):
    return site


def test_a_bad_inventory_gives_its_line_before_any_connection(site):
    logins = "journalctl -o cat --no-pager | grep -c 'Accepted publickey for ops' || true"
    before = sh("m1", logins)
    text = site.path.read_text()
    (site.folder / "bad.yaml").write_text(text + "wrokers: []\n")
    [error] = site.kbs("up", "bad.yaml", "-o", "json", code=2).json["errors"]
    assert error["line"] == text.count("\n") + 1
    assert "workers" in error["message"]
    assert sh("m1", logins) == before


def test_an_unreachable_host_exits_3_within_the_timeout(site):
    began = time.monotonic()
    with edited(site, workers=[ip("w1"), ip("w9")]):
        assert errors(site.kbs("up", "--timeout", "5s", "-o", "json", code=3), "w9")
    assert time.monotonic() - began < 20
    assert_untouched(*HOSTS)


@pytest.mark.parametrize("twin", ["machine-id", "node name"])
def test_twins_are_refused_and_both_named(site, twin):
    if twin == "machine-id":
        clone = f"cp /etc/machine-id /root/id; echo {sh('w1', 'cat /etc/machine-id')} >/etc/machine-id"
        change = (clone, "cat /root/id >/etc/machine-id")
    else:
        change = ("hostname W1", "hostname w2")
    with altered("w2", *change):
        result = site.kbs("up", "-o", "json", code=None)
    assert result.code in PREFLIGHT_EXITS
    assert all(ip(name) in str(result.json["errors"]) for name in ("w1", "w2"))
    assert_untouched(*HOSTS)


def test_a_changed_host_key_gives_the_command_that_clears_it(site):
    known = site.folder / "known_hosts"
    known.write_text(f"{ip('w1')} {(STATE / 'id.pub').read_text()}")
    with edited(site, ssh={"known_hosts": str(known)}):
        assert "ssh-keygen" in errors(site.kbs("up", "-o", "json", code=3), "w1")
    assert_untouched(*HOSTS)


def test_a_missing_sudo_password_is_an_error(site):
    with altered("w2", "sed -i s/NOPASSWD:/PASSWD:/ /etc/sudoers.d/ops", "sed -i s/PASSWD:/NOPASSWD:/ /etc/sudoers.d/ops"):
        assert "KBS_SUDO_PASSWORD" in errors(site.kbs("up", "-o", "json", code=3), "w2")
    assert_untouched(*HOSTS)


def test_a_corrupt_download_is_never_installed(site):
    try:
        with (
            serving_files(STATE / "www", CorruptKubelet) as port,
            edited(site, masters=[ip("w2")], workers=[], install={"mirror": f"http://{GATEWAY}:{port}"}),
        ):
            said = errors(site.kbs("up", "-o", "json", code=1), "w2")
        assert "kubelet" in said and "checksum" in said
        assert not sh("w2", "find /usr/local/bin /usr/bin /opt /var/lib/kbs -type f -name kubelet")
    finally:
        start("w2")


def test_up_returns_with_ready_nodes_and_a_private_kubeconfig(cluster):
    assert cluster.nodes() == dict.fromkeys(HOSTS, True)
    assert cluster.get("-n", "kube-system", "deployment", "coredns")["status"]["readyReplicas"] >= 1
    assert cluster.kubeconfig.stat().st_mode & 0o777 == 0o600


def test_a_secret_is_encrypted_with_no_key_in_the_inventory(cluster):
    make_secret(cluster, "first")
    assert keys_in_use("m1") == {"kbs-1"}
    assert not succeeds("m1", "grep -rqa plain-first /var/lib/etcd")


def test_a_run_ends_with_its_nodes_and_warns_of_keys_that_git_would_take(cluster):
    subprocess.run(["git", "init", "-q", cluster.folder], check=True)
    try:
        last = cluster.kbs("up").stdout
        assert all(words in last for words in ("w2", VERSION, f"https://{ip('m1')}:6443", "Git does not ignore it", "export KUBECONFIG="))
        assert "Git does not ignore it" in cluster.kbs("backup", "copy.backup").stderr
        (cluster.folder / ".gitignore").write_text("*.kubeconfig\n")
        assert "Git" not in cluster.kbs("up").text
    finally:
        shutil.rmtree(cluster.folder / ".git")


def test_status_and_backup_do_without_the_files_that_only_up_reads(cluster):
    with edited(cluster, manifests=["absent.yaml"], certs={"ca": "absent.crt", "key": "absent.key"}):
        cluster.kbs("status")
        cluster.kbs("backup", "clone.backup")
        assert "absent.yaml" in cluster.kbs("up", code=2).text


def test_drain_names_the_nearest_node(cluster):
    assert "The nearest name is `w2`" in cluster.kbs("drain", "ww2", "-y").text


def test_plan_wrote_nothing_and_listed_what_up_ran(first):
    assert not first.plan_wrote
    assert (ip("m1"), "init") in first.up.steps
    assert first.plan.steps == first.up.steps


def test_no_secret_is_in_verbose_output_or_a_process_list(first):
    keys = sh("m1", "cd /etc/kubernetes/pki; for key in *.key etcd/*.key; do sed -n 3p $key; done").split()
    assert keys
    assert all("kubeadm" in seen for seen in first.processes.values()), "the sampler missed kubeadm"
    for place, text in (first.processes | {"output": first.up.text}).items():
        for shape in (*SECRET_SHAPES, *map(re.escape, keys)):
            assert not re.findall(shape, text), place


def test_no_join_token_is_left(cluster):
    assert not cluster.get("-n", "kube-system", "secrets", "--field-selector=type=bootstrap.kubernetes.io/token")["items"]


def test_pods_connect_across_workers(cluster):
    cluster.assert_pods_connect("w1", "w2")


def test_a_second_up_changes_and_restarts_nothing(cluster):
    await_no_pods(cluster)
    before = [started_at(name) for name in HOSTS]
    assert cluster.kbs("up", "-o", "json", "--kubeconfig", "other.kubeconfig").steps == []
    assert [started_at(name) for name in HOSTS] == before
    assert (cluster.folder / "other.kubeconfig").stat().st_size


def test_an_up_with_nothing_to_do_takes_no_lock_but_respects_one(cluster):
    holder = sh("m1", "cat /run/kbs/cluster.holder")
    assert cluster.kbs("up", "-o", "json").steps == []
    assert sh("m1", "cat /run/kbs/cluster.holder") == holder
    with in_background("m1", "a-run", "exec flock /run/kbs/cluster.lock sleep infinity"):
        until(lambda: not succeeds("m1", "flock -n /run/kbs/cluster.lock true"), "the lock to be held", 10)
        assert "is locked by" in cluster.kbs("up", code=4).text


def test_kubeadm_is_asked_again_whenever_one_of_its_inputs_changes(cluster):
    def asks_kubeadm():
        return "$ render-control-plane" in cluster.kbs("plan", "-v").text

    patch = "/etc/kubernetes/kbs-patches/kube-scheduler+merge.json"
    for change, undo in (
        (f"""echo '{{"metadata": {{"labels": {{"a": "b"}}}}}}' >{patch}""", f"rm {patch}"),
        ("mv /etc/kubernetes/pki/ca.key /root/", "mv /root/ca.key /etc/kubernetes/pki/"),
        ("cd /usr/local/bin; cp -p kubeadm .new; mv .new kubeadm", "true"),
    ):
        asks_kubeadm()
        assert not asks_kubeadm()
        with altered("m1", change, undo):
            assert asks_kubeadm()
    for name, value in (("TOKEN", "hunter2-hunter2"), ("TRACES", "https://ops:hunter2-hunter2@example.com/")):
        with edited(cluster, kubeadm={"cluster": {"scheduler": {"extraEnvs": [{"name": name, "value": value}]}}}):
            assert asks_kubeadm() and asks_kubeadm(), f"a result with {name} was kept"


@pytest.mark.parametrize("command", ["status", "plan", "versions"])
def test_a_quiet_report_prints_nothing(cluster, command):
    assert cluster.kbs(command).text.strip()
    assert not cluster.kbs(command, "-q").text.strip()


def test_a_plan_tells_of_a_timer_at_work(cluster):
    with in_background("m1", "a-timer", "exec flock /run/kbs/steps.lock sleep infinity"):
        until(lambda: not succeeds("m1", "flock -n /run/kbs/steps.lock true"), "the lock to be held", 10)
        assert "another run is at work here" in cluster.kbs("plan").text


@pytest.mark.parametrize("kind", DRIFT)
def test_drift_is_mended_and_nothing_else_is_touched(cluster, kind):
    cause, mended = DRIFT[kind]
    before = [started_at(name) for name in ("m1", "w2")]
    sh("w1", cause)
    steps = up_as_planned(cluster)
    assert {host for host, step in steps if host and step != "ready"} == {ip("w1")}
    assert succeeds("w1", mended)
    assert [started_at(name) for name in ("m1", "w2")] == before


def test_limit_leaves_other_hosts_alone(cluster):
    for name in ("w1", "w2"):
        sh(name, DRIFT["forwarding off"][0])
    cluster.kbs("up", "--limit", ip("w1"))
    mended = [succeeds(name, DRIFT["forwarding off"][1]) for name in ("w1", "w2")]
    cluster.kbs("up")
    assert mended == [True, False]


def test_labels_and_taints_that_leave_the_inventory_are_removed(cluster):
    cluster.kubectl("label", "node/w1", "example.com/by-hand=x")
    cluster.kubectl("taint", "node", "w1", "example.com/by-hand=x:PreferNoSchedule")
    for words in (["stays", "goes"], ["stays"]):
        keys = [f"example.com/{word}" for word in words]
        first = {"host": ip("w1"), "labels": dict.fromkeys(keys, "x"), "taints": [f"{key}=x:PreferNoSchedule" for key in keys]}
        cluster.edit(workers=[first, ip("w2")])
        cluster.kbs("up")
        node = cluster.get("node", "w1")
        for found in (node["metadata"]["labels"], [taint["key"] for taint in node["spec"]["taints"]]):
            assert {key for key in found if key.startswith("example.com/")} == {*keys, "example.com/by-hand"}


def test_one_of_two_runs_is_refused_and_a_killed_holder_frees_the_lock(cluster):
    cluster.edit(workers=[{"host": ip("w1"), "packages": ["htop"]}, ip("w2")])
    # The locked apt keeps the winner busy for as long as the test needs.
    with apt_locked("w1"), Run(cluster, "up") as one, Run(cluster, "up") as other:
        until(lambda: (one.returncode, other.returncode) != (None, None), "one run to be refused", 60)
        holder, refused = (one, other) if one.returncode is None else (other, one)
        assert f"pid {holder.process.pid}" in refused.finish(4).text
        holder.await_step("w1", "extra-packages", age=1)
        cluster.kbs("plan", "--check", code=5)
        with Run(cluster, "up", "--wait-lock", "1m") as waiter:
            assert waiter.watch(lambda: "waiting for the lock" in waiter.stderr)
            cluster.edit(labels={"edited": "meanwhile"})
            holder.kill()
            sh("w1", "systemctl kill apt-holder")
            waiter.finish()
    assert succeeds("w1", "command -v htop")
    assert cluster.get("node", "w2")["metadata"]["labels"]["edited"] == "meanwhile"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_ctrl_c_exits_130_and_leaves_no_ssh(cluster):
    cluster.edit(workers=[{"host": ip("w1"), "packages": ["htop", "nftables", "xfsprogs"]}, ip("w2")])
    with apt_locked("w1"), Run(cluster, "up") as run:
        run.await_step("w1", "extra-packages", age=1)
        children = subprocess.run(["pgrep", "-P", str(run.process.pid)], capture_output=True, text=True, check=True).stdout.split()
        run.process.send_signal(signal.SIGINT)
        run.finish(130)
        until(lambda: not any(map(is_alive, children)), "ssh to end", 5)
    cluster.kbs("up")
    cluster.kbs("plan", "--check")


def test_the_cluster_returns_by_itself_after_a_power_cut(cluster):
    reboot(*HOSTS)
    until(lambda: api_answers(cluster), "the API to return")
    cluster.assert_pods_connect("w2", "w1")
    # One pod of CoreDNS serves that call. The other may have started before kube-proxy, and then needs 30 s more.
    await_health(cluster)
    assert_healthy(cluster, *HOSTS)
    cluster.kbs("plan", "--check")


def test_ignore_budgets_deletes_a_pod_that_one_holds(cluster):
    cluster.run_pod("held", "w1")
    cluster.apply(
        resource("policy/v1", "PodDisruptionBudget", "held", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "held"}}})
    )
    cluster.kbs("drain", "--keep", "--ignore-budgets", "-y", "w1", "--timeout", "60s")
    assert "pod/held" not in cluster.kubectl("get", "pods", "-o", "name")
    cluster.kbs("uncordon", "w1")


def test_a_dead_worker_is_replaced_at_its_own_address(cluster):
    before = cluster.get("node", "w1")["metadata"]["uid"]
    start("w1")
    cluster.kbs("replace", "-y", "w1", ip("w1"), code=4)
    cluster.kbs("replace", "--force", "-y", "w1", ip("w1"))
    assert cluster.get("node", "w1")["metadata"]["uid"] != before
    assert_healthy(cluster, *HOSTS)
