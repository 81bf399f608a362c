"""The masters' S3 requests, against a server on loopback that plays a bucket with Object Lock."""

import base64
import hashlib
import hmac
import http.server
import re
import shlex
import subprocess
import threading
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "install-scripts"
SECRET, TOKEN = "se'cret$", "IQoJ/b3+Jp=="


class Bucket(http.server.BaseHTTPRequestHandler):
    def is_signed(self):
        scope, names, signature = re.search(r"=a/(\S+), SignedHeaders=(\S+), Signature=(\S+)", self.headers["Authorization"]).groups()
        wanted = sorted(name.lower() for name in self.headers if re.match("host|content-md5|x-amz-", name.lower()))
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in wanted)
        request = "\n".join([self.command, self.path, "", headers, names, self.headers["x-amz-content-sha256"]])
        text = "\n".join(["AWS4-HMAC-SHA256", self.headers["x-amz-date"], scope, hashlib.sha256(request.encode()).hexdigest()])
        key = f"AWS4{SECRET}".encode()
        for piece in [*scope.split("/"), text]:
            key = hmac.digest(key, piece.encode(), "sha256")
        return key.hex() == signature

    def answer(self, status, code=""):
        if self.headers.get("x-amz-security-token", TOKEN) != TOKEN:
            status, code = 400, "ExpiredToken"
        elif not self.is_signed():
            status, code = 403, "SignatureDoesNotMatch"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(f"<Error><Code>{code}</Code></Error>".encode())

    def do_PUT(self):
        checksum = base64.b64encode(hashlib.md5(self.rfile.read(int(self.headers["Content-Length"]))).digest()).decode()
        self.answer(200 if self.headers["Content-MD5"] == checksum else 400)

    def do_DELETE(self):
        self.answer(403, "RetentionPolicyNotMet" if "locked" in self.path else "AccessDenied")


@pytest.fixture
def call(tmp_path):
    def run(command, token=""):
        values = {"s3_scheme": "http", "s3_host": f"127.0.0.1:{server.server_port}", "s3_bucket": "/b", "s3_prefix": "", "s3_ca": ""}
        values |= {"s3_region": "r", "access_key": "a", "secret_key": SECRET, "session_token": token}
        values |= {"work": str(tmp_path), "spool": str(tmp_path / "spool")}
        library = "".join((SCRIPTS / name).read_text() for name in ("lib.sh", "cluster/backups/s3-lib.sh"))
        script = library + "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items()) + command
        return subprocess.run(["sh", "-e"], input=script, env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True, check=False)

    (tmp_path / "spool").write_bytes(bytes(range(256)))
    with http.server.HTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize("token", ["", TOKEN])
def test_an_upload_carries_its_checksum(call, token):
    done = call("store new", token)
    assert done.returncode == 0, done.stderr


def test_a_lock_does_not_fail_a_deletion_and_a_missing_right_does(call):
    assert call("delete locked").returncode == 0
    assert "AccessDenied" in call("delete other").stderr


def test_a_token_that_has_expired_is_explained_and_not_shown(call):
    said = call("store new", "stale-token").stderr
    assert "may have expired" in said and "stale-token" not in said
