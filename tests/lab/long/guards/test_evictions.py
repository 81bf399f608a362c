"""One master and one worker: what evictions ask and refuse, Nodes that come back, and files on the operator's machine."""

import contextlib
import subprocess

import pytest
import yaml
from harness import GATEWAY, ip, pod_spec, resource, sh, succeeds, until
from scenarios import advised, altered, await_health, edited, errors, process, serving_files

pytestmark = [pytest.mark.long, pytest.mark.small]

ROLE = "node-role.kubernetes.io/control-plane"
FROM_STDIN = ("sh", "-c", 'exec "$@" -f - <inventory.yaml', "sh")


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(workers=["w1"], labels={"zone": "a"}, kubeadm={"kubelet": {"serverTLSBootstrap": True}})
    site.kbs("up")
    return site


@contextlib.contextmanager
def deployment(site, name, **spec):
    """One pod on w1, in a namespace of the same name. Gives the pod's name."""
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(nodeSelector={"kubernetes.io/hostname": "w1"}, **spec)}
    workload = resource("apps/v1", "Deployment", name, spec={"selector": {"matchLabels": labels}, "template": template})
    site.kubectl("create", "namespace", name)
    try:
        site.kubectl("-n", name, "apply", "-f", "-", stdin=yaml.safe_dump(workload))
        site.kubectl("-n", name, "rollout", "status", f"deployment/{name}", "--timeout=120s")
        yield site.get("-n", name, "pods")["items"][0]["metadata"]["name"]
    finally:
        site.kubectl("delete", "namespace", name, "--timeout=90s")
        site.kbs("uncordon", "w1")


