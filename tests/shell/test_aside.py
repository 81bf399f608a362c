"""What is kept beside etcd's data, with this machine's own programs, which are not those of the lab's hosts."""

import subprocess
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "install-scripts"


def test_the_keys_for_secrets_are_kept_from_any_folder_and_with_no_manifest(tmp_path):
    keys = [tmp_path / "pki" / name for name in ("ca.key", "etcd/ca.key", "kbs-encryption.yaml")]
    for key in keys:
        key.parent.mkdir(exist_ok=True)
        key.write_text(key.name)
    library = "".join((SCRIPTS / name).read_text() for name in ("lib.sh", "cluster/membership/aside-lib.sh"))
    script = f'{library}PKI=$1/pki MANIFESTS=$1/none\nkeep_keys "$1/aside"'
    subprocess.run(["sh", "-c", script, "sh", tmp_path], cwd=tmp_path, check=True)
    assert [(tmp_path / "aside" / key.relative_to("/")).read_text() for key in keys] == [key.name for key in keys]
