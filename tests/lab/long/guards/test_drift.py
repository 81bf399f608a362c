"""What goes missing or changes under a running cluster: mounts, volumes, charts, the kernel's rules and resolvers."""

import contextlib
import json
import re
import shutil

import pytest
import yaml
from harness import GATEWAY, SERVE, ip, reboot, resource, sh, succeeds, until
from scenarios import await_health, edited, errors, serving_files, up_as_planned, warnings, write_chart

pytestmark = [pytest.mark.long, pytest.mark.small]

SOURCE, MOUNTED, PLAIN = "/srv/disk/data", "/mnt/data", "/mnt/plain"
STORAGE = {
    "mounts": [{"source": SOURCE, "path": MOUNTED, "type": "bind"}],
    "local": [{"path": MOUNTED, "size": "1Gi"}, {"path": PLAIN, "size": "1Gi"}],
}
WORKER = {"host": ip("w1"), "storage": STORAGE}


@pytest.fixture(scope="module")
def built(new_site):
    site = new_site(workers=["w1"])
    site.edit(workers=[WORKER])
    sh("w1", f"mkdir -p {SOURCE}")
    return site


@pytest.fixture
def site(built):
    """Each test starts from a cluster that needs nothing."""
    built.kbs("up", "-q")
    return built


def volumes_at(site, path):
    return [one["metadata"]["name"] for one in site.get("pv")["items"] if one["spec"]["local"]["path"] == path]


def writes(site, name):
    """Whether root in the pod can write to its volume."""
    return site.kubectl("exec", name, "--", "sh", "-c", f"echo row >/data/{name} && echo yes || echo no", check=False)


def test_no_pod_writes_to_a_mount_that_is_missing_at_boot_until_up_has_mounted_it(site):
    [volume] = volumes_at(site, MOUNTED)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": "local"}
    site.apply(resource("v1", "PersistentVolumeClaim", "data", spec=claim | {"volumeName": volume}))
    pods = {"by-path": {"hostPath": {"path": MOUNTED}}, "by-claim": {"persistentVolumeClaim": {"claimName": "data"}}}
    bring_back = "if [ -d /srv/away ]; then rm /srv/disk; mv /srv/away /srv/disk; fi"
    try:
        for name, source in pods.items():
            site.run_pod(
                name, "w1", container={"volumeMounts": [{"name": "data", "mountPath": "/data"}]}, volumes=[{"name": "data"} | source]
            )
        # systemd would make a folder that is only missing.
        sh("w1", "mv /srv/disk /srv/away; touch /srv/disk; sync")
        reboot("w1")
        for name in pods:
            assert until(lambda name=name: writes(site, name), f"{name} to run again", 120) == "no"
        assert f"{MOUNTED} is not mounted" in site.kbs("status", code=1).text
        assert "cannot mount" in errors(site.kbs("up", "-o", "json", code=1), "w1")
        assert [writes(site, name) for name in pods] == ["no", "no"]

        sh("w1", bring_back)
        assert warnings(site.kbs("up", "-o", "json"), "w1") == ""
        for name in pods:
            until(lambda name=name: writes(site, name) == "yes", f"{name} to get the mount", 90)
        assert sh("w1", f"ls {SOURCE}").split() == sorted(pods)
        site.kubectl("delete", "pods", *pods, "--timeout=60s")
        assert sh("w1", f"ls {MOUNTED}").split() == sorted(pods)
        site.kbs("plan", "--check")
    finally:
        site.kubectl("delete", "--ignore-not-found", "--wait=false", *(f"pod/{name}" for name in pods), "pvc/data")
        sh("w1", f"{bring_back}; rm -f {SOURCE}/*")


def test_up_does_not_mount_over_files_and_its_advice_works(site):
    sh("w1", f"systemctl stop mnt-data.mount; echo precious >{MOUNTED}/stray")
    try:
        said = errors(site.kbs("up", "-y", "-o", "json", code=4), "w1")
        assert sh("w1", f"cat {MOUNTED}/stray") == "precious"
        sh("w1", re.search("`(mv [^`]*)`", said)[1])
        site.kbs("up")
        assert sh("w1", f"cat {MOUNTED}.aside/stray") == "precious" and succeeds("w1", f"findmnt {MOUNTED}")
    finally:
        sh("w1", f"rm -rf {MOUNTED}/stray {MOUNTED}.aside")


