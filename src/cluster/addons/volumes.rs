//! The objects of `storage.local`. A new PersistentVolume goes to whichever claim fits, with all that its folder holds.

use super::{Addon, Id, Request, notes};
use crate::graph::{Consent, Step};
use crate::host::storage::{self, Content, Owners};
use crate::kube::documents;
use crate::model::notes::VOLUME_OWNERS;
use crate::model::{Machine, World};

fn hosts<'a>(request: &Request<'a>) -> impl Iterator<Item = &'a Machine<'a>> {
    request.hosts.iter().copied().filter(|machine| machine.foreign_refusal().is_none())
}

fn owners(world: &World) -> Owners {
    Owners::parse(world.cluster.and_then(|cluster| cluster.noted(VOLUME_OWNERS)))
}

/// Only to be compared. It is never applied as a whole, since it differs with the hosts that a command covers.
pub fn addon(world: &World, request: &Request) -> Option<Addon> {
    let nodes: Vec<_> = hosts(request).map(|machine| (machine.name.as_str(), machine.settings)).collect();
    let objects = storage::objects(&nodes, world.inventory.default_storage_class.as_deref(), &owners(world));
    (!objects.is_empty()).then(|| Addon::of_manifest(Id::LocalVolumes, documents::stream(&objects)))
}

/// One for each volume that may hold data, and is not known to have its PersistentVolume.
fn consent(world: &World, request: &Request) -> Vec<Consent> {
    let (mut all, owners) = (Vec::new(), owners(world));
    for machine in hosts(request) {
        for volume in &machine.settings.storage.local {
            let outcome = match storage::content(volume, machine.settings, machine.facts) {
                _ if request.review.volumes.contains(&storage::volume_name(owners.of(&machine.name), &volume.path)) => {
                    continue;
                }
                Content::Missing | Content::Empty => continue,
                Content::Files => " as a free volume. It holds data, which any claim may then get",
                Content::Unread => " as a free volume. It may hold data, which any claim may then get",
            };
            all.push(Consent::new("offer", format!("{} on {}", volume.path, machine.host.host), outcome));
        }
    }
    all
}

pub fn step(world: &World, request: &Request) -> Option<Step> {
    let addon = addon(world, request)?;
    let step = if request.review.has_compared(&addon) {
        request.review.step(&addon, notes(world.cluster))?
    } else {
        // Without a comparison, only a node that joins is known to need them.
        hosts(request).find(|machine| !machine.is_member() && !machine.settings.storage.local.is_empty())?;
        Step::new(None, "manifest", "apply the local volumes", addon.applying(documents::stream(addon.objects())))
    };
    Some(step.asking(consent(world, request)))
}
