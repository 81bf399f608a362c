"""Three masters and two workers are patched and rebooted, with a kill halfway, while pods call a Service."""

import subprocess

import pytest
from harness import GATEWAY, ip, pod_spec, resource, sh, succeeds, until
from scenarios import Run, assert_healthy, edited, on_disk, serve_web, serving_files

pytestmark = pytest.mark.long

MASTERS = ("m1", "m2", "m3")
WORKERS = ("w1", "w2")
HOSTS = MASTERS + WORKERS
CALLER = (
    'while sleep 0.3; do if busybox timeout 3 wget -qO /dev/null "http://$WEB_SERVICE_HOST"; then echo ok; else date; fi; done >>/calls/web'
)


def boots():
    return {name: on_disk(name, "root/boots").count("\n") for name in HOSTS}


def publish(folder, name, version, after_install=""):
    """Adds a package to a repository in `folder`."""
    root = folder / "build" / name / "DEBIAN"
    root.mkdir(parents=True, exist_ok=True)
    root.chmod(0o755)
    (root / "control").write_text(f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: lab\nDescription: lab\n")
    (root / "postinst").write_text(f"#!/bin/sh\n{after_install}\n")
    (root / "postinst").chmod(0o755)
    index = f"dpkg-deb -b build/{name} . && apt-ftparchive packages . >Packages && apt-ftparchive release . >../Release && mv ../Release ."
    subprocess.run(["sh", "-c", index], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def versions(name):
    return sh(name, "dpkg-query -W -f '${Version} ' cri-tools fixed").split()


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(MASTERS, WORKERS)
    site.kbs("up")
    counter = "[Service]\nExecStart=/bin/sh -c 'echo >>/root/boots'\n[Install]\nWantedBy=multi-user.target"
    for name in HOSTS:
        sh(name, f"rm -f /root/boots; cat >/etc/systemd/system/count.service <<'END'\n{counter}\nEND\nsystemctl -q enable count")
    return site


@pytest.fixture(scope="module")
def updates(site):
    folder = site.folder / "updates"
    for name in ("fixed", "cri-tools"):
        publish(folder, name, "1")
    with serving_files(folder) as port:
        source = f"echo 'deb [trusted=yes] http://{GATEWAY}:{port} ./' >/etc/apt/sources.list.d/updates.list"
        site.kbs("exec", "--", "sh", "-c", f"{source}; apt-get update -qq; apt-get install -qqy --allow-downgrades fixed=1 cri-tools=1")
        yield folder


def test_patch_reboots_every_node_once_though_it_is_killed_and_loses_no_call(site, updates, capsys):
    for name in ("fixed", "cri-tools"):
        publish(updates, name, "2")
    serve_web(site)
    mount = {"volumeMounts": [{"name": "calls", "mountPath": "/calls"}]}
    spec = pod_spec(None, CALLER, mount, volumes=[{"name": "calls", "hostPath": {"path": "/root/calls"}}])
    template = {"metadata": {"labels": {"app": "caller"}}, "spec": spec}
    site.apply(
        resource(
            "apps/v1", "Deployment", "caller", spec={"replicas": 2, "selector": {"matchLabels": {"app": "caller"}}, "template": template}
        )
    )
    site.kubectl("rollout", "status", "deployment/caller", "--timeout=120s")
    site.kbs("cordon", "m3")

    with Run(site, "reboot", "--patch") as run:
        assert run.watch(lambda: f"[{ip('m3')}] reboot: waiting" in run.stderr, 900)
        assert "the lock was lost" not in run.stderr
    with Run(site, "reboot", "--patch", "--wait-lock", "1m") as run:
        assert run.watch(lambda: f"[{ip('w1')}] workloads: wait" in run.stderr, 900)
    assert site.kbs("reboot", "--patch", "--wait-lock", "1m", "-o", "json").json["rebooted"] == ["w2"]

    calls = "".join(on_disk(name, "root/calls/web") for name in WORKERS).splitlines()
    with capsys.disabled():
        print(f"\n{sum(call != 'ok' for call in calls)} of {len(calls)} calls failed")
    assert len(calls) > 100 and [call for call in calls if call != "ok"] == []
    assert boots() == dict.fromkeys(HOSTS, 1)
    assert [versions(name) for name in HOSTS] == [["1", "2"]] * len(HOSTS)
    assert_healthy(site, *HOSTS)
    assert [node["metadata"]["name"] for node in site.get("nodes")["items"] if node["spec"].get("unschedulable")] == ["m3"]
    site.kubectl("delete", "deployment", "caller")


def test_if_needed_passes_over_the_others(site, updates):
    before = boots()
    assert site.kbs("reboot", "--patch", "--if-needed", "-o", "json").steps == []
    publish(updates, "fixed", "3", "[ $(hostname) != w1 ] || { mkdir -p /boot; touch /boot/vmlinuz-new; }")
    site.kbs("reboot", "--patch", "--if-needed", "--limit", "workers")
    assert [versions(name)[1] for name in ("m1", *WORKERS)] == ["2", "3", "3"]
    assert boots() == before | {"w1": before["w1"] + 1}
    sh("w2", "touch /run/reboot-required")
    assert site.kbs("reboot", "--if-needed", "-o", "json").json["rebooted"] == ["w2"]


def test_a_gate_that_fails_stops_the_roll_and_its_rerun(site):
    gate = "kubectl get node w1 -o name; ! kubectl get configmap unwell"
    unwell = "if [ $(hostname) = m1 ]; then kubectl --kubeconfig /etc/kubernetes/admin.conf create configmap unwell; fi; echo done"
    with edited(site, gates=["true", gate]):
        for ran in ([ip("m1")], []):
            result = site.kbs("exec", "--rolling", "--timeout", "40s", "-o", "json", "--", "sh", "-c", unwell, code=1).json
            assert [one["host"] for one in result["results"]] == ran
            [error] = result["errors"]
            assert gate in error["message"] and "node/w1" in error["message"]
        before = boots()
        assert gate in site.kbs("reboot", "--timeout", "10s", "--limit", "workers", code=1).text
        assert boots() == before
        with edited(site, kubeadm={"kubelet": {"maxPods": 99}}):
            assert gate in site.kbs("up", "--limit", "workers", "--timeout", "30s", code=1).text
            assert [succeeds(name, "grep -q 'maxPods: 99' /var/lib/kubelet/config.yaml") for name in WORKERS] == [True, False]


def test_the_next_node_waits_for_a_workload_that_does_not_come_back(site):
    mount = {
        "volumeMounts": [{"name": "flag", "mountPath": "/flag"}],
        "readinessProbe": {"exec": {"command": ["sh", "-c", "test -e /flag/ready"]}, "periodSeconds": 1},
    }
    spec = pod_spec(
        None,
        "sleep 3600",
        mount,
        nodeSelector={"kubernetes.io/hostname": "w1"},
        volumes=[{"name": "flag", "hostPath": {"path": "/root/flag"}}],
    )
    template = {"metadata": {"labels": {"app": "db"}}, "spec": spec}
    sh("w1", "mkdir -p /root/flag; touch /root/flag/ready")
    site.apply(resource("apps/v1", "StatefulSet", "db", spec={"selector": {"matchLabels": {"app": "db"}}, "template": template}))
    site.kubectl("rollout", "status", "statefulset/db", "--timeout=120s")
    with Run(site, "exec", "--rolling", "--limit", "workers", "--", "rm", "-f", "/root/flag/ready") as run:
        assert run.watch(lambda: "the StatefulSet default/db has 0 of 1 pods available" in run.stderr)
        until(lambda: site.get("pod", "db-0")["status"]["phase"] == "Running", "the pod to start")
        assert f"[{ip('w2')}] evict" not in run.stderr
        sh("w1", "touch /root/flag/ready")
        assert f"== {ip('w1')}, {ip('w2')}" in run.finish().stdout
