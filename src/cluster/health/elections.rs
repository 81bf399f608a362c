//! Ends the lease of a leader that has been restarted, which the other candidates would wait out.

use crate::facts::HostFacts;
use crate::kube::batch::Call;
use crate::kube::{Component, Lease};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// A leader renews every 2 s. This is by the operator's clock, since a host's may have been set.
const SILENCE: Duration = Duration::from_secs(3);

/// The leases that have seemed orphaned, by name and version, and since when.
#[derive(Default)]
pub struct Orphans(BTreeMap<(String, String), Instant>);

impl Orphans {
    /// Those of `leases` that nobody has renewed since an earlier look. `masters` must be all of the cluster's.
    pub fn look<'l>(&mut self, leases: &'l [Lease], masters: &[&HostFacts], now: Instant) -> Vec<&'l Lease> {
        let is_silent = |lease: &&Lease| {
            now - *self.0.entry((lease.name.clone(), lease.resource_version.clone())).or_insert(now) >= SILENCE
        };
        leases.iter().filter(|lease| is_orphaned(lease, masters)).filter(is_silent).collect()
    }
}

/// Whether the process that last renewed `lease` has given way to another on its host.
fn is_orphaned(lease: &Lease, masters: &[&HostFacts]) -> bool {
    let elected = [Component::ControllerManager, Component::Scheduler];
    let Some(component) = elected.iter().find(|component| component.name() == lease.name) else { return false };
    let has_replaced_it =
        |host: &&HostFacts| host.vitals.processes.get(component).is_some_and(|process| process.started > lease.renewed);
    let holders = masters.iter().filter(|host| host.hostname.eq_ignore_ascii_case(&lease.holder));
    holders.clone().next().is_some() && holders.clone().all(has_replaced_it)
}

/// As a leader does when it steps down. The server refuses it if the lease has changed since it was read.
pub fn release(lease: &Lease) -> Call {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{}", lease.name);
    Call::merge(
        &path,
        &json!({"metadata": {"resourceVersion": lease.resource_version}, "spec": {"holderIdentity": ""}}),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Process;

    fn master(hostname: &str, started: Option<f64>) -> HostFacts {
        let mut host = HostFacts { hostname: hostname.into(), ..HostFacts::default() };
        host.vitals
            .processes
            .extend(started.map(|started| (Component::Scheduler, Process { started, arguments: vec![] })));
        host
    }

    #[test]
    fn only_a_leader_that_was_seen_to_be_replaced_loses_its_lease() {
        let lease = Lease { name: "kube-scheduler".into(), holder: "m1".into(), renewed: 100.0, ..Lease::default() };
        let (replaced, stalled) = (master("M1", Some(102.0)), master("m1", Some(50.0)));
        assert!(is_orphaned(&lease, &[&replaced, &master("m2", Some(50.0))]));
        assert!(!is_orphaned(&lease, &[&stalled]));
        assert!(!is_orphaned(&lease, &[&replaced, &stalled]), "two masters have the holder's hostname");
        assert!(!is_orphaned(&lease, &[&master("m1", None)]), "it may run under another name");
        assert!(!is_orphaned(&lease, &[&master("m2", Some(102.0))]), "the holder was not looked at");
        assert!(!is_orphaned(&Lease { name: "other".into(), ..lease }, &[&replaced]));
    }

    #[test]
    fn a_leader_whose_clock_was_set_keeps_its_lease_by_renewing_it() {
        let (host, began, mut orphans) = (master("m1", Some(160.0)), Instant::now(), Orphans::default());
        let mut released = |version: &str, seconds| {
            let (name, holder) = ("kube-scheduler".into(), "m1".into());
            let lease = Lease { name, holder, renewed: 120.0, resource_version: version.into(), ..Lease::default() };
            orphans.look(&[lease], &[&host], began + Duration::from_secs(seconds)).len()
        };
        assert_eq!([released("1", 0), released("1", 2), released("2", 4), released("2", 7)], [0, 0, 0, 1]);
    }
}
