//! The kinds of work that the simulation knows, in a form that can be matched.

use kbs::backup::etcd_data::{InspectEtcd, RestoreEtcd, VetSurvivor};
use kbs::cluster::certs::kubelet::Credentials;
use kbs::cluster::certs::next::Prepare;
use kbs::cluster::membership::destroy::{DeleteNode, RemoveMember, Reset};
use kbs::cluster::membership::invitation::{Invite, Join};
use kbs::cluster::membership::join::Init;
use kbs::graph::Step;
use kbs::host::upload::Install;
use kbs::kube::etcd::Member;
use kbs::remote::Script;

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Barrier,
    Script(&'a Script),
    Install(&'a Script),
    Init(&'a Script),
    Reset(&'a Script),
    Invite,
    Join(&'a Join),
    RemoveMember(&'a Member),
    DeleteNode(&'a String),
    InspectEtcd(&'a Script),
    VetSurvivor,
    RestoreEtcd { from_backup: bool, script: &'a Script },
    Other,
}

pub fn action(step: &Step) -> Action<'_> {
    let kinds = [
        step.work.is_none().then_some(Action::Barrier),
        step.does().map(Action::Script),
        step.does::<Prepare>().map(|prepare| Action::Script(&prepare.script)),
        step.does::<Credentials>().map(|credentials| Action::Script(&credentials.install)),
        step.does::<Install>().map(|install| Action::Install(&install.script)),
        step.does::<Init>().map(|init| Action::Init(&init.0)),
        step.does::<Reset>().map(|reset| Action::Reset(&reset.0)),
        step.does::<Invite>().map(|_| Action::Invite),
        step.does().map(Action::Join),
        step.does::<RemoveMember>().map(|removal| Action::RemoveMember(&removal.0)),
        step.does::<DeleteNode>().map(|deletion| Action::DeleteNode(&deletion.0)),
        step.does::<InspectEtcd>().map(|inspection| Action::InspectEtcd(&inspection.0.script)),
        step.does::<VetSurvivor>().map(|_| Action::VetSurvivor),
        step.does::<RestoreEtcd>()
            .map(|work| Action::RestoreEtcd { from_backup: work.1.is_some(), script: &work.0.script }),
    ];
    kinds.into_iter().flatten().next().unwrap_or(Action::Other)
}
