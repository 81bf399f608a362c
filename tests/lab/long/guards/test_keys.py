"""Keys that a program would take without a word: each is applied, or refused before any change."""

import pytest
from harness import ip, sh, started_at, succeeds
from scenarios import advised, assert_untouched, edited, errors, openssl

pytestmark = [pytest.mark.long, pytest.mark.small]

HOSTS = ("m1", "w1")
CRI = '[plugins."io.containerd.grpc.v1.cri"'
SETTINGS = "cat /var/lib/kubelet/config.yaml /etc/containerd/config.toml; find /etc/kubernetes/manifests -type f -exec sha256sum {} +"


@pytest.fixture(scope="module")
def bare(new_site):
    return new_site(workers=["w1"])


@pytest.fixture(scope="module")
def site(bare):
    bare.kbs("up", "-q")
    return bare


def state():
    return [(started_at(name), sh(name, SETTINGS, check=False)) for name in HOSTS]


def assert_refused(site, words, **settings):
    before = state()
    with edited(site, **settings):
        for command in ("plan", "up"):
            assert words in site.kbs(command, code=4).text
    assert state() == before


def test_a_misspelt_field_stops_a_new_cluster_before_anything_is_installed(bare):
    with edited(bare, kubeadm={"kubelet": {"systemReserve": {"cpu": "100m"}}, "cluster": {"apiServr": {"certSANs": ["a"]}}}):
        said = bare.kbs("up", code=4).text
    assert "Did you mean `systemReserved`?" in said and "Did you mean `apiServer`?" in said
    assert_untouched("w1")
    assert not succeeds("m1", "test -e /etc/kubernetes -o -e /var/lib/kbs/record -o -e /usr/local/bin/kubelet")


@pytest.mark.parametrize(
    ("kubeadm", "words"),
    [
        ({"kubelet": {"systemReserve": {"cpu": "100m"}}}, "no field `systemReserve`"),
        ({"kubelet": {"authentication": {"webhook": {"cacheTtl": "1m"}}}}, "no field `authentication.webhook.cacheTtl`"),
        ({"kubelet": {"defaultPodSysctls": {"net.ipv4.ip_forward": "1"}}}, "a later release"),
        ({"cluster": {"etcd": {"local": {"extraArg": {"a": "b"}}}}}, "no field `etcd.local.extraArg`"),
        ({"proxy": {"ipvs": {"strictArp": True}}}, "no field `ipvs.strictArp`"),
        ({"init": {"skipPhase": ["a"]}}, "no field `skipPhase`"),
        ({"join": {"nodeRegistration": {"taint": []}}}, "no field `nodeRegistration.taint`"),
    ],
)
def test_a_field_that_the_release_lacks_changes_nothing(site, kubeadm, words):
    assert_refused(site, words, kubeadm=kubeadm)


def test_a_field_that_only_newer_releases_have_is_applied(site):
    site.edit(kubeadm={"kubelet": {"containerLogMaxWorkers": 3}})
    site.kbs("up")
    assert site.get("configmap", "-n", "kube-system", "kubelet-config")["data"]["kubelet"].count("containerLogMaxWorkers: 3") == 1
    assert '"containerLogMaxWorkers":3' in site.kubectl("get", "--raw", "/api/v1/nodes/w1/proxy/configz")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('root = "/srv/containerd"', "`root` from /var/lib/containerd to /srv/containerd"),
        ('state = "/run/other"', "`state`"),
        (f'{CRI}.containerd]\nsnapshotter = "native"', "overlayfs to native"),
        ('[grpc]\naddress = "/run/other.sock"', "socket"),
        (f'{CRI}.registry.mirrors."docker.io"]\nendpoint = ["https://mirror.example.com"]', "old-style"),
    ],
)
def test_a_runtime_setting_that_would_break_a_node_changes_nothing(site, config, words):
    registry = {"mirrors": {"quay.io": "https://mirror.example.com"}}
    assert_refused(site, words, registry=registry, workers=[{"host": ip("w1"), "runtime": {"config": config}}])


def test_a_private_key_is_for_root_alone_also_where_it_was_not(site):
    (site.folder / "tls.key").write_text(openssl("genpkey", "-algorithm", "ed25519"))
    file = {"path": "/etc/tls.key", "source": "./tls.key"}
    try:
        for given, expected in (({"mode": "0644"}, "644"), ({}, "600")):
            with edited(site, files=[file | given]):
                site.kbs("up")
                site.kbs("plan", "--check")
            assert [sh(name, "stat -c %a /etc/tls.key") for name in HOSTS] == [expected] * 2
    finally:
        site.kbs("up")


def test_the_advice_moves_a_workers_root(site):
    """Last, since the worker stays moved. The new folder is inside the old, whose filesystem can hold overlays."""
    site.edit(workers=[{"host": ip("w1"), "runtime": {"config": 'root = "/var/lib/containerd/moved"'}}])
    said = errors(site.kbs("up", "-o", "json", code=4), "w1")
    site.kbs(*advised(said, "kbs drain")[1:], "-y")
    site.kbs(*advised(said, "kbs up")[1:])
    assert succeeds("w1", "test -d /var/lib/containerd/moved/io.containerd.metadata.v1.bolt")
    assert sh("w1", "pgrep -cx kube-proxy") == "1"
    site.kbs("plan", "--check")
