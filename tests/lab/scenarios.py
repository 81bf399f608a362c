"""Set-ups and assertions that several lab tests share."""

import base64
import contextlib
import functools
import http.server
import json
import os
import re
import shlex
import shutil
import subprocess
import threading
import time
from pathlib import Path

import yaml
from harness import BUSYBOX, GATEWAY, ROOT, SERVE, STATE, VERSION, Result, ip, pod_spec, reboot, resource, service, sh, succeeds, until

# The contract fixes no one exit code for a failed preflight.
PREFLIGHT_EXITS = (1, 2, 4)
STEP_LINE = re.compile(r"\[(\S+)\] ([a-z-]+): (.*)")
APT = "apt-get update -qq </dev/null; DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends </dev/null"
# As their makers ship them: SSH is open, and nothing else.
FIREWALLD = f"{APT} firewalld iptables; systemctl -q enable --now firewalld"
UFW = f"{APT} ufw; ufw allow 22/tcp; ufw --force enable"
OLD_RUNTIME = {"containerd": "1.7.24", "runc": "1.1.15", "cni_plugins": "1.1.1"}
# dpkg's lock is an fcntl lock, which flock(1) does not take.
HOLD_APT = """exec perl -MFcntl -e 'open(my $file, ">>", "/var/lib/dpkg/lock-frontend") or die;
my $lock = pack("ssx4qqix4", F_WRLCK, 0, 0, 0, 0); fcntl($file, F_SETLKW, $lock) or die; sleep'"""


class Run:
    """A kbs command that a test watches, to interfere at a chosen step."""

    def __init__(self, site, *arguments, **options):
        self.process = site.spawn(*arguments, **options)
        self.stdout, self.stderr = "", ""
        self.started = {}
        self.readers = [threading.Thread(target=read, daemon=True) for read in (self.read_stdout, self.read_stderr)]
        for reader in self.readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(f"$ kbs {' '.join(self.process.args[1:])}\n{self.stderr[-6000:]}")

    def read_stdout(self):
        self.stdout = self.process.stdout.read()

    def read_stderr(self):
        for line in self.process.stderr:
            self.stderr += line
            if found := STEP_LINE.match(line):
                if found[3].startswith(("done in", "failed after")):
                    self.started.pop((found[1], found[2]), None)
                else:
                    self.started.setdefault((found[1], found[2]), time.monotonic())

    @property
    def returncode(self):
        return self.process.poll()

    def running(self):
        """The age in seconds of each (host, step) that has started and not ended."""
        return {step: time.monotonic() - since for step, since in self.started.copy().items()}

    def watch(self, condition, seconds=180):
        """Waits for the condition, and returns False if kbs ends first."""
        deadline = time.monotonic() + seconds
        while not condition():
            if self.returncode is not None:
                return False
            assert time.monotonic() < deadline, f"kbs is stuck in {list(self.running())}"
            time.sleep(0.005)
        return True

    def await_step(self, name, step, age=0.0):
        assert self.watch(lambda: self.running().get((ip(name), step), -1) >= age), f"kbs ended before {step} on {name}"

    def finish(self, code=0):
        self.process.wait(timeout=600)
        for reader in self.readers:
            reader.join(timeout=2)
        assert code in (None, self.returncode), f"exit {self.returncode}, not {code}"
        return Result(self)

    def kill(self):
        self.process.kill()
        self.finish(None)


@contextlib.contextmanager
def edited(site, **settings):
    """Changes the inventory for the length of a block."""
    before = site.path.read_text()
    site.edit(**settings)
    try:
        yield
    finally:
        site.path.write_text(before)


@contextlib.contextmanager
def altered(name, change, undo):
    sh(name, change)
    try:
        yield
    finally:
        sh(name, undo)


def in_background(name, unit, script):
    """Runs a script on a host for the length of a block."""
    begin = f"cat >/run/{unit}.sh <<'END'\n{script}\nEND\nsystemd-run -q --collect --unit={unit} bash /run/{unit}.sh"
    return altered(name, begin, f"systemctl stop {unit} || ! systemctl is-active {unit}")


