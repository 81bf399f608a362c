//! `kbs upgrade`.

use super::journal::{Entry, Holds};
use super::{Look, Procedure, Stage, rotate, up};
use crate::base::{Failure, InStep, Problem, Version};
use crate::cluster::addons;
use crate::cluster::control_plane::Renderings;
use crate::cluster::roll::Pace;
use crate::cluster::upgrade::{self, Request, fitness, hops};
use crate::facts::Key;
use crate::graph::{Consent, Plan, Step};
use crate::host::fields;
use crate::model::{Finding, Machine, World};
use std::cell::OnceCell;

#[derive(Default)]
pub struct Upgrade {
    pub pace: Pace,
    pub through_minors: bool,
    pub via: Vec<Version>,
    /// Each release on the way, and then the inventory's. The check finds them.
    pub path: OnceCell<Vec<Version>>,
}

impl Procedure for Upgrade {
    fn name(&self) -> &'static str {
        "upgrade"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        let check = Stage::new("check", "check hosts and APIs for all of the way", async |look| self.check(look).await);
        let hops = self.path.get().into_iter().flatten().map(|&version| {
            let summary = format!("bring the control plane, then each kubelet, to {version}");
            Stage::new("upgrade", summary, async move |look| self.hop(look, version).await)
        });
        // These apply the settings that kubeadm does not, and wait for DNS.
        let rest = [up::vet_fields(), up::encrypt(of_up), up::converge(of_up), up::open_ports(of_up)];
        [up::revive(false), check.transparent()].into_iter().chain(hops).chain(rest).collect()
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        let entry = |machine: &Machine| {
            let begun: Version = machine.facts.record.get(Key::Upgrading)?.parse().ok()?;
            let goes_further = world.inventory.version.is_some_and(|asked| !asked.allows(begun));
            let fix = format!("run `kbs upgrade{}`", if goes_further { " --through-minors" } else { "" });
            let finding = Finding::warning("Unfinished", "its upgrade is unfinished", fix).on(&machine.host.host);
            let admits =
                &["up", "readdress", "replace", "restore", "secrets rotate", "certs renew", "certs renew --ca"];
            Some(Entry::new("upgrade", finding).holding(Holds::Host(machine.index), admits))
        };
        world.machines.iter().filter_map(entry).collect()
    }
}

fn of_up(look: &Look) -> Result<crate::cluster::up::Request, Problem> {
    Ok(crate::cluster::up::Request { only: look.scope()?.0, ..Default::default() })
}

/// What the last stages will ask. Their refusals may end with the upgrade, but their questions must not come after it.
async fn later_consent(look: &Look<'_>) -> Result<Vec<Consent>, Problem> {
    let request = of_up(look)?;
    let keys = rotate::plan(look, false, &|index| request.covers(index)).await.unwrap_or_default();
    let reviewed = look.reader.reviewed(&look.world, &request).await;
    Ok(keys
        .consent()
        .cloned()
        .chain(reviewed.iter().flat_map(|all| addons::consent(&look.world, &all.of_addons(&look.world))))
        .collect())
}

impl Upgrade {
    async fn find_path(&self, look: &Look<'_>) -> Result<Vec<Version>, Problem> {
        let (facts, store) = (look.facts, look.reader.store());
        let target = look.asked_version(hops::begun(facts).or(facts.running_version())).await?;
        let mut path = Vec::new();
        for stop in hops::stops(facts, target).into_iter().filter(|_| self.through_minors) {
            if store.has_bundle() {
                return Err(Problem::usage("bundle", "a bundle holds one release, so upgrade one minor at a time"));
            }
            path.push(match self.via.iter().find(|version| stop.allows(**version)) {
                Some(version) => *version,
                None => store.resolve(stop).await.in_step("version")?,
            });
        }
        path.push(target);
        Ok(path)
    }

    async fn check(&self, look: &Look<'_>) -> Result<Plan, Failure> {
        fields::misplaced(&look.world)?;
        look.world.running().map_err(Failure)?;
        let request = Request { scope: look.scope()?, pace: self.pace };
        let path = self.find_path(look).await?;
        let worlds: Vec<_> = self.path.get_or_init(|| path).iter().map(|version| look.world_at(*version)).collect();
        // A way that is closed says more than a disk that is too small for it.
        upgrade::plan(&worlds[0], &request, &Renderings::new())?;

        // What the checks find no longer keeps an upgrade that has begun from its end.
        let strict = hops::begun(look.facts).is_none();
        let involved = worlds.last().map(|last| hops::involved(last, &request)).unwrap_or_default();
        let questions = involved.iter().map(|machine| (machine.index, fitness::question())).collect();
        let (answers, unchecked) = match look.reader.read(Some("look at its disks, and for old APIs"), questions).await
        {
            // The upgrade may be what brings an API server back.
            Err(Failure(problems)) if !strict => (Default::default(), problems),
            answers => (answers?, Vec::new()),
        };
        let mut plan = hops::check(&worlds, &request, &answers, strict)?;
        for why in unchecked {
            plan.warn("Probe", why.host.as_deref(), format!("its disks and APIs were not checked: {why}"));
        }
        plan.add(Step::barrier().asking(later_consent(look).await?));
        Ok(plan)
    }

    async fn hop(&self, look: &Look<'_>, version: Version) -> Result<Plan, Failure> {
        let (world, request) = (look.world_at(version), Request { scope: look.scope()?, pace: self.pace });
        upgrade::plan(&world, &request, &look.reader.renderings(&world).await)
    }
}
