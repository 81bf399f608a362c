"""The years after, on three masters and a worker: changed settings, expired certificates, backups and restores."""

import time

import pytest
import yaml
from harness import ip, lab, pod_spec, reboot, resource, sh, start, succeeds, until
from scenarios import add_dead_webhook, lasts, openssl, reissue, request_serving_certificate

pytestmark = pytest.mark.long

MASTERS = ("m1", "m2", "m3")
HOSTS = (*MASTERS, "w1")
PKI = "/etc/kubernetes/pki"
KUBELET_CLIENT = "/var/lib/kubelet/pki/kubelet-client-current.pem"
BACKUP = "cluster.backup"


def expire_kubelet(site, name):
    """Signs its client certificate again, to end now."""
    ca, key, usage = (site.folder / file for file in ("ca.pem", "kubelet.key", "usage.cnf"))
    ca.write_text(sh("m1", f"cat {PKI}/ca.crt {PKI}/ca.key") + "\n")
    key.write_text(openssl("pkey", stdin=sh(name, f"cat {KUBELET_CLIENT}") + "\n"))
    usage.write_text("extendedKeyUsage=clientAuth\n")
    request = openssl("req", "-new", "-key", key, "-subj", f"/O=system:nodes/CN=system:node:{name}")
    expired = openssl("x509", "-req", "-CA", ca, "-CAkey", ca, "-set_serial", 1, "-days", 0, "-extfile", usage, stdin=request)
    sh(name, f"systemctl stop kubelet; cat >{KUBELET_CLIENT} <<'END'\n{expired}{key.read_text()}END")


def stored(site, name, key):
    """What a later join or upgrade by kubeadm would read."""
    return yaml.safe_load(site.get("-n", "kube-system", "configmap", name)["data"][key])


def stored_api_server(site):
    return stored(site, "kubeadm-config", "ClusterConfiguration")["apiServer"]


def api_process(name):
    return sh(name, "pgrep -ax kube-apiserver", check=False)


def revision(site):
    site.kubectl("annotate", "--overwrite", "namespace/default", f"example.com/written={time.time_ns()}")
    return int(site.get("namespace", "default")["metadata"]["resourceVersion"])


def assert_alive(site, names):
    """A Node's Ready may be left over from before, so each kubelet must renew its lease too."""
    site.kubeconfig.write_text(site.kbs("kubeconfig").stdout)
    now = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())

    def renewed(name):
        return site.kubectl("get", "-n", "kube-node-lease", "lease", name, "-o", "jsonpath={.spec.renewTime}", check=False) > now

    for name in names:
        until(lambda name=name: renewed(name) and site.nodes().get(name), f"{name} to report", 90)


def assert_schedules(site, name):
    """Needs the controller manager, the scheduler and a kubelet."""
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec()}
    site.apply(resource("apps/v1", "Deployment", name, spec={"selector": {"matchLabels": {"app": name}}, "template": template}))
    site.kubectl("rollout", "status", f"deployment/{name}", "--timeout=120s")


def kept(site):
    return site.kubectl("get", "-n", "precious", "configmap", "kept", "-o", "jsonpath={.data.word}", check=False)


@pytest.fixture(scope="module")
def site(new_site):
    # The timer would renew the certificates that these tests let run out.
    site = new_site(MASTERS, ["w1"], certs={"auto_renew": False})
    site.kbs("up")
    return site


def test_manifests_wait_for_their_crd_and_for_a_webhook(site):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": "example.com", "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    crd = resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", spec=spec)
    (site.folder / "widgets.yaml").write_text(yaml.safe_dump_all([crd, resource("example.com/v1", "Widget", "first")]))
    site.edit(manifests=[*site.inventory["manifests"], "widgets.yaml"])
    add_dead_webhook(site, "starting", "example.com", "widgets", "CREATE")

    up = site.spawn("up")
    try:
        until(lambda: up.poll() is not None or site.kubectl("get", "crd", "-o", "name"), "the CRD", 60)
        # Long enough for kbs to meet the webhook's error.
        time.sleep(4)
    finally:
        site.kubectl("delete", "validatingwebhookconfiguration/starting")
        site.finish(up)
    assert site.get("widget", "first")["kind"] == "Widget"


