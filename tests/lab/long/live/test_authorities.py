"""The CAs are replaced and extended, and kubelets' certificates repaired."""

import base64
import collections
import os
import shutil
import subprocess

import pytest
import yaml
from harness import HERE, STATE, VERSION, ip, lab, octet, pod_spec, reboot, resource, sh, started_at, succeeds, until
from scenarios import (
    Run,
    advised,
    assert_healthy,
    assert_reads_secret,
    await_health,
    await_no_pods,
    edit_manifest,
    errors,
    keys_in_use,
    lasts,
    make_secret,
    on_disk,
    openssl,
    process,
    serve_web,
    warnings,
)

pytestmark = pytest.mark.long

PKI = "/etc/kubernetes/pki"
KEYS = ("ca.key", "front-proxy-ca.key", "etcd/ca.key", "sa.key", "apiserver.key", "etcd/peer.key")
PEM = "/var/lib/kubelet/pki/kubelet-client-current.pem"
YEAR = 365 * 86400
# As programs do, it reads the CA once, and its token again and again. The image has no curl, so it uses the host's.
CALLER = """account=/var/run/secrets/kubernetes.io/serviceaccount; cat $account/ca.crt >/host/run/$HOSTNAME
while sleep 0.5; do
  busybox chroot /host curl -s -m 3 -o /dev/null -w '%{http_code}/%{exitcode}\\n' --cacert /run/$HOSTNAME \\
    -H "Authorization: Bearer $(cat $account/token)" https://10.96.0.1/api >>/host/root/api-calls
done"""
UNTRUSTED = "000/60"


def start_caller(site):
    mounts = {"volumeMounts": [{"name": "host", "mountPath": "/host"}]}
    spec = pod_spec("w1", CALLER, mounts, volumes=[{"name": "host", "hostPath": {"path": "/"}}])
    template = {"metadata": {"labels": {"app": "caller"}}, "spec": spec}
    site.apply(resource("apps/v1", "Deployment", "caller", spec={"selector": {"matchLabels": {"app": "caller"}}, "template": template}))
    until(lambda: "200/0" in on_disk("w1", "root/api-calls"), "the pod's first call")


def calls(name):
    return collections.Counter(on_disk("w1", f"root/{name}-calls").split())


def keep_old_keys(site):
    """What an administrator could have taken. Returns a line from the middle of each private key."""
    sh("m1", f"rm -rf /root/stolen; cp -a /etc/kubernetes /root/stolen; cp -L {PEM} /root/stolen/kubelet.pem")
    sh("m1", f"cat >/root/stolen/token <<'END'\n{site.kubectl('create', 'token', 'default', '--duration=24h')}\nEND")
    sh("m1", "kubeadm token create >/root/stolen/join-token </dev/null")
    return [sh("m1", f"sed -n 3p {PKI}/{key}") for key in KEYS]


def assert_locked_out(old_keys, *hosts):
    api, stolen = f"https://{ip('m1')}:6443/api", "/root/stolen"
    sh("m1", f"cd {stolen}; openssl req -new -newkey rsa:2048 -nodes -keyout made.key -subj /O=system:masters/CN=thief -out made.csr")
    sh("m1", f"cd {stolen}; openssl x509 -req -in made.csr -CA pki/ca.crt -CAkey pki/ca.key -days 1 -out made.crt")
    logins = (
        "--cert made.crt --key made.key",
        "--cert kubelet.pem",
        *(f'-H "Authorization: Bearer $(cat {name})"' for name in ("token", "join-token")),
    )
    assert [sh("m1", f"cd {stolen}; curl -sk -o /dev/null -w '%{{http_code}}' {login} {api}") for login in logins] == ["401"] * 4
    assert not succeeds("m1", f"kubectl --kubeconfig {stolen}/admin.conf --insecure-skip-tls-verify get nodes </dev/null")
    etcd = "curl -skf --cert {0}/etcd/healthcheck-client.crt --key {0}/etcd/healthcheck-client.key https://127.0.0.1:2379/health"
    assert [succeeds("m1", etcd.format(folder)) for folder in (PKI, f"{stolen}/pki")] == [True, False]
    patterns = " ".join(f"-e '{line}'" for line in old_keys)
    for name in hosts:
        assert sh(name, f"grep -rlsF {patterns} /etc /var/lib/kbs /var/lib/kubelet/pki /run/kbs || true") == ""


