"""A cluster on containerd 1.7 takes hosts with dnf and zypper, and then goes to containerd 2."""

import subprocess

import pytest
import yaml
from harness import GATEWAY, ROOT, ip, lab, sh, start, succeeds, until
from scenarios import OLD_RUNTIME, Run, edited, errors, serving_files

pytestmark = [pytest.mark.long, pytest.mark.small]

NEW_RUNTIME = yaml.safe_load((ROOT / "inventories/lab.yaml").read_text())["runtime"]
DEAD = f"[dead]\nname=dead\nbaseurl=http://{GATEWAY}:9/rpm\nenabled=1\ngpgcheck=0\nskip_if_unavailable=0"
# Each host's kind, its repositories, and a command of the real program that holds its lock.
MANAGERS = {
    "w1": ("dnf", "/etc/yum.repos.d", "dnf install -y --repo lab slow"),
    "w2": ("zypper", "/etc/zypp/repos.d", "zypper -n install --repo lab slow"),
}
DROP_IN = """
mkdir -p /etc/containerd/conf.d
cat >/etc/containerd/conf.d/log.toml <<'END'
version = 3
[plugins."io.containerd.cri.v1.runtime"]
max_container_log_line_size = 4242
END
systemctl restart containerd
"""


@pytest.fixture(scope="module")
def site(new_site):
    lab("build", "dnf", "zypper")
    site = new_site(runtime=OLD_RUNTIME)
    site.kbs("up")
    return site


@pytest.mark.parametrize("name", MANAGERS)
def test_packages_come_past_a_held_lock_and_a_dead_repository(site, name):
    kind, folder, holder = MANAGERS[name]
    start(f"{name}:{kind}")
    sh(name, f"systemd-run -q {holder}")
    until(lambda: succeeds(name, "test -e /root/installing"), "the other install to begin")
    sh(name, f"echo '{DEAD}' >{folder}/dead.repo")
    with Run(site, "add-worker", ip(name)) as run:
        assert run.watch(lambda: "waiting for the package manager" in run.stderr)
        sh(name, "rm /root/installing")
        run.finish()
    sh(name, f"rpm -q haproxy {'iptables-nft' if kind == 'dnf' else 'iptables'}")
    assert succeeds(name, "test -f /etc/haproxy/kbs.cfg") == (kind == "zypper")
    site.assert_pods_connect(name, "m1")
    site.kbs("plan", "--check")


def test_a_package_that_no_repository_has_is_named_and_the_next_is_installed(site):
    with edited(site, workers=[{"hosts": list(map(ip, MANAGERS)), "packages": ["no-such-package"]}]):
        result = site.kbs("up", "-o", "json", code=1)
        assert all("cannot install no-such-package" in errors(result, name) for name in MANAGERS)
    with edited(site, workers=[{"hosts": list(map(ip, MANAGERS)), "packages": ["htop"]}]):
        site.kbs("up")
        site.kbs("plan", "--check")
    assert all(succeeds(name, "htop --version") for name in MANAGERS)


def test_patch_updates_all_but_kubernetes_with_each_manager(site):
    folder = site.folder / "updates"

    def publish(version):
        for name in ("fixed", "cri-tools"):
            spec = site.folder / f"{name}.spec"
            spec.write_text(f"Name: {name}\nVersion: {version}\nRelease: 1\nSummary: lab\nLicense: none\n%description\nlab\n%files\n")
            subprocess.run(["rpmbuild", "--quiet", "-bb", "-D", f"_rpmdir {folder}", "-D", f"_topdir {site.folder}/top", spec], check=True)
        subprocess.run(["createrepo_c", "--quiet", folder], check=True)

    publish(1)
    patch = ("reboot", "--patch", "--if-needed", "--limit", "workers", "-y", "-o", "json")
    with serving_files(folder) as port:
        for name, (kind, repositories, _) in MANAGERS.items():
            assert "cannot look for updates" in errors(site.kbs(*patch, code=1), name)
            sh(name, f"rm {repositories}/dead.repo")
            sh(name, f"printf '[updates]\\nname=updates\\nbaseurl=http://{GATEWAY}:{port}\\ngpgcheck=0\\n' >{repositories}/updates.repo")
            sh(name, f"{kind} install -y fixed cri-tools </dev/null")
        publish(2)
        assert site.kbs(*patch).json["rebooted"] == []
        assert site.kbs(*patch).steps == []
    for name in MANAGERS:
        assert sh(name, "rpm -q --qf '%{VERSION} ' fixed cri-tools") == "2 1"


def test_the_cluster_goes_to_containerd_2_with_its_settings(site):
    site.edit(runtime=NEW_RUNTIME)
    site.kbs("upgrade", "-y")
    versions = {node["status"]["nodeInfo"]["containerRuntimeVersion"].split("//")[1][:2] for node in site.get("nodes")["items"]}
    assert versions == {"2."}
    for name in ("m1", *MANAGERS):
        sh(name, "grep -qx 'version = 3' /etc/containerd/config.toml; containerd config dump | grep -q 'restrict_oom_score_adj = true'")
    site.assert_pods_connect("w1", "w2")
    site.kbs("plan", "--check")


def test_a_drop_in_is_read_and_outlives_up(site):
    sh("w1", DROP_IN)
    site.kbs("plan", "--check")
    site.edit(runtime={"config": NEW_RUNTIME["config"] + "enable_cdi = false\n"})
    site.kbs("up")
    dump = sh("w1", "containerd config dump")
    assert "max_container_log_line_size = 4242" in dump and "enable_cdi = false" in dump
    site.assert_pods_connect("w1", "m1")
