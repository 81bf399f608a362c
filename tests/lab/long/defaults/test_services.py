"""What MetalLB and NVIDIA's toolkit need of the hosts, with stand-ins for both.

m1  firewalld; takes workloads
w1  ufw
"""

import pytest
import yaml
from harness import ip, pod_spec, resource, sh, started_at, until
from scenarios import FIREWALLD, UFW, answers, edited, firewall_rules, up_as_planned, write_chart

pytestmark = [pytest.mark.long, pytest.mark.small]

NO_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
CONFIG = "/etc/containerd/config.toml"
# The toolkit drops the comments, indents the rest, and adds its own.
TOOLKIT = f"""
sed -i -e '/^#/d' -e 's/^/  /' -e '/imports = /s|]$|, "/etc/containerd/nvidia.d/*.toml"]|' {CONFIG}
cat >>{CONFIG} <<'END'
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
END
systemctl restart containerd
"""


def speaker(name, port):
    """A DaemonSet that listens on each host's own network."""
    ports = [{"containerPort": port}, {"containerPort": port, "protocol": "UDP"}]
    spec = pod_spec(None, f"httpd -f -p {port} -h /", {"ports": ports}, hostNetwork=True, tolerations=[{"operator": "Exists"}])
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return resource("apps/v1", "DaemonSet", name, spec={"selector": {"matchLabels": {"app": name}}, "template": template})


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(workers=["w1"], schedulable=True)
    sh("m1", FIREWALLD)
    sh("w1", UFW)
    (site.folder / "speaker.yaml").write_text(yaml.safe_dump(speaker("speaker", 7946)))
    site.edit(manifests=[*site.inventory["manifests"], "speaker.yaml"])
    site.kbs("up", "-q")
    return site


def assert_open_between_nodes(port):
    for caller, host in (("m1", "w1"), ("w1", "m1")):
        until(lambda caller=caller, host=host: answers(caller, ip(host), port), f"{caller} to reach port {port}", 60)
        assert not answers(None, ip(host), port)
    assert f'port="{port}" protocol="udp"' in firewall_rules("m1") and f"{port}/udp" in firewall_rules("w1")


def test_the_first_up_opens_a_manifests_ports_to_the_nodes_alone(site):
    assert_open_between_nodes(7946)
    site.kbs("plan", "--check")


def test_a_charts_ports_are_opened_by_the_same_up_and_closed_once_it_is_gone(site):
    write_chart(site.folder / "gossip", speaker=[speaker("gossip", 7947)])
    try:
        with edited(site, charts=[{"name": "gossip", "chart": "./gossip", "namespace": "default"}]):
            site.kbs("up")
            assert_open_between_nodes(7947)
            site.kbs("plan", "--check")
            site.kubectl("delete", "daemonset", "gossip")
            site.kbs("up")
            assert_open_between_nodes(7947)
    finally:
        with edited(site, charts=[]):
            site.kbs("up", "--prune-add-ons", "-y")
    assert "7947" not in firewall_rules("m1") + firewall_rules("w1")


def test_a_master_is_left_out_of_balancers_only_while_it_takes_no_workloads(site):
    def is_left_out():
        return NO_BALANCERS in site.get("node", "m1")["metadata"]["labels"]

    assert not is_left_out()
    try:
        with edited(site, schedulable=False):
            assert up_as_planned(site) == [(ip("m1"), "labels")]
            assert is_left_out()
    finally:
        site.kbs("up")
    assert not is_left_out()


def test_a_rewritten_config_restarts_nothing_and_a_changed_setting_is_put_back(site):
    sh("w1", TOOLKIT)
    until(lambda: site.kbs("plan", "--check", code=None).code == 0, "a plan with no changes", 30)
    before = started_at("w1"), sh("w1", f"cat {CONFIG}")
    assert site.kbs("up", "-o", "json").steps == []
    assert (started_at("w1"), sh("w1", f"cat {CONFIG}")) == before

    sh("w1", f"sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' {CONFIG}")
    assert up_as_planned(site) == [(ip("w1"), "containerd")]
    text = sh("w1", f"cat {CONFIG}")
    assert "SystemdCgroup = true" in text and "runtimes.nvidia]" in text and "/nvidia.d/" in text
