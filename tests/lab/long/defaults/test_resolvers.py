"""A seeder with systemd-resolved takes a worker without. root has a kuberc, and kube-proxy uses nftables."""

import pytest
from harness import VERSION, ip, lab, sh, succeeds
from scenarios import APT, PREFLIGHT_EXITS, altered, assert_untouched, await_no_pods, errors, warnings

pytestmark = [pytest.mark.long, pytest.mark.small]

OLD = "1.33.4"
SERVER = "nameserver 10.214.0.254"
SYSTEMDS = "/run/systemd/resolve/resolv.conf"
# With these, a delete waits for an answer, and an apply or a patch does nothing.
KUBERC = """mkdir -p /root/.kube; cat >/root/.kube/kuberc <<'END'
apiVersion: kubectl.config.k8s.io/v1beta1
kind: Preference
defaults:
- {command: delete, options: [{name: interactive, default: "true"}]}
- {command: apply, options: [{name: dry-run, default: server}]}
- {command: patch, options: [{name: dry-run, default: server}]}
END"""


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", OLD)
    site = new_site(masters=["m1:resolved"], spare=["w1"], version=OLD, kubeadm={"proxy": {"mode": "nftables"}})
    site.edit(ignore_checks=["CoreDNSUnsupportedPlugins", "CoreDNSMigration"])
    sh("m1", KUBERC)
    return site


def listing(name, change):
    return altered(
        name, f"cp /etc/resolv.conf /root/resolv.conf; {change}", "rm -f /etc/resolv.conf; cp /root/resolv.conf /etc/resolv.conf"
    )


def assert_pods_have_the_real_server(site):
    for name in ("m1", "w1"):
        site.run_pod(f"on-{name}", name, dnsPolicy="Default")
        found = site.kubectl("exec", f"on-{name}", "--", "busybox", "cat", "/etc/resolv.conf")
        site.kubectl("delete", "pod", f"on-{name}")
        assert SERVER in found and "127.0.0.53" not in found
    site.assert_pods_connect("m1", "w1")
    await_no_pods(site)
    site.kbs("plan", "--check")


@pytest.mark.parametrize(
    "change",
    [
        "rm /etc/resolv.conf",
        ": >/etc/resolv.conf",
        "printf 'nameserver 127.0.1.1\\nnameserver ::1\\n' >/etc/resolv.conf",
        "ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf",
    ],
)
def test_a_host_with_no_name_server_is_named_before_init(site, change):
    site.edit(workers=[ip("w1")])
    try:
        with listing("w1", change):
            result = site.kbs("up", "-o", "json", code=None)
    finally:
        site.edit(workers=[])
    assert result.code in PREFLIGHT_EXITS and "network.dns.upstream" in errors(result, "w1")
    assert_untouched("m1", "w1")


def test_a_worker_without_resolved_joins_and_nothing_restarts_on_the_seeder(site):
    site.kbs("up")
    assert f"resolvConf: {SYSTEMDS}" in site.get("-n", "kube-system", "configmap", "kubelet-config")["data"]["kubelet"]
    control_plane = "pgrep -x 'etcd|kube-apiserver|kube-scheduler|kubelet'"
    before = sh("m1", control_plane)
    site.kbs("add-worker", ip("w1"))
    assert sh("m1", control_plane) == before
    assert_pods_have_the_real_server(site)


def test_a_member_that_loses_its_name_server_gets_only_a_warning(site):
    with listing("w1", ": >/etc/resolv.conf"):
        result = site.kbs("plan", "--check", "-o", "json")
    assert "no name server" in warnings(result, "w1")


def test_an_upgrade_and_new_settings_leave_each_node_its_own_list(site):
    site.edit(version=VERSION)
    site.kbs("upgrade", "-y")
    site.edit(kubeadm={"kubelet": {"maxPods": 77}})
    site.kbs("up")
    # kubectl reads a kuberc from 1.34, and this took a patch.
    assert "maxPods: 77" in site.get("-n", "kube-system", "configmap", "kubelet-config")["data"]["kubelet"]
    assert_pods_have_the_real_server(site)


def test_down_removes_kube_proxys_tables_with_and_without_nft(site):
    for name in ("m1", "w1"):
        sh(name, f"command -v nft || {{ {APT} nftables; }}")
        sh(name, "nft add table ip mine; nft list table ip kube-proxy >/dev/null")
    with altered("w1", "mv /usr/sbin/nft /root/nft", "mv /root/nft /usr/sbin/nft"):
        site.kbs("down", "-y")
    for name in ("m1", "w1"):
        assert "kube-proxy" not in sh(name, "nft list tables") and succeeds(name, "nft list table ip mine")
