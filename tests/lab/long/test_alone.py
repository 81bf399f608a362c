"""Two clusters of one node each, on hosts with a surprise, and then their upgrades."""

import pytest
from harness import VERSION, Site, ip, lab, reboot, sh, succeeds, until
from scenarios import api_answers, in_background, process

pytestmark = [pytest.mark.long, pytest.mark.small]

OLD = "1.33.4"
SETTINGS = {"version": OLD, "ignore_checks": ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"]}


@pytest.fixture(scope="module")
def mounted(new_site):
    """etcd's folder is a disk of its own."""
    lab("build", OLD)
    site = new_site(spare=["m2"], **SETTINGS)
    sh("m1", "mkdir -p /srv/disk/lost+found /var/lib/etcd; mount --bind /srv/disk /var/lib/etcd")
    return site


@pytest.fixture(scope="module")
def proxied(mounted, tmp_path_factory):
    """Every login's environment has a proxy, behind which nothing listens."""
    sh("m2", "echo https_proxy=http://127.0.0.1:9 >>/etc/environment; echo 'Defaults env_keep += https_proxy' >/etc/sudoers.d/proxy")
    return Site(tmp_path_factory.mktemp("proxied"), ["m2"], **SETTINGS)


def built_and_due(site):
    site.kbs("up", "-q")
    site.edit(version=VERSION)
    return site


def test_a_folder_that_holds_only_lost_and_found_takes_etcds_data(mounted):
    mounted.kbs("up")
    assert sh("m1", "ls /srv/disk").split() == ["lost+found", "member"]


def test_the_hosts_own_proxy_reaches_no_pod(proxied):
    proxied.kbs("up", "--timeout", "90s")
    assert not succeeds("m2", "grep -qri _proxy /etc/kubernetes/manifests")
    assert "_proxy" not in str(proxied.get("-n", "kube-system", "daemonset/kube-proxy")["spec"]["template"]).lower()


def test_a_kubelet_config_that_is_lost_with_the_api_down_is_written_whole(proxied):
    sh("m2", "rm /var/lib/kubelet/config.yaml")
    reboot("m2")
    assert "by hand" not in proxied.kbs("up").stderr
    proxied.kbs("plan", "--check")


@pytest.fixture(scope="module")
def restarted(mounted):
    """Its API server has just come back, and its scheduler has no leader yet."""
    site = built_and_due(mounted)
    sh("m1", "systemctl stop kubelet; pkill -9 -x kube-apiserver")
    until(lambda: not process("m1", "kube-scheduler"), "the scheduler to lose its lease", 60)
    sh("m1", "systemctl start kubelet")
    until(lambda: api_answers(site), "the API server", 90)
    return site


def test_upgrade_waits_until_the_control_plane_works(restarted):
    with in_background("m1", "sampler", "while sleep 1; do pgrep -af '^timeout -k .*/upgrade\\.' || true; done >/root/limits"):
        restarted.kbs("upgrade", "-y", "--timeout", "2m")
    assert restarted.get("node", "m1")["status"]["nodeInfo"]["kubeletVersion"] == f"v{VERSION}"


def test_a_short_timeout_did_not_shorten_kubeadms_upgrade(restarted):
    assert {line.split()[4] for line in sh("m1", "cat /root/limits").splitlines()} == {"1800"}
    lab("wipe", "m1")


@pytest.fixture(scope="module")
def emptied(proxied):
    site = built_and_due(proxied)
    site.kbs("drain", "--keep", "-y", ip("m2"))
    return site


def test_the_upgrade_of_the_only_node_while_it_is_cordoned_names_uncordon(emptied):
    upgrade = emptied.kbs("upgrade", "-y", "--timeout", "2m")
    assert f"The cluster runs {VERSION}" in upgrade.stdout and "kbs uncordon m2" in upgrade.stderr
    emptied.kbs("uncordon", "m2")
    emptied.kbs("up")
    emptied.kbs("status")
