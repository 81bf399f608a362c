"""Drives the lab's hosts and the real kbs binary."""

import copy
import hashlib
import json
import os
import subprocess
import time
from pathlib import Path

import yaml

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
STATE = Path("/var/tmp/kbs-lab")
KBS = os.environ.get("KBS", str(ROOT / "target/debug/kbs"))
GATEWAY = "10.214.0.1"
BUSYBOX = "registry.k8s.io/busybox:lab"
VERSION = "1.34.3"
RENUMBERED = {}
# Laid over every inventory's `runtime`.
RUNTIME = {}
# Runs a command where `lab far` has put the operator.
FAR = ("ip", "netns", "exec", "kbs-far")


def octet(name):
    """m1 is 11 and w1 is 21, unless `renumber` has changed that."""
    name = name.partition(":")[0]
    return RENUMBERED.get(name) or {"m": 10, "w": 20}[name[0]] + int(name[1:])


def ip(name):
    return f"10.214.0.{octet(name)}"


def ip6(name):
    return f"fd00:214::{octet(name)}"


def lab(*arguments):
    subprocess.run([HERE / "lab", *arguments], check=True, stdin=subprocess.DEVNULL, timeout=900)


def serve_containerd(folder):
    """Gives every cluster the containerd in FOLDER/bin, as upstream would serve it."""
    version = subprocess.check_output([f"{folder}/bin/containerd", "--version"], text=True).split()[2].lstrip("v")
    served = STATE / f"www/github.com/containerd/containerd/releases/download/v{version}"
    served.mkdir(parents=True, exist_ok=True)
    for archive in (served / f"{name}-{version}-linux-amd64.tar.gz" for name in ("containerd", "containerd-static")):
        if not (sums := Path(f"{archive}.sha256sum")).exists():
            subprocess.run(["tar", "-C", folder, "-czf", archive, "bin"], check=True)
            sums.write_text(f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n")
    RUNTIME["containerd"] = version


def start(*names):
    """Starts bare hosts, in place of any with the same names. `w1:dnf` is one of another kind."""
    hosts = [name.partition(":") for name in names]
    for name, _, _ in hosts:
        if (STATE / "known_hosts").exists():
            subprocess.run(["ssh-keygen", "-qf", STATE / "known_hosts", "-R", ip(name)], capture_output=True, check=False)
    lab("start", *(f"{name}:{octet(name)}:{kind}" for name, _, kind in hosts))


def sh(name, script, check=True, seconds=300):
    """Runs a script as root on a host, and returns its output."""
    # The default key exchange costs more than most scripts do, and tests poll.
    command = ["ssh", "-F", STATE / "ssh_config", "-o", "KexAlgorithms=curve25519-sha256", f"root@{ip(name)}", "bash -es"]
    done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=seconds, check=False)
    assert not check or done.returncode == 0, f"{name}: {script}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def succeeds(name, script):
    return sh(name, f"if {script}; then echo yes; fi").endswith("yes")


def until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        # A costly look, such as `kbs status`, would otherwise take the cores from what it waits for.
        time.sleep(min(max(0.5, time.monotonic() - began), 3))


def merge(base, overlay):
    """Maps merge, None removes, and all else replaces."""
    for key, value in overlay.items():
        if value is None:
            base.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merge(base[key], value)
        else:
            base[key] = copy.deepcopy(value)
    return base


class Result:
    def __init__(self, done):
        self.code, self.stdout, self.stderr = done.returncode, done.stdout, done.stderr
        self.text = done.stdout + done.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def steps(self):
        return sorted((change["host"] or "", change["step"]) for change in self.json["changes"])


