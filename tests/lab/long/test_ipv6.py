"""Hosts that have no IPv4 address, with the default ranges. m1 and m2 have firewalls, and w1 has no HAProxy."""

import contextlib
import socket
import socketserver
import threading

import pytest
from harness import GATEWAY, ip, ip6, sh, until
from scenarios import APT, FIREWALLD, UFW, altered, await_health, serving

pytestmark = [pytest.mark.long, pytest.mark.small]

HOSTS = ("m1", "m2", "w1")
OPERATOR = "fd00:214::1"


def forwarder(port):
    """The lab's servers listen on IPv4 alone."""

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((GATEWAY, port)) as server:
                threading.Thread(target=pump, args=(self.request, server), daemon=True).start()
                pump(server, self.request)

    class Server(socketserver.ThreadingTCPServer):
        address_family, daemon_threads = socket.AF_INET6, True

    return serving(Server((OPERATOR, 0), Handler))


@pytest.fixture(scope="module")
def site(new_site, monkeypatch_module):
    site = new_site(spare=HOSTS[1:], schedulable=True)
    sh("m1", FIREWALLD)
    sh("m2", UFW)
    sh("w1", f"{APT} iptables; : >/etc/apt/sources.list")
    with forwarder(8080) as files, forwarder(5000) as images:
        for name in HOSTS:
            sh(name, f"sed -i 's/{GATEWAY}:8080/[{OPERATOR}]:{files}/' /etc/apt/sources.list")
            sh(name, f"echo nameserver fd00:214::254 >/etc/resolv.conf; sed -i 's/{ip(name)}/{ip6(name)}/' /etc/hosts")
        monkeypatch_module.setattr("harness.ip", ip6)
        for name in HOSTS:
            sh(name, "ip -4 address flush dev eth0")
        mirrors = {"registry.k8s.io": f"http://[{OPERATOR}]:{images}"}
        site.edit(
            masters=[ip6("m1")], workers=[ip6("w1")], install={"mirror": f"http://[{OPERATOR}]:{files}"}, registry={"mirrors": mirrors}
        )
        yield site


@pytest.fixture(scope="module")
def monkeypatch_module():
    with pytest.MonkeyPatch.context() as patch:
        yield patch


def test_up_and_status(site):
    site.kbs("up")
    site.kbs("status")
    assert site.get("service", "kubernetes")["spec"]["clusterIP"] == "fd00:10:96::1"
    site.assert_pods_connect("w1", "m1")
    site.kbs("plan", "--check")


def test_add_master(site):
    site.kbs("add-master", ip6("m2"))
    assert site.etcd_members() == ["m1", "m2"]
    site.assert_pods_connect("m2", "w1")
    site.kbs("plan", "--check")


def test_backup(site):
    site.kbs("backup", "cluster.backup")
    assert (site.folder / "cluster.backup").stat().st_size > 50_000


def test_a_balancer_without_haproxy_leaves_a_master_that_goes_away(site):
    assert "passing connections to [fd00:214::11]" in sh("w1", "journalctl -u kbs-balancer -o cat | grep passing | tail -n 1")
    with altered("m1", "systemctl stop kubelet; pkill -9 -x kube-apiserver", "systemctl start kubelet"):
        until(lambda: sh("w1", "curl -sk -m 3 https://127.0.0.1:7445/readyz", check=False) == "ok", "another master", 60)
    await_health(site)


def test_drain(site):
    site.kbs("drain", "-y", "m2", "w1")
    assert site.etcd_members() == ["m1"]
    site.kbs("status")
    site.kbs("plan", "--check")
