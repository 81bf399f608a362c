"""What the tests of power cuts share: a busy machine, a client that remembers its writes, and kbs's advice as typed."""

import base64
import contextlib
import http.client
import itertools
import json
import re
import shlex
import ssl
import subprocess

import yaml
from harness import ip, lab, until

ADVICE = re.compile(r"`kbs ((?:up|upgrade|restore|readdress|secrets|uncordon|certs)\b[^`]*)`")


@contextlib.contextmanager
def busy(loops):
    running = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(loops)]
    try:
        yield
    finally:
        for loop in running:
            loop.kill()
            loop.wait()


def cut(run, *names):
    """The operator's machine goes too."""
    for name in names:
        lab("power-off", name)
    run.kill()
    for name in names:
        lab("power-on", name)


def follow_advice(site, *words):
    """Runs a command, then each that kbs advises, until `status` has no advice. Returns those that ran."""
    ran = []
    for _ in range(5):
        ran.append(" ".join(words))
        result = site.kbs(*words, "-y", code=None)
        if result.code == 0:
            result = site.kbs("status", code=None)
        advice = ADVICE.search(result.stderr)
        if result.code == 0 and not advice:
            return ran
        assert advice, f"after {ran}, kbs fails and advises no command"
        words = shlex.split(advice[1])
    raise AssertionError(f"the advice leads nowhere: {ran}")


class Ledger:
    """Writes Secrets through each master in turn, and remembers those that were acknowledged."""

    PATH = "/api/v1/namespaces/default/secrets"

    def __init__(self, site, masters):
        config = yaml.safe_load(site.kubeconfig.read_text())
        login = site.folder / "login.pem"
        login.write_bytes(b"".join(base64.b64decode(config["users"][0]["user"][f"client-{part}-data"]) for part in ("certificate", "key")))
        authority = base64.b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"]).decode()
        self.tls = ssl.create_default_context(cadata=authority)
        self.tls.load_cert_chain(login)
        self.masters, self.numbers, self.acknowledged = itertools.cycle(masters), itertools.count(), set()

    def call(self, method, body=None):
        connection = http.client.HTTPSConnection(ip(next(self.masters)), 6443, timeout=5, context=self.tls)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request(method, self.PATH, body and json.dumps(body), {"Content-Type": "application/json"})
            answer = connection.getresponse()
            return json.load(answer) if answer.status < 300 else None
        return None

    def try_write(self):
        name = f"write-{next(self.numbers)}"
        if self.call("POST", {"metadata": {"name": name}, "stringData": {"word": f"plain-{name}"}}):
            self.acknowledged.add(name)
            return name
        return None

    def write(self):
        return until(self.try_write, "a write")

    def stored(self):
        found = until(lambda: self.call("GET"), "the Secrets")["items"]
        words = {one["metadata"]["name"]: base64.b64decode(one["data"].get("word", "")).decode() for one in found}
        return {name for name, word in words.items() if word == f"plain-{name}"}

    def assert_whole(self):
        assert self.acknowledged - self.stored() == set()
