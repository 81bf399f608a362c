"""A cluster of three masters and two workers loses, regains and sheds its members."""

import pytest
import yaml
from harness import SERVE, Site, ip, lab, pod_spec, resource, service, sh, start, succeeds, until
from scenarios import (
    api_answers,
    assert_healthy,
    cluster_id,
    edited,
    etcd_members,
    has_joined,
    in_background,
    refresh_kubeconfig,
)

pytestmark = pytest.mark.long

COMMENTS = ("# The control plane.", "# Rack A")
MOUNT = "/var/lib/kubelet/plugins/example.com/data"
WEB = {"matchLabels": {"app": "web"}}


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(masters=["m1", "m2", "m3"], workers=["w1", "w2"], spare=["m4"])
    text = site.path.read_text().replace("masters:", f"{COMMENTS[0]}\nmasters:")
    site.path.write_text(text.replace(f"- {ip('w1')}\n", f"- {ip('w1')}  {COMMENTS[1]}\n"))
    site.kbs("up")
    site.kubectl("create", "configmap", "keepsake", "--from-literal=written=before")
    return site


@pytest.fixture(scope="module")
def other(site, tmp_path_factory):
    """Another cluster, on m5."""
    start("m5")
    other = Site(tmp_path_factory.mktemp("other"), masters=["m5"])
    other.kbs("up")
    return other


def assert_members(site, *names):
    """The cluster, the inventory and every balancer agree on these hosts, and the inventory has its comments."""
    assert_healthy(site, *names)
    assert sorted(host["host"] for host in site.kbs("validate", "-o", "json").json["hosts"]) == sorted(map(ip, names))
    assert all(comment in site.path.read_text() for comment in COMMENTS)
    for name in names:
        config = sh(name, "cat /etc/kbs/haproxy.cfg")
        assert {m for m in ("m1", "m2", "m3", "m4") if f"{ip(m)}:6443" in config} == {m for m in names if m.startswith("m")}, name


def is_cordoned(site, node):
    return site.get("node", node)["spec"].get("unschedulable", False)


def mount_volume(name):
    sh(name, f"mkdir -p /srv/volume {MOUNT}; echo precious >/srv/volume/file; mount --bind /srv/volume {MOUNT}")


def assert_reset_kept_the_volume(name):
    assert not has_joined(name)
    assert not succeeds(name, f"mountpoint -q {MOUNT}")
    assert sh(name, "cat /srv/volume/file") == "precious"


def test_three_masters_and_two_workers_come_up(site):
    assert_members(site, "m1", "m2", "m3", "w1", "w2")
    assert len({pod["spec"]["nodeName"] for pod in site.get("-n", "kube-system", "pods", "-l", "k8s-app=kube-dns")["items"]}) == 2
    status = site.kbs("status", "-o", "json").json
    assert sorted((node["name"], node["host"], node["ready"]) for node in status["nodes"]) == [
        (n, ip(n), True) for n in sorted(site.nodes())
    ]
    assert sorted((member["name"], member["healthy"]) for member in status["etcd"]) == [("m1", True), ("m2", True), ("m3", True)]


def test_kubeconfig_picks_a_server_and_merges(site, tmp_path):
    server = f"https://{ip('m3')}:6443"
    site.kubeconfig.write_text(site.kbs("kubeconfig", "--server", server).stdout)
    assert server in site.kubeconfig.read_text()
    assert api_answers(site)
    config = tmp_path / ".kube/config"
    config.parent.mkdir()
    theirs = {"name": "theirs", "cluster": {"server": "https://example.com"}}
    config.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "clusters": [theirs]}))
    site.kbs("kubeconfig", "--merge", env={"HOME": str(tmp_path), "KUBECONFIG": str(config)})
    clusters = yaml.safe_load(config.read_text())["clusters"]
    assert [one["name"] for one in clusters] == ["theirs", "lab", "lab/m1", "lab/m2", "lab/m3"] and theirs in clusters


def test_a_pipeline_must_give_consent(site):
    site.kbs("drain", "w2", code=4)
    site.kbs("down", code=4)
    assert not is_cordoned(site, "w2")
    assert_members(site, "m1", "m2", "m3", "w1", "w2")


def test_drain_keep_only_cordons(site):
    site.kbs("drain", "--keep", "-y", "w2")
    assert is_cordoned(site, "w2") and has_joined("w2")
    site.kbs("uncordon", ip("w2"))
    assert not is_cordoned(site, "w2")


