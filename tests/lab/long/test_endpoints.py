"""The other ways to the API: a floating address, your own balancer, and the master of an adopted cluster."""

import contextlib
import os
import select
import socket
import socketserver
import subprocess

import pytest
import yaml
from harness import GATEWAY, HERE, STATE, VERSION, ip, lab, octet, reboot, sh, started_at, succeeds, until
from scenarios import api_answers, assert_healthy, cluster_id, etcd_members, has_joined, serving

pytestmark = pytest.mark.long

VIP = "10.214.0.100"
OLDEST, PREVIOUS = "1.31.4", "1.33.4"


class ToFirstMaster(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection((ip("m1"), 6443), timeout=30) as master:
            peers = {self.request: master, master: self.request}
            while True:
                for source in select.select(list(peers), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    peers[source].sendall(data)


class Forwarder(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


def server_of(kubeconfig):
    return yaml.safe_load(kubeconfig)["clusters"][0]["cluster"]["server"]


def holders(names):
    return [name for name in names if succeeds(name, f"ip -o address | grep -qF ' {VIP}/'")]


@pytest.fixture(scope="module")
def floating(new_site):
    """At an older release too, whose kubeadm joins a master through other phases."""
    lab("build", OLDEST)
    site = new_site(masters=["m1", "m2", "m3"], version=OLDEST, api={"vip": VIP, "alt_names": ["k8s.example.com"]})
    site.kbs("up")
    return site


def test_a_first_master_that_lost_etcds_data_rejoins(floating):
    before = cluster_id(floating)
    sh("m1", "systemctl stop kubelet; pkill -9 -x etcd; rm -r /var/lib/etcd/member")
    # With the usual token its peers sometimes take it back and refill it. Another keeps it alone.
    sh("m1", "sed -i 's/^\\( *- \\)etcd$/&\\n\\1--initial-cluster-token=alone/' /etc/kubernetes/manifests/etcd.yaml")
    reboot("m1")
    until(lambda: succeeds("m1", "curl -skf -m 3 https://127.0.0.1:6443/readyz >/dev/null"), "m1 to serve an empty cluster", 90)
    floating.kbs("up", code=4)
    assert "init" not in {step for _, step in floating.kbs("up", "-y", "-o", "json").steps}
    assert_healthy(floating, "m1", "m2", "m3")
    assert cluster_id(floating) == before


def test_the_floating_address_moves_when_its_holder_dies(floating):
    site, masters = floating, ["m1", "m2", "m3"]
    assert server_of(site.kubeconfig.read_text()) == f"https://{VIP}:6443"
    assert_healthy(site, *masters)
    for name in masters:
        assert site.kubectl("get", "--raw", "/livez/ping", f"--server=https://{ip(name)}:6443", "--tls-server-name=k8s.example.com") == "ok"
    [holder] = holders(masters)
    lab("power-off", holder)
    masters.remove(holder)
    until(lambda: len(holders(masters)) == 1 and api_answers(site), "the address to move", 60)
    # With no workers, the masters take pods.
    site.run_pod("after-the-move", affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": on_any_of(masters)}})


def on_any_of(nodes):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}]}


@pytest.mark.small
def test_nodes_and_the_operator_use_an_external_balancer(new_site):
    site = new_site(workers=["w1"])
    with serving(Forwarder((GATEWAY, 0), ToFirstMaster)) as port:
        endpoint = f"{GATEWAY}:{port}"
        site.edit(api={"external": endpoint})
        site.kbs("up")
        assert server_of(site.kubeconfig.read_text()) == f"https://{endpoint}"
        assert server_of(sh("w1", "cat /etc/kubernetes/kubelet.conf")) == f"https://{endpoint}"
        assert not succeeds("w1", "systemctl -q is-active kbs-balancer")
        assert_healthy(site, "m1", "w1")
        site.kbs("plan", "--check")


@pytest.fixture(scope="module")
def adopted(new_site):
    """A cluster from plain kubeadm, with an inventory that only says how to reach its hosts."""
    lab("build", PREVIOUS)
    site = new_site(workers=["w1"], spare=["m2", "w2"])
    command = [HERE / "by-hand", str(octet("m1")), str(octet("w1"))]
    subprocess.run(command, env=os.environ | {"VERSION": PREVIOUS}, check=True, stdin=subprocess.DEVNULL, timeout=600)
    (site.folder / "full.yaml").write_text(site.path.read_text())
    site.edit(**dict.fromkeys(site.inventory.keys() - {"ssh", "masters", "workers"}))
    site.kubeconfig.write_text((STATE / "by-hand.kubeconfig").read_text())
    return site


def list_host(site, role, name):
    """A new host needs the lab's mirrors, which the old ones got by hand."""
    full = yaml.safe_load((site.folder / "full.yaml").read_text())
    host = {"host": ip(name), "install": full["install"], "runtime": full["runtime"]}
    site.edit(registry=full["registry"], **{role: [*site.inventory[role], host]})


@pytest.mark.small
def test_adoption_changes_and_restarts_nothing(adopted):
    before = [started_at(name) for name in ("m1", "w1")]
    adopted.kbs("plan", "--check")
    assert adopted.kbs("up", "-o", "json").steps == []
    assert_healthy(adopted, "m1", "w1")
    assert [started_at(name) for name in ("m1", "w1")] == before


@pytest.mark.small
def test_a_new_worker_gets_the_pod_network_that_runs(adopted):
    before = [started_at(name) for name in ("m1", "w1")]
    list_host(adopted, "workers", "w2")
    adopted.kbs("add-worker")
    assert [started_at(name) for name in ("m1", "w1")] == before
    adopted.assert_pods_connect("w1", "w2")


@pytest.mark.small
def test_an_adopted_cluster_gains_a_master(adopted):
    list_host(adopted, "masters", "m2")
    adopted.kbs("add-master")
    assert_healthy(adopted, "m1", "m2", "w1", "w2")


@pytest.mark.small
def test_the_master_behind_the_endpoint_stays(adopted):
    adopted.kbs("drain", "--force", "-y", "m1", code=4)
    assert etcd_members("m1") == ["m1", "m2"]


@pytest.mark.small
def test_a_node_that_kubeadm_joined_is_drained(adopted):
    adopted.kbs("drain", "-y", "w1")
    assert not has_joined("w1")
    assert_healthy(adopted, "m1", "m2", "w2")


@pytest.mark.small
def test_an_adopted_cluster_is_upgraded_with_its_pods_in_place(adopted):
    adopted.run_pod("bare", "w2")
    # kubeadm replaces a Corefile that it takes for its own with one that the lab's CoreDNS cannot read.
    adopted.kubectl("replace", "-f", HERE / "corefile.yaml")
    install = yaml.safe_load((adopted.folder / "full.yaml").read_text())["install"]
    adopted.edit(version=VERSION, install=install, ignore_checks=["CoreDNSUnsupportedPlugins", "CoreDNSMigration"])
    assert "default/bare" in adopted.kbs("upgrade", code=4).text
    adopted.kbs("upgrade", "--no-drain")
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in adopted.get("nodes")["items"]} == {f"v{VERSION}"}
    assert adopted.get("pod", "bare")["status"]["phase"] == "Running"
    assert_healthy(adopted, "m1", "m2", "w2")
