//! Knows other tools' files, which people pass for an inventory.

use crate::base::secret::pattern;

const BY_HAND: &str = "Run `kbs new > inventory.yaml`, and copy its hosts there";
const FROM_HOST: &str = "If it has built a cluster, run `kbs new --from MASTER`. Otherwise start with `kbs new`";

/// Whose file it is and what to run, for text that is no valid inventory.
pub fn whose_file(text: &str, name: &str) -> Option<String> {
    let has = |regex: &str| pattern(regex).is_match(text);
    // In Ansible's YAML a group may be called `masters` too, but its `hosts` are a map.
    if has("(?m)^(masters|workers) *:") && !has("(?m)^(masters|workers) *:[ \t\r]*\n +hosts *:[ \t\r]*\n +[^- #\r\n]") {
        return None;
    }
    let is_of = |group: &str| has(&format!(r#"(?m)^[ {{]*["']?apiVersion["']?: *["']?[a-z0-9.]*{group}"#));
    let path = crate::base::shell_word(if name == "<stdin>" { "-" } else { name });
    let (whose, advice) = if has(r#""terraform_version" *:|(?m)^(resource|output|provider|module) +"[^"\n]+".*\{"#) {
        ("a file of Terraform's", "Run `terraform output -json | kbs new --from-terraform -`".into())
    } else if has(r#"\A[ \t\r\n]*\{[ \t\r\n]*"[^"]+" *: *\{[ \t\r\n]*"(sensitive|value|type)" *:"#) {
        ("Terraform's output", format!("Run `kbs new --from-terraform {path}`"))
    } else if is_of(r"k0sproject\.io") {
        ("a file of k0sctl's", BY_HAND.into())
    } else if is_of(r"kubeone\.") {
        ("a KubeOne manifest", FROM_HOST.into())
    } else if is_of(r"kubesphere\.io") {
        ("a KubeKey configuration", FROM_HOST.into())
    } else if is_of(r"(kubeadm|kubelet\.config|kubeproxy\.config)\.k8s\.io") {
        ("a kubeadm configuration", format!("{FROM_HOST}, and put its settings under `kubeadm`"))
    } else if has(
        r"(?m)^\[[A-Za-z0-9_-]+(:vars|:children)?\][ \t\r]*$|^(all|kube_control_plane|k8s_cluster) *:|ansible_host *[:=]",
    ) {
        ("an Ansible inventory", format!("Run `kbs new --from-ansible {path}`"))
    } else {
        return None;
    };
    Some(format!("{name} is {whose}, and not an inventory of kbs. {advice}"))
}