def test_a_budget_stops_a_drain_and_is_named(site):
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": WEB,
    }
    probe = {"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}
    # httpd ignores TERM, so it serves while kube-proxy takes it out of the Service.
    spec = pod_spec(None, SERVE, probe, topologySpreadConstraints=[spread], terminationGracePeriodSeconds=6)
    template = {"metadata": {"labels": {"app": "web"}}, "spec": spec}
    site.apply(
        resource("apps/v1", "Deployment", "web", spec={"replicas": 2, "selector": WEB, "template": template}),
        resource("policy/v1", "PodDisruptionBudget", "keep-both", spec={"minAvailable": 2, "selector": WEB}),
        service("web"),
    )
    site.kubectl("rollout", "status", "deployment/web", "--timeout=120s")
    [held] = site.get("pods", "-l", "app=web", "--field-selector=spec.nodeName=w2")["items"]
    result = site.kbs("drain", "-y", "w2", "--timeout", "10s", "-o", "json", code=None)
    site.kubectl("delete", "poddisruptionbudget", "keep-both")
    assert result.code in (1, 4)
    assert all(name in str(result.json["errors"]) for name in ("keep-both", held["metadata"]["name"]))
    assert has_joined("w2") and not is_cordoned(site, "w2")


def test_a_worker_is_drained_while_a_deployment_serves(site):
    mount_volume("w2")
    address = site.get("service", "web")["spec"]["clusterIP"]
    with in_background("m2", "caller", f"while sleep 0.2; do curl -fs -m 3 http://{address} || echo failed; done >/root/calls"):
        site.kbs("drain", "-y", "w2")
    assert set(sh("m2", "cat /root/calls").split()) == {"hello"}
    site.kubectl("delete", "deployment/web", "service/web", "--wait=false")
    assert_reset_kept_the_volume("w2")
    assert_members(site, "m1", "m2", "m3", "w1")


def test_draining_a_node_that_is_gone_only_warns(site):
    assert site.kbs("drain", "-y", "w2", "-o", "json").json["warnings"]


def test_the_cluster_works_without_its_first_master(site):
    lab("power-off", "m1")
    until(lambda: succeeds("m2", "curl -skf -m 3 https://127.0.0.1:6443/readyz >/dev/null"), "etcd to elect a leader", 60)
    status = site.kbs("status", "-o", "json", code=1).json
    assert [member["name"] for member in status["etcd"] if not member["healthy"]] == ["m1"]
    refresh_kubeconfig(site)
    site.kbs("add-worker", ip("w2"))
    site.run_pod("scheduled-without-m1")
    site.kubectl("delete", "pod", "scheduled-without-m1", "--wait=false")
    # By the time that m1 is missed, a worker that had lost the API would be too.
    until(lambda: not site.nodes()["m1"], "m1 to be missed")
    assert site.nodes() == {"m1": False, "m2": True, "m3": True, "w1": True, "w2": True}


def test_no_flag_breaks_quorum(site):
    before = site.path.read_text()
    site.kbs("drain", "--force", "-y", "m2", code=4)
    assert etcd_members("m2") == ["m1", "m2", "m3"]
    assert not is_cordoned(site, "m2")
    assert site.path.read_text() == before


def test_a_wiped_first_master_rejoins(site):
    before = cluster_id(site)
    start("m1")
    assert "init" not in {step for _, step in site.kbs("up", "-y", "-o", "json").steps}
    assert_members(site, "m1", "m2", "m3", "w1", "w2")
    assert before in sh("m1", f"kubectl --kubeconfig /etc/kubernetes/admin.conf -s https://{ip('m1')}:6443 get ns kube-system -o yaml")


def test_replace_swaps_a_master_and_keeps_the_data(site):
    site.kbs("replace", "-y", "m2", ip("m4"))
    assert_members(site, "m1", "m3", "m4", "w1", "w2")
    assert not has_joined("m2")
    assert site.get("configmap", "keepsake")["data"] == {"written": "before"}


def test_a_dead_master_is_drained_only_with_force(site):
    lab("power-off", "m4")
    until(lambda: succeeds("m1", "curl -skf -m 3 https://127.0.0.1:6443/readyz >/dev/null"), "etcd to elect a leader", 60)
    refused = site.kbs("drain", "-y", "m4", "--timeout", "10s", code=None)
    assert refused.code in (3, 4) and "--force" in refused.text
    assert etcd_members("m1") == ["m1", "m3", "m4"]
    site.kbs("drain", "--force", "-y", "m4")
    assert_members(site, "m1", "m3", "w1", "w2")


def test_a_live_master_is_drained(site):
    site.kbs("drain", "-y", ip("m3"))
    assert_members(site, "m1", "w1", "w2")
    assert not has_joined("m3")


def test_the_last_master_stays(site):
    site.kbs("drain", "--force", "-y", "m1", code=4)
    assert not is_cordoned(site, "m1")
    assert_members(site, "m1", "w1", "w2")


def test_up_only_reports_an_unlisted_node(site):
    site.edit(workers=[ip("w1")])
    assert "w2" in str(site.kbs("up", "-o", "json").json["warnings"])
    assert "w2" in site.nodes()
    # Now, so that it is NotReady by the time that it is pruned.
    lab("power-off", "w2")


@pytest.mark.parametrize("command", [["up"], ["drain", "--force", ip("m5")], ["down"]], ids=lambda command: command[0])
def test_a_host_of_another_cluster_is_refused(site, other, command):
    with edited(site, workers=[ip("w1"), ip("m5")]):
        assert ip("m5") in site.kbs(*command, "-y", code=4).text
    assert other.nodes() == {"m5": True}
    assert has_joined("m5") and has_joined("m1") and has_joined("w1")


def test_no_init_while_the_only_member_is_unreachable(other):
    lab("power-off", "m5")
    other.edit(masters=[ip("m3"), ip("m5")])
    assert other.kbs("up", "-y", "--timeout", "5s", code=None).code in (3, 4)
    assert not succeeds("m3", "test -e /etc/kubernetes/pki/ca.crt")


def test_prune_removes_a_dead_node_only_with_force(site):
    until(lambda: not site.nodes()["w2"], "w2 to be missed")
    assert "--force" in site.kbs("up", "--prune", "-y", code=4).text
    assert "w2" in site.nodes()
    site.kbs("up", "--prune", "--force", "-y")
    assert_healthy(site, "m1", "w1")


def test_down_keeps_a_mounted_volume_and_up_works_again(site):
    before = cluster_id(site)
    mount_volume("w1")
    site.kbs("down", "-y")
    assert_reset_kept_the_volume("w1")
    assert not has_joined("m1")
    site.kbs("up")
    assert_healthy(site, "m1", "w1")
    assert cluster_id(site) != before