def stranger(name):
    """Another cluster's kubeconfig. Nothing calls its server."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": "https://k8s.example.com:6443", "certificate-authority-data": "b3RoZXI="}}],
        "users": [{"name": f"{name}-admin", "user": {"token": "theirs"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": f"{name}-admin"}}],
        "current-context": name,
    }


@pytest.mark.parametrize("name", ["other", "lab"])
def test_a_shared_kubeconfig_keeps_another_clusters_entries(site, name):
    path, theirs = site.folder / f"config-{name}", stranger(name)
    path.write_text(yaml.safe_dump(theirs))
    context = site.kbs("up", "--kubeconfig", path, "-o", "json").json["context"]
    both = yaml.safe_load(path.read_text())
    assert both["current-context"] == name
    assert all(theirs[key][0] in both[key] for key in ("clusters", "users", "contexts"))
    assert "node/m1" in site.kubectl("--kubeconfig", path, "--context", context, "get", "nodes", "-o", "name")


def test_a_namesakes_file_beside_the_inventory_stays(site):
    ours, theirs = site.kubeconfig.read_text(), yaml.safe_dump(stranger("lab"))
    try:
        site.kubeconfig.write_text(theirs)
        path = site.kbs("up", "-o", "json").json["kubeconfig"]
        assert site.kubeconfig.read_text() == theirs
        assert "node/m1" in site.kubectl("--kubeconfig", path, "get", "nodes", "-o", "name")
    finally:
        site.kubeconfig.write_text(ours)
        for extra in site.folder.glob("lab-*.kubeconfig"):
            extra.unlink()


def test_ssh_and_exec_pass_text_on_as_it_is(site):
    words = ["a{1,2}", "{1..3}", "it's", "a\\b", "!x", "$HOME", "*"]
    for command in (("ssh", "m1"), ("exec", "--limit", "m1")):
        assert " ".join(words) in site.kbs(*command, "--", "printf", "%s ", *words).stdout


def test_every_eviction_names_what_it_would_lose(site):
    with deployment(site, "scratch", volumes=[{"name": "data", "emptyDir": {}}]) as name:
        site.run_pod("bare", "w1")
        try:
            rolling = ("exec", "--rolling", "--limit", "w1", "--", "true")
            for command in (("drain", "--keep", "w1"), ("drain", "w1"), ("reboot", "--limit", "w1"), rolling):
                said = site.kbs(*command, code=4).text
                assert "delete the pod default/bare" in said and f"emptyDir data of the pod scratch/{name}" in said
            assert not site.get("node", "w1")["spec"].get("unschedulable")
        finally:
            site.kubectl("delete", "pod", "bare")


def test_a_pod_that_could_not_be_replaced_is_not_evicted(site):
    with deployment(site, "strict") as name:
        site.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
        for command in (("reboot", "--limit", "w1"), ("drain", "--keep", "w1")):
            said = site.kbs(*command, "-y", code=4).text
            assert f"strict/{name}" in said and "violates PodSecurity" in said
        assert "deletionTimestamp" not in site.get("-n", "strict", "pod", name)["metadata"]
        assert not site.get("node", "w1")["spec"].get("unschedulable")
        flags = ("--limit", "w1", "-y", "--ignore-checks", "ReplacementPods", "--timeout", "40s", "-o", "json")
        said = errors(site.kbs("exec", "--rolling", *flags, "--", "true", code=1), "w1")
        assert "0 of 1 pods available" in said and "violates PodSecurity" in said


def test_a_full_quota_stops_no_eviction(site):
    with deployment(site, "full"):
        site.kubectl("-n", "full", "create", "quota", "one", "--hard=pods=1")
        until(lambda: site.get("-n", "full", "quota", "one").get("status", {}).get("used") == {"pods": "1"}, "the quota to count")
        site.kbs("drain", "--keep", "-y", "w1")


def test_the_advice_names_an_overlap_and_a_finalizer(site):
    drain = ("drain", "--keep", "-y", "w1", "--timeout", "15s", "-o", "json")
    with deployment(site, "held") as name:
        for budget in ("one", "two"):
            site.kubectl("-n", "held", "create", "pdb", budget, "--selector=app=held", "--max-unavailable=1")
        said = errors(site.kbs(*drain, code=1), "w1")
        assert "held/one and held/two overlap" in said and "--ignore-budgets" not in said

        patch = ("-n", "held", "patch", "pod", name, "--type=merge", "-p")
        site.kubectl(*patch, '{"metadata":{"finalizers":["example.com/hold"]}}')
        try:
            said = errors(site.kbs(*drain, "--ignore-budgets", code=1), "w1")
            assert "the finalizer example.com/hold" in said and "--ignore-budgets" not in said
            site.kubectl(*advised(said, "kubectl -n held patch")[1:])
            until(lambda: name not in site.kubectl("-n", "held", "get", "pods", "-o", "name"), "the pod to go", 30)
        finally:
            site.kubectl(*patch, '{"metadata":{"finalizers":null}}', check=False)


def publish(folder, version, after_install):
    root = folder / "build/DEBIAN"
    root.mkdir(parents=True, exist_ok=True)
    root.chmod(0o755)
    (root / "control").write_text(f"Package: fussy\nVersion: {version}\nArchitecture: all\nMaintainer: lab\nDescription: lab\n")
    (root / "postinst").write_text(f"#!/bin/sh\n{after_install}\n")
    (root / "postinst").chmod(0o755)
    index = "dpkg-deb -b build . && apt-ftparchive packages . >Packages && apt-ftparchive release . >../Release && mv ../Release ."
    subprocess.run(["sh", "-c", index], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def test_an_update_whose_script_failed_fails_again_or_is_finished(site):
    folder, source = site.folder / "updates", "/etc/apt/sources.list.d/updates.list"
    patch = ("reboot", "--patch", "--if-needed", "--limit", "w1", "-y")
    publish(folder, "1", "true")
    with serving_files(folder) as port:
        install = f"echo 'deb [trusted=yes] http://{GATEWAY}:{port} ./' >{source}; (apt-get update; apt-get install -y fussy) </dev/null"
        try:
            with altered("w1", install, f"rm -f {source} /root/mended; dpkg --purge fussy </dev/null"):
                publish(folder, "2", "test -e /root/mended")
                for _ in range(2):
                    assert "fussy" in site.kbs(*patch, code=1).text
                sh("w1", "touch /root/mended")
                site.kbs(*patch)
                assert sh("w1", "dpkg-query -W -f '${Version} ${db:Status-Status}' fussy") == "2 installed"
        finally:
            site.kbs("uncordon", "w1")


def test_status_quotes_the_container_that_runs(site):
    planted = "$(date +%Y-%m-%dT%H:%M:%S.%NZ) stderr F E0101 00:00:00.000000 1 error: of-the-one-before"
    before = process("m1", "kube-scheduler")
    old = sh("m1", "ls -t /var/log/pods/kube-system_kube-scheduler-*/*/*.log | head -n 1")
    sh("m1", "pkill -9 -x kube-scheduler")
    until(lambda: process("m1", "kube-scheduler") not in ("", before), "the scheduler to start again")
    until(lambda: succeeds("m1", "curl -fsk -m 2 https://127.0.0.1:10259/healthz"), "the scheduler to answer")
    with altered("m1", f'pkill -STOP -x kube-scheduler; echo "{planted}" >>{old}', "pkill -CONT -x kube-scheduler"):
        said = site.kbs("status", code=1).text
    await_health(site)
    assert "its log ends" in said and "of-the-one-before" not in said


def test_plan_says_which_label_differs(site):
    site.kubectl("label", "--overwrite", "node", "w1", "zone=b")
    try:
        said = site.kbs("plan").stdout
        assert "-label zone=b" in said and "+label zone=a" in said
    finally:
        site.kubectl("label", "--overwrite", "node", "w1", "zone=a")


def test_deleted_nodes_come_back_as_they_were(site):
    def marks(name):
        node = site.get("node", name)
        taints = [taint for taint in node["spec"].get("taints", []) if not taint["key"].startswith("node.kubernetes.io/")]
        return node["metadata"]["labels"], taints, sorted(node["metadata"]["annotations"])

    before = {name: marks(name) for name in ("m1", "w1")}
    site.kubectl("delete", "node", "m1", "w1")
    try:
        assert f"+taint {ROLE}:NoSchedule" in site.kbs("plan", "--check", code=5).stdout
    finally:
        site.kbs("up")
    assert {name: marks(name) for name in before} == before
    site.kbs("plan", "--check")


def test_an_inventory_from_stdin_gets_the_line_to_remove_or_add(site):
    said = site.kbs("drain", "-y", "w1", where=FROM_STDIN).text
    assert "Remove this host:" in said and f"- {ip('w1')}" in said
    with edited(site, workers=[]):
        said = site.kbs("add-worker", "-y", ip("w1"), where=FROM_STDIN).text
    assert "Add this under `workers`:" in said and f"- {ip('w1')}" in said
