"""One upgrade of three masters and two workers: refused, killed halfway and finished, while a client calls the cluster."""

import pytest
from harness import VERSION, lab, sh, started_at, succeeds, until
from scenarios import altered, await_health, on_disk, serve_web

pytestmark = pytest.mark.long

OLD = "1.33.4"
MASTERS = ("m1", "m2", "m3")
WORKERS = ("w1", "w2")
HOSTS = MASTERS + WORKERS
# A master, since the Service's pods need one worker to move to while the other is drained.
CORDONED = "m3"
API_MANIFEST = "etc/kubernetes/manifests/kube-apiserver.yaml"
KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
CLIENT = """name=$1 && shift
while sleep 0.5; do
  if curl -sf -m 3 -o /dev/null "$@"; then echo "ok"; else echo "failed $(date +%T)"; fi
done >>"/root/calls-$name"
"""


def upgraded_masters():
    return [name for name in MASTERS if f"kube-apiserver:v{VERSION}" in on_disk(name, API_MANIFEST)]


def kubelet_versions(site):
    return {node["status"]["nodeInfo"]["kubeletVersion"] for node in site.get("nodes")["items"]}


def has_flag(name):
    return succeeds(name, "pgrep -ax kube-apiserver | grep -q -- --event-ttl=2h")


def assert_not_upgraded(site):
    assert not upgraded_masters()
    assert kubelet_versions(site) == {f"v{OLD}"}
    for name in HOSTS:
        assert sh(name, "kubeadm version -o short; kubelet --version").split() == [f"v{OLD}", "Kubernetes", f"v{OLD}"]
        assert not on_disk(name, "root/hooks")


def start_client(site):
    """The client runs on w1 itself, where no drain can evict it."""
    serve_web(site)
    web = f"http://{site.get('service', 'web')['spec']['clusterIP']}"
    api = (
        "--cacert /etc/kubernetes/pki/ca.crt --cert /var/lib/kubelet/pki/kubelet-client-current.pem https://127.0.0.1:7445/api/v1/nodes/w1"
    )
    sh("w1", f"cat >/root/client <<'END'\n{CLIENT}END")
    for name, call in (("service", web), ("api", api)):
        until(lambda call=call: succeeds("w1", f"curl -sf -m 3 -o /dev/null {call}"), f"the {name} to answer", 60)
        sh("w1", f"systemd-run -q --unit=call-{name} sh /root/client {name} {call}")


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", OLD)
    hooks = {f"{when}_upgrade": [f"echo {when} $(kubelet --version) >>/root/hooks"] for when in ("before", "after")}
    site = new_site(MASTERS, WORKERS, version=OLD, hooks=hooks, ignore_checks=["CoreDNSUnsupportedPlugins", "CoreDNSMigration"])
    site.kbs("up")
    return site


@pytest.mark.parametrize(("version", "named"), [("1.35.0", "1.34"), ("1.32.0", "1.33")])
def test_skipping_a_minor_or_going_down_is_refused(site, version, named):
    site.edit(version=version)
    assert named in site.kbs("upgrade", "-y", code=4).text
    assert_not_upgraded(site)


def test_up_and_a_plan_change_no_node(site):
    site.edit(version=VERSION)
    before = [started_at(name) for name in HOSTS]
    assert "upgrade" in site.kbs("up", code=4).text
    assert VERSION in site.kbs("upgrade", "--plan").text
    assert [started_at(name) for name in HOSTS] == before
    assert_not_upgraded(site)


def test_a_kubelet_setting_made_by_hand_is_named(site):
    with altered("w2", f"echo 'maxPods: 55' >>{KUBELET_CONFIG}", f"sed -i /^maxPods/d {KUBELET_CONFIG}"):
        assert "maxPods" in site.kbs("upgrade", "-y", code=4).text


def test_a_flag_set_by_hand_is_named_before_any_master_changes(site):
    site.edit(version=OLD)
    sh("m2", f"sed 's/^\\( *- \\)kube-apiserver$/&\\n\\1--event-ttl=2h/' /{API_MANIFEST} >/root/edited; mv /root/edited /{API_MANIFEST}")
    until(lambda: has_flag("m2") and succeeds("m2", "curl -skf -m 3 -o /dev/null https://127.0.0.1:6443/readyz"), "m2's API server")
    await_health(site)
    site.edit(version=VERSION)
    assert "event-ttl" in site.kbs("upgrade", "-y", code=4).text
    assert has_flag("m2")
    assert_not_upgraded(site)


def test_an_upgrade_killed_halfway_is_finished_by_a_second_run(site):
    site.edit(version=VERSION, kubeadm={"cluster": {"apiServer": {"extraArgs": {"event-ttl": "2h"}}}})
    site.kubectl("cordon", CORDONED)
    start_client(site)

    first = site.spawn("upgrade", "-y")
    try:
        until(lambda: first.poll() is not None or len(upgraded_masters()) >= 2, "kubeadm to reach the second master", 900)
    finally:
        first.kill()
    site.finish(first, code=-9)
    assert all(not on_disk(name, "root/hooks") for name in WORKERS)

    site.kbs("upgrade", "-y", "--wait-lock", "3m")
    sh("w1", "systemctl stop call-service call-api")
    assert upgraded_masters() == list(MASTERS)
    assert kubelet_versions(site) == {f"v{VERSION}"}
    assert site.nodes() == dict.fromkeys(HOSTS, True)
    assert site.etcd_members() == list(MASTERS)
    assert site.get("-n", "kube-system", "daemonset/kube-proxy")["spec"]["template"]["spec"]["containers"][0]["image"].endswith(VERSION)


def test_few_calls_failed(site, capsys):
    share = {}
    for name in ("service", "api"):
        calls = on_disk("w1", f"root/calls-{name}").splitlines()
        failures = [call.split()[1] for call in calls if call != "ok"]
        with capsys.disabled():
            print(f"\n{name}: {len(failures)} of {len(calls)} calls failed", *failures)
        assert len(calls) > 50
        share[name] = len(failures) / len(calls)
    # A master's API server stalls while its own etcd restarts, so the API may lose a few.
    assert share["service"] < 0.01 and share["api"] < 0.1, share


def test_the_flag_survives_once_it_is_in_the_inventory(site):
    assert [name for name in MASTERS if has_flag(name)] == list(MASTERS)


def test_only_the_node_that_was_cordoned_before_stays_so(site):
    assert [node["metadata"]["name"] for node in site.get("nodes")["items"] if node["spec"].get("unschedulable")] == [CORDONED]


def test_hooks_ran_once_around_each_nodes_upgrade(site):
    for name in HOSTS:
        assert on_disk(name, "root/hooks").splitlines() == [f"before Kubernetes v{OLD}", f"after Kubernetes v{VERSION}"], name


def test_the_upgraded_cluster_works_and_needs_nothing(site):
    site.assert_pods_connect("w1", "w2")
    before = started_at("m1")
    site.kbs("upgrade", "-y")
    site.kbs("plan", "--check")
    assert started_at("m1") == before
