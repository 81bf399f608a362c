//! What the steps of a migration leave in a simulated cluster.

use crate::simulation::Site;
use itertools::Itertools;
use kbs::cluster::notes::Patch;
use kbs::graph::Step;
use kbs::migration::carried::{Carried, Forget, Keep, Register, Unregister};
use kbs::migration::course::Progress;
use kbs::model::notes::{ADOPTING, MIGRATING};
use serde_json::json;

/// For a step that has taken effect.
pub fn leave(site: &mut Site, host: usize, step: &Step) {
    let is_master = site.hosts[host].tie.is_some_and(|tie| tie.master);
    if let Some(Register(passage, _)) = step.does().filter(|_| !site.clusters[0].nodes.contains_key(&host)) {
        site.register(0, host, is_master);
        site.clusters[0].nodes.get_mut(&host).unwrap().name = passage.to.clone();
    }
    if let Some(name) = crate::script(step).and_then(|script| script.value("new_name")).filter(|name| !name.is_empty())
    {
        site.hosts[host].system.hostname = name.into();
    }
    if let Some(script) = crate::script(step).filter(|script| script.value("key") == Some("migrate-network")) {
        site.hosts[host].noted.insert(format!("migrate-network {}", script.value("value").unwrap()));
    }
    let Some(cluster) = site.clusters.first_mut() else { return };
    let stored = &mut cluster.stored;
    if let Some(Progress { course, stage }) = step.does() {
        let mut course = course.clone();
        course.done.extend(stage.map(|stage| (stage.into(), 0)));
        stored.settings.insert(MIGRATING.into(), json!(course).to_string());
    } else if let Some(Keep(passage, rejoins)) = step.does() {
        let carried = Carried {
            names: [&passage.from, &passage.to].into_iter().dedup().cloned().collect(),
            rejoins: *rejoins,
            was_master: is_master,
            ..Carried::default()
        };
        stored.settings.entry(passage.key.clone()).or_insert(json!(carried).to_string());
    } else if let Some(Forget(key)) = step.does() {
        stored.settings.remove(key);
    } else if step.does::<Unregister>().is_some() {
        cluster.nodes.remove(&host);
    } else if let Some(Patch { patches, .. }) =
        step.does().filter(|_| stored.noted(MIGRATING).or(stored.noted(ADOPTING)).is_some())
    {
        let parsed =
            |key| patches.iter().find_map(|(_, patch)| serde_yaml::from_str(patch["data"][key].as_str()?).ok());
        stored.config = parsed("ClusterConfiguration").unwrap_or(stored.config.clone());
        stored.kubelet_config = parsed("kubelet").unwrap_or(stored.kubelet_config.clone());
    }
}
