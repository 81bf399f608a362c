//! Knows other tools' files, which people pass for an inventory.

use crate::base::secret::pattern;
use crate::base::{Failure, Problem};
use crate::inventory::{STEP, Source};

const BY_HAND: &str = "Run `kbs new > inventory.yaml`, and copy its hosts there";
const FROM_HOST: &str = "If it has built a cluster, run `kbs new --from MASTER`. Otherwise start with `kbs new`";
const OF_KUBEADM: &str = "If it has built a cluster, run `kbs new --from MASTER`. Otherwise start with `kbs new`, and put its settings under `kubeadm`";
const NO_HOSTS: &str = "It lists no hosts to log in to, so start with `kbs new > inventory.yaml`";
const ITS_HOSTS: &str = "Give `kbs new --from-ansible` the file that lists the hosts";

/// A tool whose files kbs imports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Ansible,
    Terraform,
}

/// By their API groups.
const KINDS: [(&str, &str, &str); 9] = [
    (r"k0sproject\.io", "a file of k0sctl's", BY_HAND),
    (r"kubeone\.", "a KubeOne manifest", FROM_HOST),
    (r"kubesphere\.io", "a KubeKey configuration", FROM_HOST),
    (r"(kubeadm|kubelet\.config|kubeproxy\.config)\.k8s\.io", "a kubeadm configuration", OF_KUBEADM),
    (r"kind\.x-k8s\.io", "a file of kind's", NO_HOSTS),
    (r"k3d\.io", "a file of k3d's", NO_HOSTS),
    (r"kops[./]", "a file of kOps'", NO_HOSTS),
    (r"eksctl\.io", "a file of eksctl's", NO_HOSTS),
    (r"cluster\.x-k8s\.io", "a Cluster API manifest", FROM_HOST),
];

/// By patterns that must all match. The first that fits is taken.
const LOOKS: [(&[&str], &str, &str); 9] = [
    (&["(?m)^talosVersion *:"], "a file for Talos", BY_HAND),
    (&["(?m)^machine *:", "(?m)^(cluster *:|version *: *v1alpha1)"], "a Talos configuration", NO_HOSTS),
    (&[r"(?m)^nodes *:\s*(#.*\s*)*[-\[]", r"\baddress *:", r"\brole *:"], "RKE's cluster file", BY_HAND),
    (
        &[
            "(?m)^(tls-san|write-kubeconfig-mode|cluster-init|cluster-cidr|node-taint|node-label|node-ip|kubelet-arg|token) *:",
        ],
        "a configuration of k3s or RKE2",
        NO_HOSTS,
    ),
    (&[r#"(?m)^ *"?kind"? *: *"?Config\b"#, r#"\b(clusters|contexts)"? *:"#], "a kubeconfig", FROM_HOST),
    (
        &[r#"(?m)^[ {]*"?apiVersion"? *:"#, r#"(?m)^ {0,4}"?kind"? *:"#],
        "a Kubernetes manifest",
        "To apply it, list it in `manifests`",
    ),
    (&["(?m)^- ", "(?m)^[- ] (hosts|([a-z.]+[.])?import_playbook) *:"], "an Ansible playbook", ITS_HOSTS),
    (&["(?m)^(kube_version|kube_network_plugin|kube_pods_subnet) *:"], "a file of Kubespray's variables", ITS_HOSTS),
    (&["(?m)^services *:", "(?m)^ +(image|build) *:"], "a Compose file", NO_HOSTS),
];

/// What `validate` would say of a file that could not be imported as `tool`'s, if it is another's.
pub fn misdirected(source: &Source, tool: Tool) -> Option<Failure> {
    let (_, message) = whose_file(&source.text, &source.name()).filter(|(owner, _)| *owner != Some(tool))?;
    Some(Problem::usage(STEP, message).into())
}

/// The import that takes it, and whose file it is and what to run, for text that is no valid inventory.
pub fn whose_file(text: &str, name: &str) -> Option<(Option<Tool>, String)> {
    let has = |regex: &str| pattern(regex).is_match(text);
    // In Ansible's YAML a group may be called `masters` too, but its `hosts` are a map.
    if has("(?m)^(masters|workers|include) *:")
        && !has("(?m)^(masters|workers) *:[ \t\r]*\n +hosts *:[ \t\r]*\n +[^- #\r\n]")
    {
        return None;
    }
    let is_of = |group: &str| has(&format!(r#"(?m)^[ {{]*["']?apiVersion["']?: *["']?[a-z0-9.]*{group}"#));
    let path = crate::base::shell_word(if name == "<stdin>" { "-" } else { name });
    let by_kind = || KINDS.iter().find(|(group, ..)| is_of(group)).map(|(_, whose, advice)| (whose, advice));
    let by_looks =
        || LOOKS.iter().find(|(all, ..)| all.iter().all(|one| has(one))).map(|(_, whose, advice)| (whose, advice));
    let is_ansibles =
        has(r"(?m)^\[[A-Za-z0-9_-]+(:vars|:children)?\][ \t\r]*$|^(all|kube_control_plane|k8s_cluster) *:");
    let (tool, whose, advice) =
        if has(r#""terraform_version" *:|(?m)^(resource|output|provider|module) +"[^"\n]+".*\{"#) {
            (None, "a file of Terraform's", "Run `terraform output -json | kbs new --from-terraform -`".into())
        } else if has(r#"\A[ \t\r\n]*\{[ \t\r\n]*"[^"]+" *: *\{[ \t\r\n]*"(sensitive|value|type)" *:"#) {
            (Some(Tool::Terraform), "Terraform's output", format!("Run `kbs new --from-terraform {path}`"))
        } else if let Some((whose, advice)) = by_kind().or_else(by_looks).filter(|_| !is_ansibles) {
            (None, *whose, (*advice).into())
        } else if is_ansibles || has("ansible_host *[:=]") {
            (Some(Tool::Ansible), "an Ansible inventory", format!("Run `kbs new --from-ansible {path}`"))
        } else {
            return None;
        };
    Some((tool, format!("{name} is {whose}, and not an inventory of kbs. {advice}")))
}
