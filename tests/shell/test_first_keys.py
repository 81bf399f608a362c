"""Whether a first API server gets keys for Secrets, by the data that it meets. A function stands in for etcd."""

import base64
import json
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "install-scripts"
ENCRYPTED, PLAIN = b"k8s:enc:secretbox:v1:kbs-1:...", b"k8s\0..."
USUAL = {"planned_keys": "yes", "config": "planned", "other_config": "other", "first_keys": "key: @KEY@", "etcd_prefix": "/registry"}


def start(folder, secret=None, **variables):
    """Prints the configuration that kubeadm would get."""
    answer = json.dumps({"kvs": [{"value": base64.b64encode(secret).decode()}]} if secret else {"header": {}})
    library = (SCRIPTS / "cluster/security/first-keys.sh").read_text()
    script = f"""{(SCRIPTS / "lib.sh").read_text()}
set +u
PKI=$1/pki STATE=$1/state work=$1
{library}
unpack_files() {{ :; }}
local_curl() {{ printf %s "$answer"; }}
refuse_unreadable_secrets ''
settle_keys
printf %s "$config"
"""
    environment = {"PATH": "/usr/bin:/bin", "answer": answer} | USUAL | variables
    return subprocess.run(["sh", "-c", script, "sh", folder], env=environment, capture_output=True, text=True, check=False)


def keys(folder):
    return folder / "pki/kbs-encryption.yaml"


@pytest.mark.parametrize(
    ("secret", "variables", "config", "has_keys"),
    [
        (None, {}, "planned", True),
        (None, {"planned_keys": ""}, "planned", False),
        (None, {"restoring": "yes"}, "other", False),
        (None, {"restoring": "yes", "own_keys": "yes"}, "planned", False),
        (None, {"etcd_urls": "etcd"}, "planned", True),
        (PLAIN, {"etcd_urls": "etcd"}, "other", False),
        (PLAIN, {"etcd_urls": "etcd", "asked_keys": "yes"}, "planned", True),
    ],
)
def test_a_key_is_made_only_for_new_data_or_when_asked(tmp_path, secret, variables, config, has_keys):
    assert (start(tmp_path, secret, **variables).stdout, keys(tmp_path).exists()) == (config, has_keys)


def test_keys_that_came_with_restored_data_are_used(tmp_path):
    keys(tmp_path).parent.mkdir()
    keys(tmp_path).write_text("old")
    assert start(tmp_path, restoring="yes", planned_keys="").stdout == "other"
    assert keys(tmp_path).read_text() == "old"


def test_an_external_etcds_secrets_get_their_own_key_or_a_refusal(tmp_path):
    refused = start(tmp_path, ENCRYPTED, etcd_urls="etcd")
    assert (refused.returncode, "lacks their key" in refused.stderr, keys(tmp_path).exists()) == (94, True, False)
    start(tmp_path, etcd_urls="etcd")
    first = keys(tmp_path).read_text()
    # As the reset after an `init` that was cut off does.
    keys(tmp_path).unlink()
    assert start(tmp_path, ENCRYPTED, etcd_urls="etcd").stdout == "planned"
    assert keys(tmp_path).read_text() == first
