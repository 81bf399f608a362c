"""One master and its workers meet what users of other installers have reported."""

import ipaddress
import time

import pytest
from harness import SERVE, STATE, ip, lab, pod, pod_spec, reboot, resource, service, sh, started_at, succeeds, until
from scenarios import (
    add_dead_webhook,
    advised,
    altered,
    await_health,
    await_no_pods,
    edit_manifest,
    edited,
    errors,
    findings,
    in_background,
    process,
    warnings,
)

pytestmark = [pytest.mark.long, pytest.mark.small]

RECORD = "/var/lib/kbs/record"
QUOTA = 24 << 20
HOOKS = {"before_drain": ["echo drained >>/root/drains"]}


@pytest.fixture(scope="module")
def built(new_site):
    etcd = {"local": {"extraArgs": {"quota-backend-bytes": str(QUOTA)}}}
    return new_site(
        workers=["w1"], spare=["w2", "w3"], hooks=HOOKS, kubeadm={"cluster": {"etcd": etcd}, "proxy": {"bindAddressHardFail": True}}
    )


@pytest.fixture
def site(built):
    """Each test starts from a cluster that needs nothing."""
    built.kbs("up", "-q")
    return built


def test_when_up_returns_a_new_pod_on_each_node_reaches_a_service_by_name(site):
    """Each has one try, at the API's own Service, which needs no pod of the test's to be ready."""
    call = "busybox nc -w 5 kubernetes.default.svc.cluster.local 443 -e busybox true"
    site.apply(*(pod(f"first-{name}", name, call, restartPolicy="Never") for name in ("m1", "w1")))
    phases = lambda: [one["status"]["phase"] for one in site.get("pods")["items"]]  # noqa: E731
    until(lambda: set(phases()) <= {"Succeeded", "Failed"}, "the pods to end", 60)
    ended = phases()
    site.kubectl("delete", "pods", "--all")
    assert ended == ["Succeeded"] * 2
    before = [started_at(name) for name in ("m1", "w1")]
    assert site.kbs("up", "-o", "json").steps == []
    assert [started_at(name) for name in ("m1", "w1")] == before


def test_on_change_runs_after_a_change_until_it_has_succeeded(site):
    def note(content):
        return [{"path": "/etc/note", "content": content, "on_change": ["test -e /root/allowed", "cat /etc/note >>/root/seen"]}]

    with edited(site, workers=[{"host": ip("w1"), "files": note("one\n")}]):
        assert "on_change" in errors(site.kbs("up", "-o", "json", code=1), "w1")
        sh("w1", "touch /root/allowed")
        site.kbs("plan", "--check", code=5)
        site.kbs("up")
        sh("w1", "chmod 600 /etc/note")
        site.kbs("up")
        site.edit(workers=[{"host": ip("w1"), "files": note("two\n")}])
        site.kbs("up")
    assert sh("w1", "cat /root/seen").split() == ["one", "two"]


def test_an_emptied_record_is_named_and_rebuilt(site):
    owned = f"grep -E '^(file|origin|state|role|nodename|cluster-id|pause) ' {RECORD} | grep -Ev '/opt/cni|shim|/ctr' | sort"
    before = sh("w1", owned), started_at("w1")
    sh("w1", f": >{RECORD}; rm /etc/cni/net.d/*")
    assert "damaged" in warnings(site.kbs("plan", "--check", "-o", "json", code=5), "w1")
    site.kbs("up")
    assert (sh("w1", owned), started_at("w1")) == before
    assert site.kbs("plan", "--check", "-o", "json").json["warnings"] == []


@pytest.mark.parametrize(
    "damage", ["truncate -s $(($(grep -bo cluster-id {0} | cut -d : -f 1) + 20)) {0}", "sed -Ei 's/(cluster-id ).{{8}}/\\100000000/' {0}"]
)
def test_a_masters_damaged_cluster_id_is_no_lost_cluster(site, damage):
    before = sh("m1", f"grep cluster-id {RECORD}"), started_at("m1")
    sh("m1", damage.format(RECORD))
    status = site.kbs("status", "-o", "json")
    assert "damaged" in warnings(status, "m1") and "restore" not in status.text
    site.kbs("up")
    assert (sh("m1", f"grep cluster-id {RECORD}"), started_at("m1")) == before


def test_a_node_range_that_the_members_are_not_in_is_refused(site):
    with edited(site, network={"nodes": "10.214.1.0/24"}):
        assert f"has the address {ip('w1')}" in errors(site.kbs("plan", "-o", "json", code=4), "w1")


def test_a_file_that_turns_forwarding_off_at_boot_is_named(site):
    path = "/etc/sysctl.d/99-zz-security.conf"
    with altered("w1", f"echo 'net.ipv4.ip_forward = 0' >{path}", f"rm {path}"):
        for command in ("plan", "status"):
            assert path in warnings(site.kbs(command, "-o", "json"), "w1")


