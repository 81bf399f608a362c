//! Ends the lease of a leader that has been restarted, which the other candidates would wait out.

use crate::facts::HostFacts;
use crate::kube::batch::Call;
use crate::kube::{Component, Lease};
use serde_json::json;

/// A leader renews every 2 s. Two renewals that are missing rule out a clock that was just set.
const SILENCE: f64 = 4.0;

/// Whether the process that last renewed `lease` has given way to another on its host.
pub fn is_orphaned(lease: &Lease, masters: &[&HostFacts]) -> bool {
    let elected = [Component::ControllerManager, Component::Scheduler];
    let Some(component) = elected.iter().find(|component| component.name() == lease.name) else { return false };
    let has_replaced_it = |host: &&HostFacts| {
        host.vitals.processes.get(component).is_some_and(|process| process.started > lease.renewed)
            && host.vitals.time - lease.renewed > SILENCE
    };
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

    fn master(hostname: &str, started: Option<f64>, now: f64) -> HostFacts {
        let mut host = HostFacts { hostname: hostname.into(), ..HostFacts::default() };
        host.vitals.time = now;
        host.vitals
            .processes
            .extend(started.map(|started| (Component::Scheduler, Process { started, arguments: vec![] })));
        host
    }

    #[test]
    fn only_a_leader_that_was_seen_to_be_replaced_loses_its_lease() {
        let lease = Lease { name: "kube-scheduler".into(), holder: "m1".into(), renewed: 100.0, ..Lease::default() };
        let (replaced, stalled) = (master("M1", Some(102.0), 105.0), master("m1", Some(50.0), 109.0));
        assert!(is_orphaned(&lease, &[&replaced, &master("m2", Some(50.0), 105.0)]));
        assert!(!is_orphaned(&lease, &[&stalled]));
        assert!(!is_orphaned(&lease, &[&replaced, &stalled]), "two masters have the holder's hostname");
        assert!(!is_orphaned(&lease, &[&master("m1", Some(101.0), 101.5)]), "its clock may have been set");
        assert!(!is_orphaned(&lease, &[&master("m1", None, 109.0)]), "it may run under another name");
        assert!(!is_orphaned(&lease, &[&master("m2", Some(102.0), 109.0)]), "the holder was not looked at");
        assert!(!is_orphaned(&Lease { name: "other".into(), ..lease }, &[&replaced]));
    }
}