def assert_one_authority(site, *hosts):
    ca = sh("m1", f"cat {PKI}/ca.crt")
    assert ca.count("BEGIN") == 1
    embedded = [sh(name, "cat /etc/kubernetes/kubelet.conf") for name in hosts]
    embedded += [site.get("-n", "kube-public", "configmap", "cluster-info")["data"]["kubeconfig"], site.kubeconfig.read_text()]
    copies = [base64.b64decode(yaml.safe_load(text)["clusters"][0]["cluster"]["certificate-authority-data"]).decode() for text in embedded]
    copies += [sh(name, f"cat {PKI}/ca.crt") for name in hosts] + [site.get("configmap", "kube-root-ca.crt")["data"]["ca.crt"]]
    assert {copy.strip() for copy in copies} == {ca}
    return ca


def make_authority(folder, name, *extra, days=900, is_ca=True):
    key, path = folder / f"{name}.key", folder / f"{name}.crt"
    constraints = f"basicConstraints=critical,CA:{str(is_ca).upper()}"
    uses = "keyUsage=digitalSignature," + ("keyCertSign" if is_ca else "keyEncipherment")
    request = ("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", "-addext", constraints, "-addext", uses)
    openssl(*request, "-days", days, "-keyout", key, "-out", path, *extra)
    return path


