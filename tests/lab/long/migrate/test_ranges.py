"""The ranges, the IP families and the domain change under running pods."""

import json

import harness
import pytest
from harness import HERE, SERVE, lab, reboot, resource, service, sh, until
from migrating import NODE_PORT, assert_gone, assert_refused, calling, kill_at, migrate, serve, unfinished, upgrade_and_restore
from scenarios import altered, edited

pytestmark = [pytest.mark.long, pytest.mark.small]

HOSTS = ("m1", "w1", "w2")


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", "1.33.4")
    site = new_site(workers=["w1", "w2"], version="1.33.4")
    site.kbs("up")
    serve(site)
    return site


def test_bad_input_and_a_plan_change_nothing(site):
    assert "Nothing to migrate" in site.kbs("migrate").text
    with edited(site, network={"pods": "10.96.0.0/16", "services": "10.50.0.0/16"}):
        assert_refused(site, "in use until the end")
    with (
        edited(site, network={"services": "10.50.0.0/16"}),
        altered("w2", "ip route add 10.50.7.0/24 dev eth0", "ip route del 10.50.7.0/24"),
    ):
        assert_refused(site, "overlaps its route to 10.50.7.0/24")
    with edited(site, network={"pods": "10.60.0.0/23"}):
        assert_refused(site, "has room for 2 nodes", code=2)
    with edited(site, api={"vip": harness.GATEWAY}):
        assert_refused(site, "is in use")
    with edited(site, network={"pods": "10.60.0.0/16"}):
        assert "`kbs migrate`" in site.kbs("up", code=4).text
        plan = site.kbs("migrate", "--plan", "-o", "json").json
        assert plan["migrations"] == [{"key": "network.pods", "from": "10.244.0.0/16", "to": "10.60.0.0/16"}]
        assert "nodes" in [stage["name"] for stage in plan["stages"]] and "10.244.0.0/16" in str(plan["warnings"])
        assert "change network.pods from" in site.kbs("migrate", code=4).text
    assert unfinished(site) == {}


def test_both_ranges_change(site, capsys):
    owner = site.get("deployment", "web")["metadata"]
    owners = [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": owner["uid"]}]
    site.kubectl("patch", "service", "web", "--type=merge", "-p", json.dumps({"metadata": {"ownerReferences": owners}}))
    outside = service("outside", selector=None)
    site.apply(
        outside, resource("v1", "Endpoints", "outside", subsets=[{"addresses": [{"ip": harness.GATEWAY}], "ports": [{"port": 8080}]}])
    )
    site.kubectl("label", "node", "w1", "team=blue")
    site.edit(network={"pods": "10.60.0.0/16", "services": "10.50.0.0/16"})
    # The reason to move: the site uses a part of the old range.
    sh("w2", "ip route add 10.244.200.0/24 dev eth0")
    with calling(capsys, "both ranges") as calls:
        migrate(site)
    assert calls["failed"] <= 5
    sh("w2", "ip route delete 10.244.200.0/24 dev eth0")
    assert_gone(site, r"\b10\.(244|9[6-9]|10[0-9]|11[01])\.[0-9]+\.[0-9]", *HOSTS)
    web = site.get("service", "web")
    assert (web["spec"]["ports"][0]["nodePort"], web["metadata"]["ownerReferences"]) == (NODE_PORT, owners)
    assert sh("w1", f"curl -sf -m 5 http://{site.get('service', 'outside')['spec']['clusterIP']}/apt/Release")
    assert site.get("node", "w1")["metadata"]["labels"]["team"] == "blue"
    assert "migrate" in sh("m1", "ls /var/backups/kbs")
    site.assert_pods_connect("w1", "w2")


def test_ipv6_is_added(site, capsys):
    site.edit(network={"pods": ["10.60.0.0/16", "fd00:60::/56"], "services": ["10.50.0.0/16", "fd00:50::/112"]})
    with calling(capsys, "a second family") as calls:
        migrate(site)
    assert calls["failed"] == 0
    site.apply(harness.pod("six", "w1", SERVE), service("six", ipFamilies=["IPv6"]))
    site.run_pod("caller", "w2")
    fetch = ("exec", "caller", "--", "busybox", "timeout", "5", "wget", "-qO-", "http://six.default.svc.cluster.local")
    until(lambda: site.kubectl(*fetch, check=False) == "hello", "a call over IPv6")
    site.kubectl("delete", "pod/six", "pod/caller", "--wait=false")


def test_all_of_it_goes_back_with_a_new_domain_and_a_kill_in_each_stage(site, capsys):
    (site.folder / "corefile.yaml").write_text((HERE / "corefile.yaml").read_text().replace("cluster.local", "corp.test"))
    site.edit(network={"pods": "10.244.0.0/16", "services": "10.96.0.0/16", "dns": {"domain": "corp.test"}}, manifests=["corefile.yaml"])
    kills = "/save prepare/certs control-plane/control-plane services/services dns/kubelet-config /note network/pod-routes"
    with calling(capsys, "both ranges, one family and the domain, killed in each stage"):
        for kill in f"{kills} nodes/delete-node".split():
            kill_at(site, kill.split("/")[1])
        assert "`kbs migrate`" in site.kbs("up", code=4).text and unfinished(site) == {"migrate": "nodes"}
        kill_at(site, "turn", then=lambda: reboot("w1", "w2"))
        migrate(site, kills=["nodes/prove", "pods/pods", "retire/service-range", "retire/sweep"])
    assert_gone(site, r"\b10\.[56]0\.[0-9]+\.[0-9]|fd00:[56]0:", *HOSTS)
    site.assert_pods_connect("w1", "m1", domain="corp.test")


def test_a_pod_with_no_controller_gets_the_new_addresses(site, capsys):
    site.run_pod(
        "alone", "w1", container={"volumeMounts": [{"name": "own", "mountPath": "/own"}]}, volumes=[{"name": "own", "emptyDir": {}}]
    )
    site.kubectl("exec", "alone", "--", "sh", "-c", "echo kept >/own/word")
    site.edit(network={"services": "10.70.0.0/24"})
    with calling(capsys, "the Service range") as calls:
        migrate(site)
    assert calls["failed"] <= 5
    said = until(
        lambda: site.kubectl(
            "exec", "alone", "--", "sh", "-c", "cat /own/word /etc/resolv.conf; echo $KUBERNETES_SERVICE_HOST", check=False
        ),
        "the pod",
    )
    assert "kept" in said and "nameserver 10.70.0.10" in said and said.endswith("10.70.0.1")
    site.kubectl("delete", "pod", "alone")


def test_upgrade_and_restore_work_afterwards(site):
    upgrade_and_restore(site)
    site.assert_pods_connect("w2", "w1", domain="corp.test")
