"""What the benchmark fills a cluster with."""

import base64
import contextlib
import http.client
import json
import ssl
import uuid

from harness import ip, pod, pod_spec, resource, service, sh, until

# A thousand values of a megabyte, beside Kubernetes' own keys.
FILL_ETCD = """cd /etc/kubernetes/pki/etcd; head -c 1000000 /dev/urandom | base64 -w 0 >/run/value
for key in $(seq 1000 1999); do
  { printf '{"key":"AAAA%s","value":"' $key; cat /run/value; echo '"}'; } |
    curl -sSf --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key -d @- https://127.0.0.1:2379/v3/kv/put >/dev/null
done"""
PODS_PER_TRANSACTION = 100


def application(name):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(container={"resources": {"limits": {"memory": "64Mi"}}})}
    return [
        resource("v1", "ConfigMap", name, data={"settings": "a line\n" * 20}),
        resource("v1", "Secret", name, stringData={"word": name}),
        resource("v1", "ServiceAccount", name),
        service(name),
        resource("apps/v1", "Deployment", name, spec={"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}),
    ]


def add_pods(site, master, numbers):
    """Pods that say they run, on no node. They go straight into etcd, since the API would take minutes."""
    site.apply(resource("v1", "ConfigMap", "filler"))
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "filler", "uid": site.get("configmap", "filler")["metadata"]["uid"]}
    site.apply(pod("pattern", schedulerName="none"))
    pattern = site.get("pod", "pattern", "--show-managed-fields")
    site.kubectl("delete", "pod", "pattern")
    del pattern["metadata"]["resourceVersion"]

    def put(number):
        own = {"name": f"filler-{number}", "uid": str(uuid.uuid4()), "ownerReferences": [owner | {"controller": True}]}
        stored = pattern | {"metadata": pattern["metadata"] | own, "status": {"phase": "Running"}}
        entry = {"key": f"/registry/pods/default/{own['name']}", "value": json.dumps(stored)}
        return {"requestPut": {part: base64.b64encode(text.encode()).decode() for part, text in entry.items()}}

    login = site.folder / "etcd.pem"
    login.write_text(sh(master, "cd /etc/kubernetes/pki/etcd; cat healthcheck-client.crt healthcheck-client.key") + "\n")
    tls = ssl.create_default_context(cadata=sh(master, "cat /etc/kubernetes/pki/etcd/ca.crt"))
    tls.load_cert_chain(login)
    with contextlib.closing(http.client.HTTPSConnection(ip(master), 2379, context=tls, timeout=60)) as etcd:
        for at in range(0, len(numbers), PODS_PER_TRANSACTION):
            etcd.request("POST", "/v3/kv/txn", json.dumps({"success": list(map(put, numbers[at : at + PODS_PER_TRANSACTION]))}))
            answer = json.load(etcd.getresponse())
            assert answer.get("succeeded"), answer

    def count():
        page = json.loads(site.kubectl("get", "--raw", "/api/v1/namespaces/default/pods?limit=1"))
        return page["metadata"]["remainingItemCount"] + 1

    until(lambda: count() == numbers.stop, f"{numbers.stop} pods in the API")
