"""Finds a cluster's keys on a host, and later any file there that still holds one."""

import base64
import re
import secrets

from harness import sh

# All but the kernel's own folders and the installed programs.
EVERYWHERE = "$(find / /usr/local -mindepth 1 -maxdepth 1 ! -type l | grep -Evx '/(proc|sys|dev|usr|usr/local/s?bin)') /dev/shm"
PEM_KEY = re.compile(r"-----BEGIN (?:RSA |EC )?PRIVATE KEY-----\n([A-Za-z0-9+/=\n]+)-----END")
KUBECONFIG_KEY = re.compile(r"client-key-data: *([A-Za-z0-9+/=]+)")
ENCRYPTION_KEY = re.compile(r"""secret["']?: *["']?([A-Za-z0-9+/=]{24,})""")


def private_line(body):
    """An RSA key starts with its public half, and an elliptic one ends with it."""
    lines = body.split()
    return lines[-2] if len(lines) > 6 else lines[0]


def lines_in(text):
    encoded = KUBECONFIG_KEY.findall(text)
    texts = [text, *(base64.b64decode(one).decode() for one in encoded)]
    private = [private_line(body) for one in texts for body in PEM_KEY.findall(one)]
    return {*encoded, *private, *(ENCRYPTION_KEY.findall(text) if "EncryptionConfiguration" in text else ())}


def key_lines(host):
    """A set with a line of each private key and encryption key in the host's text files, but for SSH's."""
    signs = "-e 'PRIVATE KEY-----' -e client-key-data -e EncryptionConfiguration"
    search = f"LC_ALL=C grep -rlIsZ -D skip --exclude-dir=ssh --exclude-dir=.ssh --exclude-dir=containerd {signs} {EVERYWHERE}"
    # Pods' files come and go meanwhile.
    files = sh(host, f"""{search} | xargs -0 -r -n 1 sh -c 'base64 -w 0 "$0"; echo'""")
    found = {line for file in files.split() for line in lines_in(base64.b64decode(file).decode(errors="replace"))}
    assert found, f"{host} holds no key"
    return found


def holders(host, needles):
    """The files on the host, binary ones too, that hold any of these strings."""
    needles = list(needles)
    assert needles and all(needle and "\n" not in needle for needle in needles)
    # grep fails on files that cannot be read, such as namespaces, so a planted file shows that it did search.
    word, planted = secrets.token_hex(16), "/var/tmp/planted-needle"
    patterns = "\n".join([word, *needles])
    search = f"LC_ALL=C grep -ralsF -D skip -f - {EVERYWHERE} <<'END' || true\n{patterns}\nEND"
    found = sh(host, f"echo {word} >{planted}\n{search}\nrm {planted}").splitlines()
    assert planted in found, f"the search of {host} did not run"
    return sorted(set(found) - {planted})


def assert_holds_none(host, needles):
    found = holders(host, needles)
    assert not found, f"{host} still holds a secret in:\n" + "\n".join(found)