@contextlib.contextmanager
def repeating(action, pause):
    """Calls `action` again and again in a thread, for the length of a block."""
    ended = threading.Event()

    def loop():
        while not ended.wait(pause):
            action()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def apt_locked(name):
    return in_background(name, "apt-holder", HOLD_APT)


@contextlib.contextmanager
def serving(server):
    """Runs a socketserver for the length of a block, and gives its port."""
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def serving_files(folder, handler=http.server.SimpleHTTPRequestHandler):
    return serving(http.server.ThreadingHTTPServer((GATEWAY, 0), functools.partial(handler, directory=str(folder))))


def errors(result, name):
    """All that a JSON result's errors say of one host."""
    return "\n".join(f"{error['step']}: {error['message']}" for error in result.json["errors"] if error["host"] == ip(name))


def assert_untouched(*names):
    for name in names:
        assert not succeeds(name, "test -e /var/lib/kbs -o -e /etc/kbs -o -e /etc/kubernetes"), f"{name} was changed"


def has_joined(name):
    return succeeds(name, "test -e /etc/kubernetes/kubelet.conf")


def serve_flannel():
    """Flannel and the enforcer of policies, under upstream's names, so that the inventory needs no `network` at all."""
    folder = Path(os.environ["KBS_LAB_FLANNEL"])
    release = re.search(r'RELEASE: &str = "(.*)"', (ROOT / "src/cluster/network/flannel.rs").read_text())[1]
    enforcer = re.search(r'POLICY_ENFORCER: &str = "(.*)"', (ROOT / "src/artifacts/versions.rs").read_text())[1]
    served = STATE / f"www/raw.githubusercontent.com/flannel-io/flannel/{release}/Documentation"
    served.mkdir(parents=True, exist_ok=True)
    manifest = Path(shutil.copy(folder / "kube-flannel.yml", served))
    for image in {enforcer, *re.findall(r"image: (\S+)", manifest.read_text())}:
        places = [f"docker-archive:{folder}/images.tar:{image}", f"docker://{GATEWAY}:5000/{image.split('/', 1)[1]}"]
        subprocess.run(["skopeo", "copy", "-q", "--dest-tls-verify=false", *places], check=True)


def refresh_kubeconfig(site):
    site.kubeconfig.write_text(site.kbs("kubeconfig").stdout)


def api_answers(site):
    return site.kubectl("get", "--raw", "/readyz", "--request-timeout=3s", check=False) == "ok"


def on_disk(name, path):
    """Reads a host's file with no login, which is cheap enough to poll."""
    file = STATE / "hosts" / name / "root" / path
    return file.read_text() if file.exists() else ""


def serve_web(site):
    """A Service with two replicas and a disruption budget, whose pods finish their calls before they stop."""
    labels = {"app": "web"}
    selector = {"matchLabels": labels}
    container = {
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", "4"]}}},
    }
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
    spec = pod_spec(None, SERVE, container, terminationGracePeriodSeconds=5, topologySpreadConstraints=[spread])
    template = {"metadata": {"labels": labels}, "spec": spec}
    site.apply(
        resource("apps/v1", "Deployment", "web", spec={"replicas": 2, "selector": selector, "template": template}),
        resource("policy/v1", "PodDisruptionBudget", "web", spec={"minAvailable": 1, "selector": selector}),
        service("web"),
    )
    site.kubectl("rollout", "status", "deployment/web", "--timeout=120s")


