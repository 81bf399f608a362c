//! A change of the CAs: what refuses it, what an extension keeps, and which pods go when.

use crate::refused;
use crate::simulation::{Link, Site, file};
use k8s_openapi::api::core::v1::Pod;
use kbs::base::Exit;
use kbs::base::secret::Secret;
use kbs::cluster::certs::extension::extended;
use kbs::cluster::certs::pods::{Baselines, Replace};
use kbs::cluster::certs::progress::Kind;
use kbs::cluster::certs::{authorities, kubelet, next};
use kbs::facts::{CA_CERTIFICATE, Certificate};
use kbs::inventory::Authority;
use serde_json::json;
use std::time::{Duration, UNIX_EPOCH};
use x509_parser::pem::parse_x509_pem;

const ONE: (&str, &str) =
    (include_str!("../../inputs/authorities/one.crt"), include_str!("../../inputs/authorities/one.key"));
const TWO: (&str, &str) =
    (include_str!("../../inputs/authorities/two.crt"), include_str!("../../inputs/authorities/two.key"));

fn site_with(ca: &str) -> Site {
    let mut site = Site::running(3, 1, "");
    site.hosts.iter_mut().for_each(|host| _ = host.system.files.insert(CA_CERTIFICATE.into(), file(ca)));
    site
}

#[test]
fn an_extended_ca_keeps_its_key_its_name_and_the_rest_of_its_file() {
    let old = Certificate::parse(ONE.0).unwrap();
    let end = old.expires + 86_400;
    let text = extended(&[ONE.0, TWO.0].concat(), ONE.1, UNIX_EPOCH + Duration::from_secs(end.unsigned_abs())).unwrap();
    let new = Certificate::parse(&text).unwrap();
    assert_eq!(new, Certificate { expires: end, fingerprint: new.fingerprint.clone(), ..old.clone() });
    assert!(Certificate::fingerprints(&text).is_superset(&Certificate::fingerprints(TWO.0)));
    parse_x509_pem(text.as_bytes()).unwrap().1.parse_x509().unwrap().verify_signature(None).unwrap();
    assert_eq!(Certificate::parse(&extended(ONE.0, ONE.1, UNIX_EPOCH).unwrap()).unwrap().expires, old.expires);
}

#[test]
fn an_authority_that_cannot_be_used_is_refused_before_any_step() {
    let asking = |kind, (cert, key): (&str, &str), time| {
        let mut survey = site_with(ONE.0).survey();
        survey.facts.hosts.iter_mut().flatten().for_each(|host| host.time = time);
        survey.inventory.certs = Some(Authority { cert: cert.into(), key: Secret::new(key) });
        next::plan(&survey.world(), kind)
    };
    refused(asking(Kind::Rotate, (TWO.0, ONE.1), 0), Exit::Usage, "not the key");
    refused(asking(Kind::Rotate, TWO, Certificate::parse(TWO.0).unwrap().expires), Exit::Usage, "has expired");
    refused(asking(Kind::Rotate, ONE, 0), Exit::Refused, "names the CA that the cluster has");
    refused(asking(Kind::Extend, TWO, 0), Exit::Refused, "`kbs certs rotate-ca`");
    assert_eq!(asking(Kind::Rotate, TWO, 0).unwrap().consent().count(), 2);
    assert_eq!(asking(Kind::Extend, ONE, 0).unwrap().consent().count(), 0);
}

#[test]
fn with_no_ca_key_or_no_spare_etcd_member_nothing_begins() {
    let mut site = site_with(ONE.0);
    site.hosts[0].system.lacking_keys.insert("ca".into());
    refused(next::plan(&site.survey().world(), Kind::Rotate), Exit::Refused, "no ca.key");
    let mut site = site_with(ONE.0);
    site.hosts[2].link = Link::Off;
    refused(next::plan(&site.survey().world(), Kind::Rotate), Exit::Refused, "would cost the quorum");
    assert!(authorities::held_back(&site.survey().world(), |_| true, "").unwrap_err().message.contains("10.0.0.3"));
}

#[test]
fn up_catches_up_a_worker_that_still_trusts_a_former_ca() {
    let mut site = site_with(ONE.0);
    site.hosts[3].system.files.insert(CA_CERTIFICATE.into(), file(&[ONE.0, TWO.0].concat()));
    let is_named = |site: &Site| kubelet::finding(&site.survey().world(), &site.survey().world().machines[3]).is_some();
    assert!(!is_named(&site), "a second CA may be the user's own");
    site.clusters[0].stored.settings.insert("former-cas".into(), Certificate::parse(TWO.0).unwrap().fingerprint);
    assert!(is_named(&site));
    let plan = site.survey().up().unwrap();
    assert_eq!(Vec::from_iter(plan.changes().map(|step| (step.host, step.name))), [(Some(3), "kubelet-certificate")]);
}

/// The name's first letter is its workload. `state` has the words old, ready, ending, bare and away.
fn pod(name: &str, state: &str) -> Pod {
    let is = |word| state.contains(word);
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "x", "uid": name[..1], "controller": true});
    let metadata = json!({
        "name": name, "namespace": "n", "ownerReferences": Vec::from_iter((!is("bare")).then_some(owner)),
        "creationTimestamp": if is("old") { "1970-01-01T00:00:01Z" } else { "2030-01-01T00:00:00Z" },
        "deletionTimestamp": is("ending").then_some("2030-01-01T00:00:00Z"),
    });
    let token = json!({"name": "t", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}});
    let spec = json!({"containers": [], "volumes": [token], "nodeName": if is("away") { "away" } else { "here" }});
    let status = json!({"conditions": [{"type": "Ready", "status": if is("ready") { "True" } else { "False" }}]});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

/// Whom each round evicts, and with `?` whom it waits for.
fn rounds(all: &[&[(&str, &str)]]) -> Vec<String> {
    let replace = Replace {
        takes_all: false,
        until: std::rc::Rc::new(9.into()),
        away: ["away".into()].into(),
        keeps_data: false,
        ignore_budgets: false,
    };
    let mut baselines = Baselines::new();
    let one = |pods: &&[(&str, &str)]| {
        let pods: Vec<_> = pods.iter().map(|(name, state)| pod(name, state)).collect();
        let round = replace.round(&pods, &mut baselines);
        let evicted = round.evicting.iter().map(|pod| pod.metadata.name.clone().unwrap());
        evicted.chain(round.awaited.iter().map(|pod| pod.replace("n/", "?"))).collect::<Vec<_>>().join(" ")
    };
    all.iter().map(one).collect()
}

#[test]
fn a_workload_loses_its_next_pod_only_once_the_last_one_is_replaced_and_ready() {
    let said = rounds(&[
        &[("a1", "old ready"), ("a2", "old ready"), ("b1", "old ready"), ("c1", "old ready bare"), ("d1", "old away")],
        &[("a1", "old ready ending"), ("a2", "old ready"), ("b2", "ready")],
        &[("a2", "old ready")],
        &[("a2", "old ready"), ("a3", "")],
        &[("a2", "old ready"), ("a3", "ready")],
        &[("a3", "ready"), ("a4", "ready")],
    ]);
    assert_eq!(said, ["a1 b1", "?a1", "?a2", "?a3", "a2", ""]);
}

#[test]
fn a_second_run_waits_for_the_first_ones_replacement_but_not_for_a_pod_that_never_worked() {
    assert_eq!(rounds(&[&[("a2", "old ready"), ("a3", "")]]), ["?a3"]);
    assert_eq!(rounds(&[&[("a1", "old ready"), ("a2", "old")], &[("a1", "old ready"), ("a3", "")]]), ["a2", "a1"]);
}