def test_a_new_flag_and_a_new_name_reach_every_master(site):
    site.edit(api={"alt_names": ["api.example.com"]}, kubeadm={"cluster": {"apiServer": {"extraArgs": {"event-ttl": "2h"}}}})
    plan = site.kbs("plan", "--check", code=5).text
    assert "event-ttl" in plan and "api.example.com" in plan
    site.kbs("up")
    for name in MASTERS:
        assert "--event-ttl=2h" in api_process(name)
        sh(name, f"curl -sSf --cacert {PKI}/ca.crt --resolve api.example.com:6443:{ip(name)} https://api.example.com:6443/livez")
    assert {"name": "event-ttl", "value": "2h"} in stored_api_server(site)["extraArgs"]
    assert "api.example.com" in stored_api_server(site)["certSANs"]
    site.kbs("plan", "--check")


def test_a_flag_that_stops_the_api_server_is_rolled_back_and_goes_no_further(site):
    good, settings = site.path.read_text(), stored_api_server(site)
    before = {name: api_process(name) for name in MASTERS}
    site.edit(kubeadm={"cluster": {"apiServer": {"extraArgs": {"no-such-flag": "1"}}}})
    try:
        result = site.kbs("up", "-o", "json", code=1)
    finally:
        site.path.write_text(good)
    assert "no-such-flag" in result.text
    [tried] = [name for name in MASTERS if api_process(name) != before[name]]
    assert ip(tried) in [error["host"] for error in result.json["errors"]]
    assert api_process(tried).split()[1:] == before[tried].split()[1:]
    assert stored_api_server(site) == settings
    site.kbs("plan", "--check")


def test_kubelet_proxy_and_runtime_settings_and_patches_roll_out(site):
    request_serving_certificate(site, "wrong-name", "w1", f"DNS:w1,DNS:other.example.com,IP:{ip('w1')}")
    request_serving_certificate(site, "unlisted", "w9", f"DNS:w9,IP:{ip('w9')}")
    (site.folder / "patches").mkdir()
    (site.folder / "patches/kube-scheduler.yaml").write_text("metadata: {annotations: {example.com/patched: by-kbs}}\n")
    site.edit(
        kubeadm={
            "kubelet": {"maxPods": 77, "serverTLSBootstrap": True},
            "proxy": {"metricsBindAddress": "127.0.0.1:10299"},
            "patches": "patches",
        },
        kubelet_args={"kube-api-qps": 66},
        runtime={"config": site.inventory["runtime"]["config"] + "max_container_log_line_size = 4242\n"},
    )
    runtime = {name: sh(name, "systemctl show -p InvocationID containerd") for name in HOSTS}
    site.kbs("up")

    for name in HOSTS:
        until(lambda name=name: site.get("node", name)["status"]["capacity"]["pods"] == "77", f"{name}'s new capacity", 30)
        until(lambda name=name: succeeds(name, "curl -sf -o /dev/null http://127.0.0.1:10299/proxyMode"), f"{name}'s kube-proxy", 60)
        assert "--kube-api-qps=66" in sh(name, "pgrep -ax kubelet")
        assert "max_container_log_line_size = 4242" in sh(name, "containerd config dump")
        assert sh(name, "systemctl show -p InvocationID containerd") != runtime[name]
    for name in MASTERS:
        assert "example.com/patched" in sh(name, "cat /etc/kubernetes/manifests/kube-scheduler.yaml")
    assert stored(site, "kubelet-config", "kubelet")["maxPods"] == 77
    assert stored(site, "kube-proxy", "config.conf")["metricsBindAddress"] == "127.0.0.1:10299"
    site.kbs("plan", "--check")


def test_serving_certificates_are_approved_only_for_listed_nodes_and_their_own_names(site):
    for name in HOSTS:
        handshake = f"curl -s -m 3 -o /dev/null --cacert {PKI}/ca.crt https://{ip(name)}:10250/healthz"
        until(lambda name=name, handshake=handshake: succeeds(name, handshake), f"{name}'s serving certificate", 20)
    for request in ("wrong-name", "unlisted"):
        assert "Approved" not in site.kubectl("get", "csr", request, "-o", "jsonpath={.status.conditions[*].type}")
    site.kubectl("delete", "csr", "wrong-name", "unlisted")


def test_status_warns_of_a_certificate_that_expires_soon(site):
    reissue("m2", "apiserver-kubelet-client", "240h")
    assert "apiserver-kubelet-client" in site.kbs("status").text