def test_a_deleted_volume_comes_back_and_with_data_only_after_consent(site):
    [volume] = volumes_at(site, PLAIN)
    site.kubectl("delete", f"pv/{volume}", "storageclass/local")
    up_as_planned(site)
    assert volumes_at(site, PLAIN) == [volume] and site.get("storageclass", "local")
    try:
        sh("w1", f"echo precious >{PLAIN}/row")
        site.kbs("plan", "--check")
        site.kubectl("delete", f"pv/{volume}")
        assert PLAIN in site.kbs("up", code=4).text
        assert volumes_at(site, PLAIN) == []
        site.kbs("up", "-y")
        assert volumes_at(site, PLAIN) == [volume]
    finally:
        sh("w1", f"rm -f {PLAIN}/row")


def crd(kind, *fields):
    spec = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
    }
    spec = {"group": "example.com", "scope": "Cluster", "names": {"kind": kind, "plural": f"{kind.lower()}s"}, "versions": [version]}
    return resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.example.com", spec=spec)


def fields_of(site, kinds):
    schema = site.get("crd", f"{kinds}.example.com")["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return sorted(schema["properties"]["spec"]["properties"])


def publish(repo, version, crds, *objects):
    """Adds a release of the chart `shop` to a repository."""
    folder = repo / version / "shop"
    settings = resource("v1", "ConfigMap", "shop", data={"version": "{{ .Chart.Version }}", "word": "{{ .Values.word }}"})
    write_chart(folder, objects=[settings, *objects])
    (folder / "Chart.yaml").write_text(f"apiVersion: v2\nname: shop\nversion: {version}\n")
    (folder / "crds").mkdir()
    (folder / "crds/all.yaml").write_text(yaml.safe_dump_all(crds))
    shutil.move(shutil.make_archive(str(repo / version), "gztar", folder.parent, "shop"), repo / f"{version}.tgz")
    releases = [{"version": path.stem, "urls": [path.name]} for path in repo.glob("*.tgz")]
    (repo / "index.yaml").write_text(json.dumps({"entries": {"shop": releases}}))


def test_a_chart_moves_only_with_its_version_and_then_with_its_crds(site, tmp_path):
    publish(tmp_path, "1.0.0", [crd("Widget", "size")])
    with serving_files(tmp_path) as port, edited(site):
        chart = {"name": "shop", "chart": "shop", "repo": f"http://{GATEWAY}:{port}"}
        site.edit(charts=[chart | {"values": {"word": "one"}}])
        site.kbs("up")
        gadget = resource("example.com/v1", "Gadget", "first", spec={"size": "small"})
        publish(tmp_path, "2.0.0", [crd("Widget", "size", "colour"), crd("Gadget", "size")], gadget)
        site.edit(charts=[chart | {"values": {"word": "two"}}])
        up_as_planned(site)
        assert site.get("configmap", "shop")["data"] == {"version": "1.0.0", "word": "two"}

        site.edit(charts=[chart | {"version": "2.0.0", "values": {"word": "two"}}])
        assert "colour" in site.kbs("plan", "-v").text
        up_as_planned(site)
        assert fields_of(site, "widgets") == ["colour", "size"] and site.get("gadgets", "first")

        site.kubectl("delete", "crd", "widgets.example.com")
        up_as_planned(site)
        assert fields_of(site, "widgets") == ["colour", "size"]


@pytest.mark.parametrize("tables", ["nat", "nat filter mangle"])
def test_flushed_rules_are_drift_that_up_repairs(site, tables):
    site.run_pod("caller", "w1")
    try:
        sh("w1", f"for table in {tables}; do iptables -t $table -F; done")
        assert "iptables" in site.kbs("status", code=1).text
        assert {(ip("w1"), "pod-routes"), (ip("w1"), "kube-proxy")} <= set(up_as_planned(site, "--timeout", "90s"))
        # This machine has no route to the pods, so only a masqueraded call gets its answer.
        site.kubectl("exec", "caller", "--", "busybox", "timeout", "10", "wget", "-qO-", f"http://{GATEWAY}:8080/apt/Release")
        assert sh("w1", "curl -sk -m 3 https://10.96.0.1/livez") == "ok"
    finally:
        site.kubectl("delete", "pod", "caller")


def test_a_host_port_whose_rules_are_gone_is_opened_again(site):
    site.run_pod("served", "w1", SERVE, {"ports": [{"containerPort": 8080, "hostPort": 8088}]})
    try:
        site.kbs("plan", "--check")
        sh("w1", "iptables -t nat -F CNI-HOSTPORT-DNAT")
        assert "hostPort" in site.kbs("status", code=1).text
        site.kbs("up")
        until(lambda: sh("m1", f"curl -s -m 2 http://{ip('w1')}:8088", check=False) == "hello", "the port to answer", 60)
    finally:
        site.kubectl("delete", "pod", "served")


def test_a_package_is_installed_before_its_files_commands_run(site):
    file = {"path": "/etc/htoprc", "content": "delay=5\n", "on_change": ["echo tried >>/root/tries", "htop --version"]}
    with edited(site, workers=[WORKER | {"packages": ["htop"], "files": [file]}]):
        up_as_planned(site)
    assert sh("w1", "cat /root/tries") == "tried"


def dns_pods(site):
    pods = site.get("-n", "kube-system", "pods", "-l", "k8s-app=kube-dns")["items"]
    return [one for one in pods if "deletionTimestamp" not in one["metadata"]]


def containers(pods):
    return [status for one in pods for status in one["status"].get("containerStatuses", [])]


@contextlib.contextmanager
def with_no_resolvers(*names):
    for name in names:
        sh(name, "cp /etc/resolv.conf /root/resolv.conf; echo 'options ndots:1' >/etc/resolv.conf")
    try:
        yield
    finally:
        for name in names:
            sh(name, "cat /root/resolv.conf >/etc/resolv.conf")


def test_an_upstream_cures_every_pod_of_coredns(site):
    with edited(site), with_no_resolvers("m1", "w1"):
        site.kubectl("-n", "kube-system", "delete", "pods", "-l", "k8s-app=kube-dns", "--wait=false")
        until(lambda: sum(one["restartCount"] > 0 for one in containers(dns_pods(site))) == 2, "both pods to fail", 90)
        site.edit(network={"dns": {"upstream": [GATEWAY]}})
        site.kbs("up")
        assert [(one["ready"], one["restartCount"]) for one in containers(dns_pods(site))] == [(True, 0)] * 2
        site.kbs("plan", "--check")


def test_a_new_name_for_etcd_and_another_image_for_coredns_take_effect(site):
    image, etcd = "registry.k8s.io/coredns/coredns", sh("m1", "pgrep -x etcd")
    for name in ("m1", "w1"):
        sh(name, f"ctr -n k8s.io images tag {image}:v1.8.4 {image}:v1.8.5")
    site.edit(kubeadm={"cluster": {"etcd": {"local": {"serverCertSANs": ["etcd.example.com"]}}, "dns": {"imageTag": "v1.8.5"}}})
    site.kbs("up")
    login = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key --resolve etcd.example.com:2379:127.0.0.1"
    sh("m1", f"cd /etc/kubernetes/pki/etcd; curl -sSf {login} https://etcd.example.com:2379/health")
    assert sh("m1", "pgrep -x etcd") == etcd
    until(lambda: {one["spec"]["containers"][0]["image"] for one in dns_pods(site)} == {f"{image}:v1.8.5"}, "CoreDNS's new pods")
    site.kbs("plan", "--check")


def test_a_renamed_node_keeps_its_settings_and_offers_its_data_only_after_consent(site):
    """Last, since the node keeps its new name."""
    sh("w1", f"echo precious >{PLAIN}/row")
    site.edit(workers=[WORKER | {"nodename": "renamed"}])
    assert "`kbs migrate`" in errors(site.kbs("up", "-o", "json", code=4), "w1")
    site.kbs("drain", "w1", "--no-save", "-y")
    assert site.inventory["workers"] == [WORKER | {"nodename": "renamed"}]
    assert not succeeds("w1", "ls /etc/systemd/system/kubelet.service.d/*kbs*")

    before = volumes_at(site, PLAIN)
    for command in ("up", "add-worker"):
        assert f"{PLAIN} on {ip('w1')}" in site.kbs(command, code=4).text
    assert volumes_at(site, PLAIN) == before
    site.kbs("up", "-y")
    assert len(volumes_at(site, PLAIN)) == len(before) + 1
    await_health(site, 60)