def test_before_drain_runs_once_for_each_drain(site):
    for count in (1, 2):
        site.kbs("drain", "--keep", "-y", "w1")
        site.kbs("uncordon", "w1")
        assert len(sh("w1", "cat /root/drains").split()) == count


def test_a_dead_webhook_is_named_by_doctor_and_soon_by_drain(site):
    site.run_pod("stuck", "w1")
    add_dead_webhook(site, "dead", "", "pods", "CREATE", "DELETE")
    try:
        said = findings(site, None, code=1)
        assert "error Webhook: the webhook dead.example.com" in said
        began = time.monotonic()
        assert "dead.example.com" in errors(site.kbs("drain", "--keep", "-y", "w1", "-o", "json", code=1), "w1")
        assert time.monotonic() - began < 120, "it waited for most of the timeout"
        site.kubectl(*advised(said, "kubectl delete")[1:])
    finally:
        site.kubectl("delete", "--ignore-not-found", "validatingwebhookconfiguration/dead")
        site.kubectl("delete", "--ignore-not-found", "--force", "pod/stuck")


def test_pods_of_a_node_that_registers_again_get_its_new_range(site):
    site.run_pod("kept", "w1", SERVE)
    site.apply(service("kept"))
    old = site.get("node", "w1")["spec"]["podCIDR"]
    try:
        site.kubectl("delete", "node", "w1")
        site.kbs("up")
        new = site.get("node", "w1")["spec"]["podCIDR"]
        assert new != old
        address = site.get("service", "kept")["spec"]["clusterIP"]
        until(lambda: sh("m1", f"curl -s -m 2 http://{address}", check=False) == "hello", "the pod to answer", 45)
        assert ipaddress.ip_address(site.get("pod", "kept")["status"]["podIP"]) in ipaddress.ip_network(new)
    finally:
        site.kubectl("delete", "--ignore-not-found", "pod/kept", "service/kept")


def test_a_proxy_that_got_into_a_manifest_is_named_and_can_be_removed(site):
    leak = 's|^    image: .*|&\\n    env: [{name: https_proxy, value: "http://127.0.0.1:9"}, {name: no_proxy, value: 10.214.0.11}]|'
    sh("m1", edit_manifest("kube-scheduler", leak))
    time.sleep(3)
    await_health(site)
    assert "https_proxy" in warnings(site.kbs("plan", "--check", "-o", "json"), "m1")
    nulls = [{"name": name, "value": None} for name in ("https_proxy", "no_proxy")]
    with edited(site, kubeadm={"cluster": {"scheduler": {"extraEnvs": nulls}}}):
        site.kbs("up")
    assert not succeeds("m1", "grep -qa _proxy /proc/$(pgrep -x kube-scheduler)/environ")


def test_a_held_package_is_named(site):
    with altered("w2", "apt-get update -qq </dev/null; apt-mark hold haproxy", "apt-mark unhold haproxy"):
        assert "apt-mark unhold haproxy" in errors(site.kbs("add-worker", ip("w2"), "--no-save", "-o", "json", code=1), "w2")


def test_a_host_with_no_default_route_is_told_which_route_to_add(site):
    sh("w2", "ip route del default")
    said = errors(site.kbs("add-worker", ip("w2"), "-o", "json", code=1), "w2")
    sh("w2", " ".join(advised(said, "ip route")))
    site.kbs("add-worker", ip("w2"))
    assert sh("w2", "curl -sk -m 3 https://10.96.0.1/livez") == "ok"


def test_a_new_node_whose_kube_proxy_does_not_start_fails_with_its_error(site):
    with in_background("w3", "squatter", "exec systemd-socket-activate -l 127.0.0.1:10249 -a /bin/true"):
        said = errors(site.kbs("add-worker", ip("w3"), "-o", "json", code=1), "w3")
    assert "kube-proxy" in said and "address already in use" in said
    assert "after 5m" not in said, "the crash loop did not end the wait"
    site.kbs("up")
    site.kbs("status")


