//! An etcd that kubeadm takes for external, and the steps that bring it into static pods.
//! The site's seats go on standing for its members.

use crate::simulation::{Host, Site, Survey};
use kbs::base::Problem;
use kbs::facts::ETCD_MANIFEST;
use kbs::graph::Step;
use kbs::kube::Component;
use serde_json::json;

const PLACE: &str = "etcd-place";
/// On other machines.
pub const AWAY: &str = "away";
/// On the masters, under systemd.
pub const SERVICE: &str = "service";

pub fn put(site: &mut Site, place: &str) {
    let endpoint = if place == AWAY { "https://192.0.2.9:2379" } else { "https://10.0.0.1:2379" };
    site.clusters[0].stored.config["etcd"] = json!({"external": {"endpoints": [endpoint]}});
    site.clusters[0].stored.settings.remove("backup");
    for host in site.hosts.iter_mut().filter(|host| host.tie.is_some_and(|tie| tie.master)) {
        host.system.extra.insert(PLACE.into(), place.into());
    }
}

fn place(host: &Host) -> Option<&str> {
    host.system.extra.get(PLACE).map(String::as_str)
}

/// What look.sh adds on such a host.
pub fn look(host: &Host) -> &'static str {
    if place(host) == Some(SERVICE) { "etcd-unit etcd.service\netcd-ca-key /etc/ssl/etcd/ca-key.pem\n" } else { "" }
}

pub fn hide(site: &Site, survey: &mut Survey) {
    for (facts, host) in survey.facts.hosts.iter_mut().zip(&survey.hosts) {
        let (Ok(facts), Some(place)) = (facts, place(&site.hosts[*host])) else { continue };
        facts.files.remove(ETCD_MANIFEST);
        facts.vitals.processes.remove(&Component::Etcd);
        if place == AWAY {
            (facts.etcd_healthy, facts.etcd_data, facts.etcd_members) = Default::default();
        }
    }
    let has = |host: &Host, mark: &str| host.noted.contains(&format!("migrate etcd-{mark}"));
    let mut masters = site.hosts.iter().filter(|host| host.tie.is_some_and(|tie| tie.master));
    if masters.all(|master| has(master, "fenced") && !has(master, "joined")) && survey.facts.cluster.take().is_some() {
        survey.facts.silence = Some(Problem::failed("probe", "no API server has an etcd"));
    }
    if let Some(cluster) = survey.facts.cluster.as_mut().filter(|cluster| !cluster.is_stacked()) {
        let mut members = std::mem::take(&mut cluster.etcd);
        members.iter_mut().for_each(|member| member.client_urls = vec![member.peer_urls[0].replace(":2380", ":2379")]);
        cluster.outer_etcd = if site.hosts.iter().any(|host| place(host) == Some(AWAY)) { Vec::new() } else { members };
    }
}

/// For a step that has taken effect.
pub fn leave(site: &mut Site, index: usize, step: &Step) {
    let masters = site.hosts.iter().filter(|host| host.tie.is_some_and(|tie| tie.master)).count();
    let host = &mut site.hosts[index];
    host.noted.extend(match step.name {
        "etcd-stage" => Some(format!("migrate etcd-staged {index} {masters}")),
        "etcd-fence" => Some("migrate etcd-fenced".into()),
        "etcd-seed" | "etcd-join" => Some("migrate etcd-joined".into()),
        _ => None,
    });
    if ["etcd", "etcd-seed", "etcd-join"].contains(&step.name) {
        host.system.extra.remove(PLACE);
    }
}
