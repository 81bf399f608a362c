//! The enforcer's objects. Their name is kbs's own, so that they never meet those of a copy that the user installed.

use crate::artifacts::POLICY_ENFORCER;
use crate::kube::documents;
use crate::model::spec::Spec;
use serde_json::{Value, json};

pub const NAMESPACE: &str = "kube-system";
pub const NAME: &str = "kbs-network-policies";
/// The netfilter queue that it reads.
pub const QUEUE: u16 = 98;
/// Its nftables table, of the family `inet`.
pub const TABLE: &str = "kube-network-policies";
const RBAC: &str = "rbac.authorization.k8s.io";

fn pod(spec: &Spec) -> Value {
    let args = [
        "--hostname-override=$(NODE_NAME)".into(),
        format!("--nfqueue-id={QUEUE}"),
        // Otherwise the rules of a pod that was killed would cut off whoever gets those addresses next.
        "--fail-open=true".into(),
        // It cannot do without a listener, and must take no port that the host may need.
        "--metrics-bind-address=127.0.0.1:0".into(),
        // Not every runtime has NRI, and the API tells the same a moment later.
        "--disable-nri=true".into(),
    ];
    let mut env = vec![json!({"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}})];
    // A call to the API's Service hangs for half a minute if it comes before kube-proxy's rules. Other endpoints may move.
    if let Some(balancer) = spec.endpoint.as_ref().filter(|_| spec.uses_balancer()) {
        env.push(json!({"name": "KUBERNETES_SERVICE_HOST", "value": balancer.host}));
        env.push(json!({"name": "KUBERNETES_SERVICE_PORT", "value": balancer.port.to_string()}));
    }
    json!({
        "serviceAccountName": NAME,
        "hostNetwork": true,
        "priorityClassName": "system-node-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        // It has nothing to finish, and would idle for five seconds.
        "terminationGracePeriodSeconds": 1,
        "containers": [{
            "name": "enforcer", "image": POLICY_ENFORCER, "command": ["/bin/netpol"], "args": args, "env": env,
            "resources": {"requests": {"cpu": "50m", "memory": "50Mi"}},
            // As kube-proxy is, so that no SELinux policy has to allow what it does.
            "securityContext": {"privileged": true},
        }],
    })
}

pub fn manifest(spec: &Spec) -> String {
    let labels = json!({"k8s-app": NAME});
    let global = json!({"name": NAME, "labels": labels});
    let namespaced = json!({"name": NAME, "namespace": NAMESPACE, "labels": labels});
    let reads = |group, kinds: &[&str]| json!({"apiGroups": [group], "resources": kinds, "verbs": ["list", "watch"]});
    documents::stream(&[
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": namespaced}),
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": global,
            "rules": [reads("", &["namespaces", "pods"]), reads("networking.k8s.io", &["networkpolicies"])],
        }),
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": global,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}],
        }),
        json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": namespaced,
            "spec": {
                "selector": {"matchLabels": labels},
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}},
                "template": {"metadata": {"labels": labels}, "spec": pod(spec)},
            },
        }),
    ])
}

/// Those of [`manifest`], in the order in which they are deleted.
pub fn paths() -> [String; 4] {
    [
        format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{NAME}"),
        format!("/apis/{RBAC}/v1/clusterrolebindings/{NAME}"),
        format!("/apis/{RBAC}/v1/clusterroles/{NAME}"),
        format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{NAME}"),
    ]
}

/// The path that lists its pods.
pub fn pods() -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=k8s-app%3D{NAME}")
}