def test_a_pod_network_that_does_not_start_fails_up_with_its_error(site):
    volumes = [{"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}}]
    spec = pod_spec(None, "echo Error: planted; exit 1", hostNetwork=True, volumes=volumes, nodeSelector={"kubernetes.io/hostname": "w1"})
    labels = {"app": "network"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    site.apply(resource("apps/v1", "DaemonSet", "network", spec={"selector": {"matchLabels": labels}, "template": template}))
    try:
        until(lambda: "CrashLoopBackOff" in site.kubectl("get", "pods"), "its first failures", 60)
        said = errors(site.kbs("up", "-o", "json", code=1), "w1")
        assert "the pod network" in said and "Error: planted" in said
    finally:
        site.kubectl("delete", "daemonset/network")
        await_no_pods(site)


def test_a_node_keeps_its_name_under_a_new_hostname(site):
    sh("w1", "echo renamed >/etc/hostname; sync")
    reboot("w1")
    assert sh("w1", "hostname") == "renamed"
    site.run_pod("after-the-rename", "w1")
    site.kubectl("delete", "pod", "after-the-rename")
    await_health(site, 60)
    site.kbs("plan", "--check")


def test_an_older_node_that_follows_its_hostname_is_named_and_fixed(site):
    sh("w1", "hostname renamed; sed -i 's/--hostname-override=w1//' /var/lib/kubelet/kubeadm-flags.env; systemctl restart kubelet")
    assert "hostname has changed to renamed" in findings(site, "w1", code=1)
    site.kbs("up")
    site.run_pod("after-the-fix", "w1")
    site.kubectl("delete", "pod", "after-the-fix")
    site.kbs("status")


def test_a_changed_address_is_named_by_every_command_with_advice_that_works(site):
    lab("power-off", "w3")
    (STATE / "hosts/w3/octet").write_text("24\n")
    lab("power-on", "w3")
    site.edit(workers=[ip("w4") if host == ip("w3") else host for host in site.inventory["workers"]])
    try:
        change = f"from {ip('w3')} to {ip('w4')}"
        for command, code in (("status", 1), ("plan", 4), ("up", 4)):
            assert change in (said := errors(site.kbs(command, "-o", "json", code=code), "w4"))
        everything = site.kbs("doctor", code=1).text
        assert change in everything and "firewall" not in everything
        site.kbs(*advised(said, "kbs readdress")[1:])
        site.assert_pods_connect("w3", "w1")
    finally:
        site.kbs("drain", "-y", "--force", ip("w4"))


def test_a_full_etcd_fails_status_with_advice_that_works(site):
    for turn in range(QUOTA // 800_000 + 10):
        site.kubectl("delete", "--ignore-not-found", "configmap", "large", check=False)
        if not site.kubectl("create", "configmap", "large", "--from-file=x=/dev/stdin", stdin=str(turn % 10) * 800_000, check=False):
            break
    said = errors(site.kbs("status", "-o", "json", code=1), "m1")
    assert "NOSPACE" in said
    site.kbs(*advised(said, "kbs ")[1:])
    site.kubectl("create", "configmap", "written-again")
    await_health(site)


class TestOnlyMaster:
    IMAGE = "/var/lib/disk.img"

    @pytest.fixture
    def site(self, built):
        """Also after a test that has left etcd full."""
        built.kbs("etcd", "defrag", "-q", code=None)
        built.kbs("up", "-q")
        return built

    def test_a_blank_device_needs_consent_while_the_master_is_down(self, site):
        sh("m1", f"truncate -s 16M {self.IMAGE}; ln -sf {self.IMAGE} /dev/lab-disk; systemctl stop kubelet; pkill -9 -x kube-apiserver")
        volume = {"path": "/mnt/disks/a", "size": "10Mi", "device": "/dev/lab-disk"}
        with edited(site, masters=[{"host": ip("m1"), "storage": {"local": [volume]}}]):
            assert "format /dev/lab-disk" in site.kbs("up", code=4).text
        assert succeeds("m1", f"cmp -n 1000000 {self.IMAGE} /dev/zero")

    def test_a_declared_flag_whose_edit_stops_etcd_is_put_back(self, site):
        sh("m1", edit_manifest("etcd", f"s/bytes={QUOTA}/bytes=much/"))
        until(lambda: succeeds("m1", "grep -qs much /var/log/pods/*_etcd-*/*/*.log"), "etcd to fail")
        site.kbs("plan", "--check", code=5)
        site.kbs("up")
        assert f"bytes={QUOTA}" in process("m1", "etcd")

    @pytest.mark.parametrize(
        ("program", "words"), [("mkdir", "*etcd-aside*"), ("mv", "*restored/member*"), ("mv", "*member.kbs\\ */member")]
    )
    def test_a_restore_whose_move_fails_leaves_the_old_data_in_place(self, site, program, words):
        site.kbs("backup", "before.backup")
        name = f"after-{time.monotonic_ns()}"
        site.kubectl("create", "configmap", name)
        stub = f'#!/bin/sh\ncase "$*" in {words}) exit 1 ;; esac\nexec /usr/bin/{program} "$@"'
        path = f"/usr/local/sbin/{program}"
        with altered("m1", f"cat >{path} <<'END'\n{stub}\nEND\nchmod +x {path}", f"rm {path}"):
            assert "restore" in site.kbs("restore", "before.backup", "-y", "--timeout", "60s", "-o", "json", code=1).text
        assert sh("m1", "ls -d /var/lib/etcd*/member*") == "/var/lib/etcd/member"
        until(lambda: site.kubectl("get", "configmap", name, "--request-timeout=3s", check=False), "the old data to be served", 90)