@pytest.mark.small
class TestOneMaster:
    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, new_site):
        site = new_site(["m1"], ["w1"], schedulable=True)
        site.kbs("up")
        make_secret(site, "before")
        site.kbs("backup", "before.backup")
        return site

    def test_bad_input_a_plan_and_a_lack_of_consent_change_nothing(self, site):
        before = started_at("m1")
        make_authority(site.folder, "root")
        make_authority(site.folder, "leaf", is_ca=False)
        for certs, words in (({"ca": "root.crt", "key": "leaf.key"}, "not the key"), ({"ca": "leaf.crt", "key": "leaf.key"}, "not a CA")):
            site.edit(certs=certs)
            assert words in site.kbs("certs", "rotate-ca", "-y", code=2).text
        site.edit(certs=None)
        assert "drop" in [stage["name"] for stage in site.kbs("certs", "rotate-ca", "--plan", "-o", "json").json["stages"]]
        assert "stops working" in site.kbs("certs", "rotate-ca", code=4).text
        assert started_at("m1") == before and not succeeds("m1", f"test -e {PKI}/kbs-next")

    def test_it_moves_to_an_intermediate_and_a_worker_that_was_away_comes_back(self, site):
        own = make_authority(site.folder, "middle", "-CA", site.folder / "root.crt", "-CAkey", site.folder / "root.key")
        (site.folder / "chain.crt").write_text(own.read_text() + (site.folder / "root.crt").read_text())
        site.edit(certs={"ca": "chain.crt", "key": "middle.key"})
        assert "kbs certs rotate-ca" in site.kbs("up", code=4).text
        old_keys = keep_old_keys(site)
        lab("power-off", "w1")
        until(lambda: not site.nodes()["w1"], "w1 to be missed")
        assert "--force" in site.kbs("certs", "rotate-ca", "-y", code=4).text
        assert site.kubectl("get", "--raw", "/readyz") == "ok"
        assert "kbs certs rotate-ca" in site.kbs("certs", "renew", code=4).text
        site.kbs("certs", "rotate-ca", "-y", "--force")
        lab("power-on", "w1")
        assert "kbs up" in errors(site.kbs("status", "-o", "json", code=1), "w1")
        site.kbs("up")
        assert assert_one_authority(site, "m1", "w1") == own.read_text().strip()
        assert_locked_out(old_keys, "m1", "w1")
        assert keys_in_use("m1") == {"kbs-2"}
        site.assert_pods_connect("w1", "m1")
        site.kbs("plan", "--check")

    def test_a_backup_from_before_brings_the_old_keys_back(self, site):
        site.edit(certs=None)
        assert "old keys" in site.kbs("restore", "before.backup", code=4).text
        site.kbs("restore", "before.backup", "-y")
        assert assert_one_authority(site, "m1", "w1") == sh("m1", "cat /root/stolen/pki/ca.crt")
        assert_reads_secret(site, "before", "m1")
        site.assert_pods_connect("w1", "m1")

    @pytest.mark.parametrize("harm", [f"rm {PEM}", f"truncate -s 1300 $(readlink -f {PEM})", ": >/etc/kubernetes/kubelet.conf"])
    def test_a_kubelets_damaged_login_is_named_and_repaired(self, site, harm):
        sh("w1", f"{harm}; systemctl restart kubelet")
        assert "kbs certs renew" in errors(site.kbs("status", "-o", "json", code=1), "w1")
        site.kbs("certs", "renew", "--limit", "w1")
        await_health(site, 60)

    def test_an_embedded_login_and_a_self_signed_certificate_near_their_ends_are_replaced(self, site):
        issue = "kubeadm kubeconfig user --org system:nodes --client-name system:node:w1 --validity-period 48h </dev/null"
        sh("w1", f"cat >/etc/kubernetes/kubelet.conf <<'END'\n{sh('m1', issue)}\nEND")
        sh("w1", "cd /var/lib/kubelet/pki; openssl req -x509 -key kubelet.key -subj /CN=w1 -days 2 -out kubelet.crt")
        said = warnings(site.kbs("status", "-o", "json"), "w1")
        assert "kubelet-client expires" in said and "kubelet-serving expires" in said
        site.kbs("certs", "renew", "--limit", "w1")
        assert PEM in sh("w1", "cat /etc/kubernetes/kubelet.conf") and lasts("w1", "/var/lib/kubelet/pki/kubelet.crt", YEAR // 2)
        assert "expires" not in warnings(site.kbs("status", "-o", "json"), "w1")

    def test_an_expired_ca_is_extended_and_every_node_returns(self, site):
        kubeconfig = site.kubeconfig.read_text()
        for name in ("ca", "front-proxy-ca", "etcd/ca"):
            sh("m1", f"cd {PKI}; openssl x509 -in {name}.crt -signkey {name}.key -days 0 -out /root/over; mv /root/over {name}.crt")
        over = sh("m1", f"cat {PKI}/ca.crt")
        for name in ("m1", "w1"):
            sh(name, f"cat >{PKI}/ca.crt <<'END'\n{over}\nEND")
            sh(name, f'sed -i "s|authority-data: .*|authority-data: $(base64 -w 0 {PKI}/ca.crt)|" /etc/kubernetes/*.conf')
        reboot("m1", "w1")
        assert "kbs certs renew --ca" in site.kbs("status", code=1).text
        site.kbs("certs", "renew", "--ca")
        assert all(lasts("m1", f"{PKI}/{name}.crt", 9 * YEAR) for name in ("ca", "front-proxy-ca", "etcd/ca"))
        assert_one_authority(site, "m1", "w1")
        site.kubeconfig.write_text(kubeconfig)
        assert site.nodes() == {"m1": True, "w1": True}
        site.assert_pods_connect("w1", "m1")
        site.kbs("plan", "--check")

    def test_with_no_ca_key_requests_are_written_and_their_answers_used(self, site):
        sh("m1", f"mv {PKI}/ca.key /root/ca.key")
        await_no_pods(site)
        before = started_at("m1")
        assert "kbs-requests" in site.kbs("certs", "renew", code=4).text
        assert "apiserver.crt is missing" in site.kbs("certs", "renew", code=4).text
        assert started_at("m1") == before
        sign = f"openssl x509 -req -in $one -copy_extensions copy -CA {PKI}/ca.crt -CAkey /root/ca.key -days 900 -out ${{one%csr}}crt"
        sh("m1", f"cd {PKI}/kbs-requests; for one in *.csr; do {sign}; done")
        assert "--cluster-signing" in site.kbs("certs", "renew", code=4).text
        sh("m1", edit_manifest("kube-controller-manager", "s/\\(--cluster-signing-.*-file=\\).*/\\1/"))
        until(lambda: "signing-key-file= " in process("m1", "kube-controller-manager"), "the new controller manager")
        await_health(site)
        site.kbs("certs", "renew")
        assert lasts("m1", f"{PKI}/apiserver.crt", 2 * YEAR) and not succeeds("m1", f"test -e {PKI}/kbs-requests")
        assert_healthy(site, "m1", "w1")


@pytest.mark.small
def test_an_adopted_cluster_is_rotated_and_then_upgraded(new_site):
    lab("build", "1.33.4")
    site = new_site(["m1"], ["w1"])
    by_hand = [HERE / "by-hand", str(octet("m1")), str(octet("w1"))]
    subprocess.run(by_hand, env=os.environ | {"VERSION": "1.33.4"}, check=True, stdin=subprocess.DEVNULL, timeout=600)
    site.edit(**dict.fromkeys(site.inventory.keys() - {"name", "ssh", "masters", "workers", "install"}))
    site.kbs("up")
    old_keys = keep_old_keys(site)
    site.kbs("certs", "rotate-ca", "-y")
    assert_locked_out(old_keys, "m1", "w1")
    assert_one_authority(site, "m1", "w1")
    site.kbs("plan", "--check")
    site.kubectl("replace", "-f", HERE / "corefile.yaml")
    site.edit(version=VERSION, ignore_checks=["CoreDNSUnsupportedPlugins", "CoreDNSMigration"])
    site.kbs("upgrade", "--no-drain")
    assert_healthy(site, "m1", "w1")


@pytest.mark.small
def test_with_an_external_etcd_its_client_certificate_is_replaced_and_a_rotation_leaves_it_alone(new_site):
    site = new_site(spare=["w9"])
    server, disk = f"https://{ip('w9')}:2379", STATE / "hosts/w9/root"
    signed = ("-CA", make_authority(site.folder, "etcd-ca"), "-CAkey", site.folder / "etcd-ca.key")
    make_authority(site.folder, "etcd", *signed, "-addext", f"subjectAltName=IP:{ip('w9')}", is_ca=False)
    make_authority(site.folder, "client", *signed, days=2, is_ca=False)
    for file in (STATE / "base/usr/bin/etcd", *site.folder.glob("etcd*")):
        shutil.copy(file, disk / "root")
    tls = "--client-cert-auth --trusted-ca-file /root/etcd-ca.crt --cert-file /root/etcd.crt --key-file /root/etcd.key"
    sh("w9", f"systemd-run -q /root/etcd --data-dir /var/lib/etcd --listen-client-urls {server} --advertise-client-urls {server} {tls}")
    login = {"endpoints": [server], "ca": "etcd-ca.crt", "cert": "client.crt", "key": "client.key"}
    site.edit(etcd=login, ignore_checks=["ExternalEtcdVersion"], kubeadm={"cluster": {"etcd": None}})
    site.kbs("up")
    make_secret(site, "before")
    assert "`etcd.cert`" in warnings(site.kbs("status", "-o", "json"), "m1")

    make_authority(site.folder, "client", *signed, is_ca=False)
    site.kbs(*advised(site.kbs("up", code=4).text, "kbs certs")[1:])
    assert "expires" not in warnings(site.kbs("status", "-o", "json"), "m1")
    old = sh("m1", f"cat {PKI}/ca.crt")
    assert "external etcd" in site.kbs("certs", "rotate-ca", "-y").text
    assert assert_one_authority(site, "m1") != old
    assert_reads_secret(site, "before", "m1")
    site.kbs("plan", "--check")


@pytest.mark.small
def test_killed_in_its_last_stage_it_finishes_and_makes_no_further_key(new_site):
    site = new_site()
    site.kbs("up")
    make_secret(site, "before")
    with Run(site, "certs", "rotate-ca", "-y", "-v") as run:
        assert run.watch(lambda: "] backup: " in run.stderr, 900)
    made = sh("m1", f"cat {PKI}/kbs-next/ca.crt")
    site.kbs("certs", "rotate-ca", "--wait-lock", "1m")
    assert assert_one_authority(site, "m1") == made and not succeeds("m1", f"test -e {PKI}/kbs-next")
    assert keys_in_use("m1") == {"kbs-2"}


class TestThreeMasters:
    HOSTS = ("m1", "m2", "m3", "w1")

    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, new_site):
        site = new_site(cls.HOSTS[:3], ["w1"], spare=["m4"], schedulable=True, kubeadm={"kubelet": {"serverTLSBootstrap": True}})
        site.kbs("up")
        make_secret(site, "before")
        return site

    def test_a_rotation_loses_no_call_and_locks_the_old_keys_out(self, site, capsys):
        serve_web(site)
        start_caller(site)
        web = site.get("service", "web")["spec"]["clusterIP"]
        loop = f"while sleep 0.5; do curl -sf -m 3 -o /dev/null http://{web} && echo ok || echo failed; done >/root/web-calls"
        sh("w1", f"systemd-run -q --unit=client sh -c '{loop}'")
        site.kbs("kubeconfig", "--user", "ann", "--role", "view")
        old_keys = keep_old_keys(site)

        said = site.kbs("certs", "rotate-ca", "-y", "-v").text
        sh("w1", "systemctl stop client")
        with capsys.disabled():
            print(f"\ncalls to the Service: {dict(calls('web'))}; to the API, by status/curl's exit: {dict(calls('api'))}")
        assert set(calls("web")) == {"ok"} and not {"401/0", UNTRUSTED} & set(calls("api"))
        assert "ann" in said and "/var/backups/kbs/" in said and "PRIVATE KEY" not in said and "LS0tLS1CRUdJTiBSU0Eg" not in said
        assert_locked_out(old_keys, *self.HOSTS)
        assert_one_authority(site, *self.HOSTS)
        trusted = site.get("-n", "kube-system", "configmap", "extension-apiserver-authentication")["data"]
        assert [trusted[key].count("BEGIN") for key in ("client-ca-file", "requestheader-client-ca-file")] == [1, 1]
        assert keys_in_use("m1") == {"kbs-2"}
        site.assert_pods_connect("w1", "m1")
        site.kbs("plan", "--check")

    def test_killed_in_each_stage_and_with_a_power_cut_it_ends_with_the_keys_that_it_made(self, site):
        old_keys, made = keep_old_keys(site), set()
        steps = (
            "prepare",
            "trust",
            "issue",
            "kubelet-certificate",
            "publish",
            "serve",
            "drop",
            "kubelet-certificate",
            "revoke",
            "keys-write",
        )
        for step in steps:
            with Run(site, "certs", "rotate-ca", "-y", "-v", "--wait-lock", "2m") as run:
                assert run.watch(lambda step=step, run=run: f"] {step}: done in" in run.stderr, 900), f"kbs ended before {step}"
                if step == "issue":
                    run.await_step("m2", "issue", 2)
                    reboot("m2")
            made |= {text for name in self.HOSTS[:3] if (text := on_disk(name, f"{PKI[1:]}/kbs-next/ca.crt").strip())}
            if step == "serve":
                assert any(" serving" in on_disk(name, "var/lib/kbs/record") for name in self.HOSTS[:3])
            if step == "trust":
                assert "kbs certs rotate-ca" in site.kbs("up", "--wait-lock", "2m", code=4).text
        [entry] = [one for one in site.kbs("status", "-o", "json", code=None).json["unfinished"] if one["procedure"] == "certs rotate-ca"]
        site.kbs(*entry["command"].split()[1:], "--wait-lock", "2m")
        assert made == {assert_one_authority(site, *self.HOSTS)}
        assert keys_in_use("m1") == {"kbs-3"}
        assert_locked_out(old_keys, *self.HOSTS)

    def test_a_master_joins_afterwards_and_the_new_backup_restores(self, site):
        site.kbs("drain", "m3", "-y")
        site.kbs("add-master", ip("m4"))
        site.kbs("restore", "latest", "-y")
        assert_reads_secret(site, "before", "m1", "m2", "m4")