class Site:
    """An operator's folder, with an inventory that starts as inventories/lab.yaml."""

    def __init__(self, folder, masters=("m1",), workers=(), **settings):
        self.folder = Path(folder)
        self.path = self.folder / "inventory.yaml"
        self.kubeconfig = self.folder / "lab.kubeconfig"
        self.path.write_text((ROOT / "inventories/lab.yaml").read_text())
        self.edit(manifests=[str(HERE / "corefile.yaml")], masters=list(map(ip, masters)), workers=list(map(ip, workers)))
        self.edit(runtime=RUNTIME)
        self.edit(**settings)

    @property
    def inventory(self):
        return yaml.safe_load(self.path.read_text())

    def edit(self, **settings):
        self.path.write_text(yaml.safe_dump(merge(self.inventory, settings), sort_keys=False))

    def spawn(self, *arguments, env=None, binary=KBS, where=()):
        environment = os.environ | {"XDG_CACHE_HOME": str(self.folder / "cache")} | (env or {})
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*where, binary, *map(str, arguments)], cwd=self.folder, env=environment, text=True, **pipes)

    def kbs(self, *arguments, code=0, **options):
        """Runs kbs to its end. `code` is the exit that it must give, or None for any."""
        return self.finish(self.spawn(*arguments, **options), code)

    @staticmethod
    def finish(process, code=0):
        try:
            stdout, stderr = process.communicate(timeout=1800)
        finally:
            process.kill()
        print(f"$ kbs {' '.join(process.args[1:])}\n{stderr[-12000:]}{stdout[-3000:]}")
        assert code in (None, process.returncode), f"exit {process.returncode}, not {code}"
        return Result(subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr))

    def kubectl(self, *arguments, stdin="", check=True):
        command = [STATE / f"k8s-{VERSION}/bin/kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "kube"]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True, timeout=400, check=False)
        assert not check or done.returncode == 0, f"kubectl {arguments}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def nodes(self):
        """Each node's name, and whether it is Ready."""
        return {
            node["metadata"]["name"]: any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"]["conditions"])
            for node in self.get("nodes")["items"]
        }

    def etcd_members(self):
        return sorted(member["name"] for member in self.kbs("status", "-o", "json", code=None).json["etcd"])

    def run_pod(self, name, node=None, command="sleep 3600", container=None, **spec):
        self.apply(pod(name, node, command, container, **spec))
        self.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=180s")

    def assert_pods_connect(self, server, client, domain="cluster.local"):
        """A pod on one node reaches a pod on another through a Service's DNS name."""
        name = f"web-{time.monotonic_ns() % 10**8}"
        self.apply(pod(name, server, SERVE), service(name))
        self.run_pod(f"{name}-client", client)
        fetch = ("exec", f"{name}-client", "--", "busybox", "timeout", "5", "wget", "-qO-", f"http://{name}.default.svc.{domain}")
        until(lambda: self.kubectl(*fetch, check=False) == "hello", f"{client} to reach {server}")
        self.kubectl("delete", f"pod/{name}", f"pod/{name}-client", f"service/{name}", "--wait=false")


SERVE = "mkdir -p /www && echo hello >/www/index.html && httpd -f -p 8080 -h /www"


def pod_spec(node=None, command="sleep 3600", container=None, **spec):
    main = {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", command]} | (container or {})
    return {"containers": [main], "terminationGracePeriodSeconds": 1} | ({"nodeName": node} if node else {}) | spec


def resource(api, kind, name, **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}} | fields


def pod(name, node=None, command="sleep 3600", container=None, **spec):
    return resource("v1", "Pod", name, spec=pod_spec(node, command, container, **spec))


def service(name, port=None, **spec):
    ports = [{"port": 80, "targetPort": 8080} | (port or {})]
    return resource("v1", "Service", name, spec={"selector": {"app": name}, "ports": ports} | spec)


def started_at(name):
    """What changes when a service or a container on a host restarts."""
    units = "systemctl show -p InvocationID kubelet containerd kbs-balancer kbs-vip"
    return sh(name, f"{units}; ctr -n k8s.io tasks ls | grep RUNNING | sort")


def reboot(*names):
    for name in names:
        lab("power-off", name)
    for name in names:
        lab("power-on", name)


def renumber(**octets):
    """Cuts the hosts' power, and starts them at other addresses."""
    for name in octets:
        lab("power-off", name)
    (STATE / "known_hosts").unlink(missing_ok=True)
    RENUMBERED.update(octets)
    for name, number in octets.items():
        lab("renumber", name, str(number))
        lab("power-on", name)
