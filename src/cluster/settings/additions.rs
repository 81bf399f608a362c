//! Fields of `kubeadm.cluster` that no static pod's manifest holds, and that kubeadm reads only at a start or an upgrade.

use crate::base::{items, joined};
use crate::facts::{Certificate, ClusterFacts};
use crate::graph::{Context, Disturbs, Step, Work};
use crate::host::kubeadm;
use crate::model::{Machine, World};
use crate::remote::script;
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Each certificate's file, and the field that lists its names.
const ETCD_CERTIFICATES: [(&str, &str); 2] = [("etcd/server", "serverCertSANs"), ("etcd/peer", "peerCertSANs")];

/// Reissues those that lack a declared name. They keep their other names, and etcd reads them without a restart.
pub fn etcd_certificates(world: &World, machine: &Machine) -> Option<Step> {
    let declared = world.inventory.kubeadm.cluster.get("etcd").filter(|_| machine.is_master())?;
    let (mut config, mut due) = (world.spec.config.clone(), Vec::new());
    for (file, field) in ETCD_CERTIFICATES {
        let Some(old) = machine.facts.text(&format!("/etc/kubernetes/pki/{file}.crt")).and_then(Certificate::parse)
        else {
            continue;
        };
        let wanted = || items(&declared["local"][field]).filter_map(Value::as_str);
        if wanted().any(|name| !old.covers(name)) {
            let names: BTreeSet<_> = old.names.iter().map(String::as_str).chain(wanted()).collect();
            config["etcd"]["local"][field] = json!(names);
            due.push(file);
        }
    }
    if due.is_empty() {
        return None;
    }
    config["certificatesDir"] = "@WORK@/pki".into();
    let version = machine.facts.api_version().unwrap_or(world.spec.version);
    let script = script!("cluster/readdress/certificates")
        .var("config", kubeadm::master_documents(world, machine, &config, version))
        .list("certificates", &due);
    let summary = format!("reissue the certificates {}", joined(&due, ", "));
    Some(Step::script(machine.index, "certs", summary, kubeadm::running(world, machine, script)))
}

/// Gives CoreDNS the repository and the tag that `dns` names.
pub fn dns_image(world: &World, cluster: &ClusterFacts) -> Option<Step> {
    let dns = world.inventory.kubeadm.cluster.get("dns")?;
    let declared = |field: &str| dns[field].as_str().filter(|text| !text.is_empty());
    let running = cluster.dns_template.containers.iter().find(|one| one.name == "coredns")?.image.as_deref()?;
    let undigested = running.split('@').next()?;
    let (name, tag) = undigested.rsplit_once(':')?;
    let name = match declared("imageRepository") {
        // Only upstream keeps CoreDNS in a folder of its own.
        Some("registry.k8s.io") => "registry.k8s.io/coredns/coredns".into(),
        Some(repository) => format!("{repository}/coredns"),
        None => name.to_owned(),
    };
    let image = format!("{name}:{}", declared("imageTag").unwrap_or(tag));
    let summary = format!("restart CoreDNS with the image {image}");
    (image != running && image != undigested)
        .then(|| Step::new(None, "dns-image", summary, DnsImage(image)).disturbing(Disturbs::Service))
}

struct DnsImage(String);

impl Work for DnsImage {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        cx.kubectl(&["-n", "kube-system", "set", "image", "deployment/coredns", &format!("coredns={}", self.0)]).await
    }
}