def test_certs_renew_brings_back_an_expired_cluster(site):
    leaves = ("apiserver", "apiserver-etcd-client", "apiserver-kubelet-client", "etcd/server", "etcd/peer")
    certificates = [(name, f"{PKI}/{leaf}.crt") for name in MASTERS for leaf in leaves] + [("m3", KUBELET_CLIENT), ("w1", KUBELET_CLIENT)]
    for name in ("m3", "w1"):
        expire_kubelet(site, name)
    for name in MASTERS:
        reissue(name, "all", "1s")
    # Open connections would outlive their certificates.
    reboot(*HOSTS)
    assert not [pair for pair in certificates if lasts(*pair, 0)]
    site.kbs("status", code=1)

    site.kbs("certs", "renew", "-y")
    assert [pair for pair in certificates if lasts(*pair, 300 * 86400)] == certificates
    assert_alive(site, HOSTS)
    assert_schedules(site, "renewed")
    assert site.etcd_members() == list(MASTERS)
    sh("m2", f"curl -sSf --cacert {PKI}/ca.crt --resolve api.example.com:6443:{ip('m2')} https://api.example.com:6443/livez")


def test_a_backup_is_private(site):
    site.kubectl("create", "namespace", "precious")
    site.kubectl("create", "-n", "precious", "configmap", "kept", "--from-literal=word=hello")
    assert "PRIVATE KEY" not in site.kbs("backup", BACKUP, "-v").text
    assert (site.folder / BACKUP).stat().st_mode & 0o777 == 0o600


def test_a_damaged_backup_or_a_lack_of_consent_touches_nothing(site):
    def state():
        return [sh(name, "pgrep -x etcd; pgrep -x kube-apiserver; ls -d /var/lib/etcd*") for name in MASTERS]

    whole = (site.folder / BACKUP).read_bytes()
    middle = len(whole) // 2
    altered = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    before = state()
    for file, content in (("truncated.backup", whole[:middle]), ("altered.backup", altered)):
        (site.folder / file).write_bytes(content)
        result = site.kbs("restore", file, "-y", code=None)
        assert result.code in (1, 2, 4) and file in result.text
    site.kbs("restore", BACKUP, code=4)
    assert state() == before


def test_a_restore_brings_back_a_deleted_namespace(site):
    site.kubectl("delete", "namespace", "precious", "--timeout=90s")
    site.kubectl("create", "namespace", "later")
    before = revision(site)
    site.kbs("restore", BACKUP, "-y")
    assert_alive(site, HOSTS)
    assert kept(site) == "hello"
    assert "namespace/later" not in site.kubectl("get", "namespaces", "-o", "name")
    assert revision(site) > before + 10**6, "controllers would keep their caches"
    assert site.etcd_members() == list(MASTERS)
    for name in MASTERS:
        assert succeeds(name, "find /var/lib/etcd?* -name db | grep -q ."), f"{name}'s old data was not set aside"


def test_restore_from_the_one_master_that_is_left(site):
    site.kubectl("create", "namespace", "newer-than-the-backup")
    # The survivor's etcd must have written it to its database.
    until(lambda: succeeds("m2", "grep -qa newer-than-the-backup /var/lib/etcd/member/snap/db"), "m2's etcd", 20)
    for name in ("m1", "m3"):
        lab("wipe", name)
    assert ip("m1") in site.kbs("restore", "--from", ip("m2"), "-y", code=4).text
    site.kbs("restore", "--from", ip("m2"), "-y", "--force")
    assert_alive(site, ["m2", "w1"])
    assert site.etcd_members() == ["m2"]
    site.kubectl("get", "namespace", "newer-than-the-backup")
    site.kbs("drain", ip("m1"), ip("m3"), "-y", "--force", "--no-save")
    assert_schedules(site, "survived")
    site.assert_pods_connect("m2", "w1")


def test_a_restore_onto_bare_masters_gets_the_old_worker_back(site):
    worker = f"cat /etc/machine-id; readlink {KUBELET_CLIENT}"
    before = sh("w1", worker)
    start(*MASTERS)
    site.kbs("restore", BACKUP, "-y")
    assert_alive(site, HOSTS)
    assert kept(site) == "hello"
    assert site.etcd_members() == list(MASTERS)
    assert sh("w1", worker) == before, "the worker was joined again"
    site.assert_pods_connect("m1", "w1")
