"""Ways to break each component on one of three masters, and what kbs must then say."""

from harness import ip, succeeds, until
from scenarios import add_flag, altered, await_health, errors, findings, undo_edit

STATIC_PODS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
SLOW_TO_RECOVER = ("kube-apiserver", "kube-controller-manager")
SQUAT = "pkill -9 -x kube-proxy; sleep 0.1; systemd-run -q --collect -u squatter systemd-socket-activate -l 127.0.0.1:10249 -a /bin/true"
POD_ROUTE = "$(ip route | grep -m1 '^10.244.* via' | cut -d ' ' -f 1)"
# The host, how to break the component there and mend it, and what names the cause.
BREAKAGES = {
    name: ("m2", f"{add_flag(name, '--no-such-flag')}; pkill -9 -x {name[:15]}", undo_edit(name), "no-such-flag") for name in STATIC_PODS
} | {
    "kube-proxy": ("m2", SQUAT, "systemctl stop squatter; systemctl restart kubelet", "address already in use"),
    "pod-network": ("m2", f"ip route del {POD_ROUTE}", "sh /etc/kbs/apply-routes.sh", "no route to the pods"),
}


def assert_named_while_broken(site, component):
    await_health(site)
    name, change, undo, cause = BREAKAGES[component]
    with altered(name, change, undo):
        if component != "pod-network":
            until(lambda: succeeds(name, f"grep -qs '{cause}' /var/log/pods/kube-system_{component}-*/*/*.log"), "its first failure", 60)
            assert cause in site.kbs("logs", name, component).stdout
        status = site.kbs("status", "-o", "json", code=1)
        assert {"host": ip(name), "name": component, "ready": False} in status.json["components"]
        assert all(one["ready"] for one in status.json["components"] if one["host"] != ip(name))
        assert component.replace("pod-", "pod ") in errors(status, name)
        assert cause in findings(site, name, code=1)
