"""A cluster from plain kubeadm is bent, one way at a time, into layouts that kbs does not assume. Each is refused first."""

import contextlib
import json
import os
import subprocess

import pytest
import yaml
from harness import HERE, STATE, VERSION, ip, lab, octet, sh, succeeds, until
from scenarios import altered, assert_untouched, await_health, edit_manifest, edited, errors, openssl, process, undo_edit

pytestmark = [pytest.mark.long, pytest.mark.small]

PREVIOUS = "1.33.4"
OTHER_CA = "/etc/kubernetes/ssl/ca.crt"
KUBELET_UNIT = "/etc/systemd/system/kubelet.service"
RESTART_KUBELET = "systemctl daemon-reload; systemctl restart kubelet"


@pytest.fixture(scope="module")
def site(new_site):
    """One master, and a bare host that is not listed."""
    lab("build", PREVIOUS)
    site = new_site(spare=["w1"])
    command = [HERE / "by-hand", str(octet("m1")), ""]
    subprocess.run(command, env=os.environ | {"VERSION": PREVIOUS}, check=True, stdin=subprocess.DEVNULL, timeout=600)
    (site.folder / "full.yaml").write_text(site.path.read_text())
    site.edit(**dict.fromkeys(site.inventory.keys() - {"ssh", "masters", "workers", "install"}))
    site.kubeconfig.write_text((STATE / "by-hand.kubeconfig").read_text())
    await_health(site)
    return site


@contextlib.contextmanager
def stored(site, name, key, change):
    """Changes the text of one of kubeadm's ConfigMaps for the length of a block."""

    def write(text):
        site.kubectl("-n", "kube-system", "patch", "configmap", name, "--type=merge", "-p", json.dumps({"data": {key: text}}))

    before = site.get("-n", "kube-system", "configmap", name)["data"][key]
    assert change(before) != before
    write(change(before))
    try:
        yield
    finally:
        write(before)


def kube_proxy_calling(site, server):
    return stored(site, "kube-proxy", "kubeconfig.conf", lambda text: text.replace(f"{ip('m1')}:6443", server))


def assert_join_refused(site, command, words):
    before = site.path.read_text()
    assert words in errors(site.kbs(command, ip("w1"), "-o", "json", code=4), "w1")
    assert site.path.read_text() == before
    assert_untouched("w1")


def assert_upgrade_refused(site, words):
    with edited(site, version=VERSION):
        assert words in site.kbs("upgrade", "-y", code=4).text
    assert sh("m1", "kubeadm version -o short") == f"v{PREVIOUS}"


def test_the_plain_cluster_is_not_refused(site):
    site.kbs("plan", "--check")
    with edited(site, version=VERSION):
        site.kbs("upgrade", "--plan")
    with edited(site, masters=[ip("m1"), ip("w1")], kubeadm={"kubelet": {"maxPods": 50}}):
        site.kbs("plan", "--check", code=5)


def test_no_worker_joins_without_the_ca_that_the_kubelets_settings_name(site):
    with stored(site, "kubelet-config", "kubelet", lambda text: text.replace("/etc/kubernetes/pki/ca.crt", OTHER_CA)):
        assert_join_refused(site, "add-worker", OTHER_CA)
        link = "mkdir /etc/kubernetes; ln -s pki /etc/kubernetes/ssl"
        with altered("w1", link, "rm -r /etc/kubernetes"), edited(site, workers=[ip("w1")]):
            site.kbs("plan", "--check", code=5)


def test_no_master_joins_without_a_file_that_its_scheduler_reads(site):
    path = "/etc/kubernetes/scheduler-settings.yaml"
    own = {"extraArgs": [{"name": "config", "value": path}], "extraVolumes": [{"name": "own", "hostPath": path, "mountPath": path}]}
    with stored(site, "kubeadm-config", "ClusterConfiguration", lambda text: yaml.safe_dump(yaml.safe_load(text) | {"scheduler": own})):
        assert_join_refused(site, "add-master", path)


def test_a_kube_proxy_that_calls_a_local_balancer_stops_a_join_and_an_upgrade(site):
    with kube_proxy_calling(site, "127.0.0.1:6443"):
        assert_join_refused(site, "add-worker", "kube-proxy calls the API at 127.0.0.1:6443")
        assert_upgrade_refused(site, f"would point it at {ip('m1')}:6443")