def add_dead_webhook(site, name, group, kinds, *operations):
    """The webhook NAME.example.com, whose Service does not exist."""
    webhook = {
        "name": f"{name}.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "not-there"}},
        "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": list(operations), "resources": [kinds]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    site.apply(resource("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, webhooks=[webhook]))


def cluster_id(site):
    return site.get("namespace", "kube-system")["metadata"]["uid"]


def ask_etcd(master, path, request):
    """etcd's own word, so that kbs is not its own witness."""
    login = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key"
    return json.loads(
        sh(master, f"cd /etc/kubernetes/pki/etcd; curl -sSf -m 10 {login} -d '{json.dumps(request)}' https://127.0.0.1:2379/v3/{path}")
    )


def etcd_members(master):
    members = ask_etcd(master, "cluster/member/list", {})["members"]
    return sorted(member.get("name", "") + " (learner)" * member.get("isLearner", False) for member in members)


def keys_in_use(master):
    """The name of each key that a Secret is stored under, or `identity`."""
    bounds = {"key": b"/registry/secrets/", "range_end": b"/registry/secrets0"}
    found = ask_etcd(master, "kv/range", {name: base64.b64encode(key).decode() for name, key in bounds.items()})["kvs"]
    values = [base64.b64decode(one["value"]) for one in found]
    return {value.split(b":")[4].decode() if value.startswith(b"k8s:enc:") else "identity" for value in values}


def dns_nodes(site):
    """The nodes that have a ready pod of CoreDNS."""
    pods = site.get("-n", "kube-system", "pods", "-l", "k8s-app=kube-dns")["items"]
    staying = [one for one in pods if "deletionTimestamp" not in one["metadata"]]
    return {one["spec"]["nodeName"] for one in staying if any(state["ready"] for state in one["status"].get("containerStatuses", []))}


def servers_by_context(path):
    config = yaml.safe_load(path.read_text())
    servers = {one["name"]: one["cluster"]["server"] for one in config["clusters"]}
    return {one["name"]: servers[one["context"]["cluster"]] for one in config["contexts"]}


def make_secret(site, name):
    site.kubectl("create", "secret", "generic", name, f"--from-literal=word=plain-{name}")


def assert_reads_secret(site, name, *masters):
    for master in masters:
        found = site.get("secret", name, f"--server=https://{ip(master)}:6443")
        assert base64.b64decode(found["data"]["word"]).decode() == f"plain-{name}"


def await_no_pods(site):
    """Pods that are still stopping would look like restarts."""
    until(lambda: not site.get("pods")["items"], "the test's pods to go")


def assert_healthy(site, *names):
    """Exactly these hosts are Ready nodes, and the masters among them are etcd's members."""
    masters = sorted(name for name in names if name.startswith("m"))
    refresh_kubeconfig(site)
    until(lambda: site.nodes() == dict.fromkeys(names, True), f"exactly {names} to be Ready", 60)
    assert etcd_members(masters[0]) == masters
    site.kbs("status")


def up_as_planned(site, *flags):
    """`plan` finds changes, `up` makes exactly those, and none is left."""
    plan = site.kbs("plan", "--check", "-o", "json", *flags, code=5)
    assert site.kbs("up", "-o", "json", *flags).steps == plan.steps
    site.kbs("plan", "--check")
    return plan.steps


def await_health(site, seconds=180):
    """After something that kbs did not do, and so did not wait for."""
    until(lambda: site.kbs("status", "-q", code=None).code == 0, "a healthy cluster", seconds)


def warnings(result, name):
    """All that a JSON result's warnings say of one host."""
    return "\n".join(warning["message"] for warning in result.json["warnings"] if warning["host"] == ip(name))


def findings(site, name, code):
    """All that `doctor` says of one host, or with None of the cluster."""
    found = site.kbs("doctor", "-o", "json", "--probe-image", BUSYBOX, code=code).json["findings"]
    return "\n".join(
        f"{one['severity']} {one['check']}: {one['message']}\n{one['fix']}" for one in found if one["host"] == (name and ip(name))
    )


def process(name, program):
    """Its id and command line, or nothing."""
    return sh(name, f"pgrep -ax {program[:15]}", check=False)


def edit_manifest(component, expression):
    """A script. sed's own temporary file would be a second manifest."""
    path = f"/etc/kubernetes/manifests/{component}.yaml"
    return (
        f"cp {path} /root/{component}.before; sed '{expression}' {path} >/root/edited; ! cmp -s /root/edited {path}; mv /root/edited {path}"
    )


def add_flag(component, flag):
    return edit_manifest(component, f"s/^\\( *- \\){component}$/&\\n\\1{flag}/")


def undo_edit(component):
    return f"cp /root/{component}.before /root/edited; mv /root/edited /etc/kubernetes/manifests/{component}.yaml"


def advised(text, start):
    """The words of the first command in backticks that begins so."""
    return shlex.split(re.search(f"`({start}[^`]*)`", text)[1])


def answers(name, address, port):
    """Whether a host, or with None this machine, can open a connection."""
    script = f"timeout 2 bash -c '</dev/tcp/{address}/{port}' 2>/dev/null"
    return succeeds(name, script) if name else subprocess.run(["bash", "-c", script], check=False).returncode == 0


def firewall_rules(name):
    """All that its firewall says of itself, running and saved."""
    firewalld = "for where in '' --permanent; do firewall-cmd $where --list-all-zones; firewall-cmd $where --list-all-policies; done"
    return sh(
        name, f"if command -v ufw; then ufw status; ufw show added; cat /etc/default/ufw; else {firewalld}; find /etc/firewalld -type f; fi"
    )


def assert_cluster_traffic_passes(site, master, worker):
    """Between pods, from a master to a pod and to a kubelet, and from a pod out of the pod range."""
    site.assert_pods_connect(master, worker)
    site.assert_pods_connect(worker, master)
    for home, caller in ((master, worker), (worker, master)):
        name = f"called-{time.monotonic_ns()}"
        site.run_pod(name, home, SERVE)
        until(lambda name=name, caller=caller: answers(caller, site.get("pod", name)["status"]["podIP"], 8080), f"{caller} to reach a pod")
        # This machine has no route to the pods, so only a masqueraded call gets its answer.
        site.kubectl("exec", name, "--", "busybox", "timeout", "10", "wget", "-qO-", f"http://{GATEWAY}:8080/apt/Release")
        site.kubectl("delete", "pod", name, "--wait=false")


def assert_firewalls_hold(site):
    """With firewalld on m1 and ufw on w1: after a reload, and after a power cut."""
    sh("m1", "firewall-cmd --reload")
    sh("w1", "ufw reload")
    assert_cluster_traffic_passes(site, "m1", "w1")
    reboot("m1", "w1")
    until(lambda: succeeds("m1", "firewall-cmd -q --state"), "firewalld")
    await_health(site)
    assert_cluster_traffic_passes(site, "m1", "w1")


def openssl(*arguments, stdin=""):
    return subprocess.run(["openssl", *map(str, arguments)], input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def lasts(name, path, seconds):
    command = ["openssl", "x509", "-noout", "-checkend", str(seconds)]
    return subprocess.run(command, input=sh(name, f"cat {path}"), capture_output=True, text=True, check=False).returncode == 0


def reissue(name, which, period):
    config = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": f"v{VERSION}"}
    sh(name, f"cat >/root/short.yaml <<'END'\n{yaml.safe_dump(config | {'certificateValidityPeriod': period})}END")
    sh(name, f"kubeadm certs renew {which} --config /root/short.yaml </dev/null")


def request_serving_certificate(site, request, node, names):
    key = ("-newkey", "rsa:2048", "-nodes", "-keyout", site.folder / "request.key")
    pem = openssl("req", "-new", *key, "-subj", f"/O=system:nodes/CN=system:node:{node}", "-addext", f"subjectAltName={names}")
    spec = {
        "request": base64.b64encode(pem.encode()).decode(),
        "signerName": "kubernetes.io/kubelet-serving",
        "usages": ["digital signature", "key encipherment", "server auth"],
    }
    csr = yaml.safe_dump(resource("certificates.k8s.io/v1", "CertificateSigningRequest", request, spec=spec))
    site.kubectl("create", "--validate=false", f"--as=system:node:{node}", "--as-group=system:nodes", "-f", "-", stdin=csr)


def write_chart(folder, **templates):
    """Each template is text, or a list of objects whose strings may hold Helm's expressions."""
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(f"apiVersion: v2\nname: {folder.name}\nversion: 0.1.0\n")
    for name, template in templates.items():
        text = template if isinstance(template, str) else yaml.safe_dump_all(template, width=1000)
        (folder / f"templates/{name}.yaml").write_text(text)


def certificate(folder, name, issuer=None, address=None):
    """Writes NAME.crt and NAME.key. With no issuer it is a CA."""
    command = ["openssl", "req", "-x509", "-config", "/dev/null", "-newkey", "rsa:2048", "-nodes", "-days", "3650"]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    if issuer:
        command += ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key", "-addext", "extendedKeyUsage=serverAuth,clientAuth"]
    else:
        command += ["-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=critical,digitalSignature,keyCertSign"]
    if address:
        command += ["-addext", f"subjectAltName=IP:{address}"]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