def test_an_upgrade_is_refused_for_a_full_disk(site):
    small = "mkdir -p /var/lib/kbs/cache; mount -t tmpfs -o size=100m small /var/lib/kbs/cache"
    with altered("m1", small, "umount /var/lib/kbs/cache; rmdir /var/lib/kbs/cache"):
        assert_upgrade_refused(site, "/var/lib/kbs/cache has 100 MiB free")
        with edited(site, version=VERSION, ignore_checks=["Disk"]):
            site.kbs("upgrade", "--plan")


def test_another_authority_or_endpoint_is_refused(site):
    files = {"ca": str(site.folder / "ca.crt"), "key": str(site.folder / "ca.key")}
    openssl("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=other", "-out", files["ca"], "-keyout", files["key"])
    with edited(site, certs=files):
        for command in ("plan", "up"):
            assert "`kbs certs rotate-ca`" in site.kbs(command, code=4).text
        (site.folder / "ca.crt").write_text(sh("m1", "cat /etc/kubernetes/pki/ca.crt"))
        assert "`certs.key` is not the key" in site.kbs("plan", code=4).text
        (site.folder / "ca.key").write_text(sh("m1", "cat /etc/kubernetes/pki/ca.key"))
        site.kbs("plan", "--check")
    with edited(site, api={"vip": "10.214.0.100"}):
        assert "`api.vip` cannot move this cluster" in site.kbs("readdress", "-y", code=4).text


def test_a_config_map_that_cannot_be_read_is_named_and_nothing_restarts(site):
    before = process("m1", "etcd")
    with stored(site, "kubelet-config", "kubelet", lambda _: "maxPods: ["):
        for command in (["up"], ["certs", "renew"], ["readdress"]):
            assert "kube-system/kubelet-config is not valid YAML" in site.kbs(*command, "-y", code=4).text
    assert process("m1", "etcd") == before


def test_settings_for_a_kubelet_that_reads_another_file_are_refused(site):
    usual, own = "/var/lib/kubelet/config.yaml", "/etc/kubernetes/kubelet-config.yaml"
    change = f"cp {usual} {own}; sed -i 's|{usual}|{own}|' {KUBELET_UNIT}; {RESTART_KUBELET}"
    with altered("m1", change, f"sed -i 's|{own}|{usual}|' {KUBELET_UNIT}; {RESTART_KUBELET}; rm {own}"):
        until(lambda: own in process("m1", "kubelet"), "the kubelet to start")
        with edited(site, kubeadm={"kubelet": {"maxPods": 50}}):
            assert f"it reads {own}" in site.kbs("up", code=4).text
        assert not succeeds("m1", f"grep -q 'maxPods: 50' {usual}")
        site.kbs("plan", "--check")
    await_health(site)


def test_an_upgrade_keeps_resources_that_were_set_by_hand_only_as_a_patch(site):
    with altered("m1", edit_manifest("kube-scheduler", "s/cpu: 100m/cpu: 150m/"), undo_edit("kube-scheduler")):
        assert_upgrade_refused(site, "resources.requests.cpu")
        (site.folder / "patches").mkdir()
        patch = {"spec": {"containers": [{"name": "kube-scheduler", "resources": {"requests": {"cpu": "150m"}}}]}}
        (site.folder / "patches/kube-scheduler.yaml").write_text(yaml.safe_dump(patch))
        with edited(site, version=VERSION, kubeadm={"patches": "patches"}):
            site.kbs("upgrade", "--plan")
    await_health(site)


def test_status_is_not_green_while_kube_proxy_has_never_reached_the_api(site):
    restart = ("-n", "kube-system", "delete", "pods", "-l", "k8s-app=kube-proxy")
    try:
        with kube_proxy_calling(site, "127.0.0.1:6444"):
            site.kubectl(*restart)
            until(lambda: succeeds("m1", "curl -sf -m 3 -o /dev/null http://127.0.0.1:10256/healthz"), "kube-proxy to call itself healthy")
            status = site.kbs("status", "-o", "json", code=1)
            assert {"host": ip("m1"), "name": "kube-proxy", "ready": False} in status.json["components"]
            assert "never have reached the API at 127.0.0.1:6444" in errors(status, "m1")
    finally:
        site.kubectl(*restart)
    await_health(site)


def test_a_worker_joins_the_plain_cluster(site):
    full = yaml.safe_load((site.folder / "full.yaml").read_text())
    site.edit(registry=full["registry"], workers=[{"host": ip("w1"), "runtime": full["runtime"]}])
    site.kbs("add-worker")
    site.kbs("status")
