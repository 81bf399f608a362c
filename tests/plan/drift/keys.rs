//! A changed key that `up` cannot apply is refused, and never passes for "No changes."

use crate::simulation::{CA, Site, Survey};
use crate::{refused, values, warns};
use kbs::base::secret::Secret;
use kbs::base::{Exit, Version};
use kbs::cluster::readdress;
use kbs::facts::{CA_CERTIFICATE, FileFacts};
use kbs::inventory::{Authority, ExternalEtcd};
use kbs::kube::Component;
use kbs::model::Scope;
use kbs::model::spec::EXTERNAL_ETCD_FILES;

const ONE: (&str, &str) =
    (include_str!("../../inputs/authorities/one.crt"), include_str!("../../inputs/authorities/one.key"));
const TWO: (&str, &str) =
    (include_str!("../../inputs/authorities/two.crt"), include_str!("../../inputs/authorities/two.key"));
const ONE_AGAIN: &str = include_str!("../../inputs/authorities/one-again.crt");

fn put(survey: &mut Survey, path: &str, text: &str) {
    let file = FileFacts { text: Some(text.into()), ..FileFacts::default() };
    survey.facts.hosts[0].as_mut().unwrap().files.insert(path.into(), file);
}

#[track_caller]
fn both_refuse(survey: &Survey, words: &str) {
    refused(survey.up(), Exit::Refused, words);
    refused(survey.upgrade(survey.setting()), Exit::Refused, words);
}

#[test]
fn the_authority_must_be_the_one_that_runs() {
    let asking = |cert: &str, key: &str| {
        let mut survey = Site::running(1, 0, "").survey();
        put(&mut survey, CA_CERTIFICATE, ONE.0);
        survey.inventory.certs = Some(Authority { cert: cert.into(), key: Secret::new(key) });
        survey
    };
    both_refuse(&asking(TWO.0, TWO.1), "or run `kbs certs rotate-ca`");
    let mut ends_sooner = asking(ONE.0, ONE.1);
    put(&mut ends_sooner, CA_CERTIFICATE, ONE_AGAIN);
    both_refuse(&ends_sooner, "or run `kbs certs renew --ca`");
    both_refuse(&asking(ONE.0, TWO.1), "`certs.key` is not the key");
    for cert in
        [ONE.0.into(), ONE_AGAIN.into(), format!("a comment\n{}", ONE.0.replace('\n', "\r\n")), [ONE.0, TWO.0].concat()]
    {
        assert_eq!(asking(&cert, ONE.1).up().unwrap().changes().count(), 0);
    }
}

#[test]
fn the_login_to_an_external_etcd_must_be_the_masters() {
    let said = |ca: &str, cert: &str, key: &str| {
        let mut survey = Site::running(1, 0, "").survey();
        put(&mut survey, EXTERNAL_ETCD_FILES[0], ONE.0);
        put(&mut survey, EXTERNAL_ETCD_FILES[1], TWO.0);
        let (ca, cert, key) = (Some(ca.into()), Some(cert.into()), Some(Secret::new(key)));
        survey.inventory.etcd = Some(ExternalEtcd { endpoints: vec!["https://192.0.2.5:2379".into()], ca, cert, key });
        // The simulation has no external etcd, which is refused in other words.
        let problems = survey.up().err().unwrap().0.into_iter();
        problems
            .filter_map(|one| Some(one.message.strip_prefix('`')?.split('`').next()?.to_owned()))
            .collect::<Vec<_>>()
    };
    assert_eq!(said(ONE.0, TWO.0, TWO.1), [""; 0]);
    assert_eq!(said(TWO.0, TWO.0, TWO.1), ["etcd.ca"]);
    assert_eq!(said(ONE.0, ONE.0, ONE.1), ["etcd.cert"]);
    assert_eq!(said(ONE.0, TWO.0, ONE.1), ["etcd.key"]);
}

#[test]
fn what_only_a_new_cluster_or_node_takes_is_refused() {
    let (vip, external) = ("api: {vip: 10.0.0.100}", "api: {external: 10.0.0.100}");
    for (before, after, words) in [
        ("", "cloud: external", "`cloud` reaches only nodes that join"),
        ("", "kubeadm: {init: {skipPhases: [addon/coredns]}}", "`kubeadm.init` cannot change"),
        ("", "kubeadm: {cluster: {certificatesDir: /srv/pki}}", "certificatesDir cannot change"),
        ("network: {cni: none}", "network: {mtu: 1400}", "`network.mtu` does not reach"),
        ("network: {cni: cilium}", "network: {mtu: 1400}", "only with `cni: cilium`"),
        ("", "kubeadm: {cluster: {dns: {disabled: true}}}", "`kubeadm.cluster.dns.disabled` neither"),
        ("network: {kube_proxy: false}", "kubeadm: {proxy: {mode: ipvs}}", "runs no kube-proxy"),
        (vip, external, "on the virtual IP 10.0.0.100, and the inventory says 10.0.0.100:6443. Run `kbs migrate`"),
        (external, vip, "says 10.0.0.100:6443 on the virtual IP 10.0.0.100. Run `kbs migrate`"),
        (vip, "api: {vip: 10.0.0.101}", "Run `kbs migrate`"),
    ] {
        let mut site = Site::running(1, 1, before);
        site.configure(after);
        both_refuse(&site.survey(), words);
        site.configure("");
        assert!(site.survey().up().is_ok(), "{after}: a key left out means what runs");
    }
    for settings in
        ["cloud: external", "kubeadm: {init: {skipPhases: [addon/coredns]}}", "network: {cni: none, mtu: 1400}"]
    {
        assert!(Site::running(1, 1, settings).survey().up().is_ok(), "{settings}");
    }
}

#[test]
fn a_node_keeps_its_runtimes_socket() {
    let asking = |socket: &str| {
        let mut site = Site::running(1, 0, "");
        site.configure(&format!("runtime: {{socket: '{socket}'}}"));
        let mut survey = site.survey();
        let kubelet = survey.facts.hosts[0].as_mut().unwrap().vitals.processes.get_mut(&Component::Kubelet).unwrap();
        kubelet.arguments.push("--container-runtime-endpoint=unix:///var/run/containerd/containerd.sock".into());
        survey
    };
    both_refuse(&asking("unix:///run/crio/crio.sock"), "`runtime.socket` cannot change");
    assert!(asking("unix:///run/containerd/containerd.sock").up().is_ok());
}

#[test]
fn a_new_runtime_is_for_upgrade_unless_the_host_brought_its_own() {
    let mut site = Site::running(1, 0, "");
    site.configure(&format!("runtime: {{containerd: {}}}", Version { patch: 99, ..kbs::artifacts::CONTAINERD }));
    assert!(warns(&site.survey().up().unwrap(), "Only `kbs upgrade` replaces it"));
    site.hosts[0].noted.insert("file binary /usr/local/bin/containerd".into());
    let survey = site.survey();
    refused(survey.up(), Exit::Refused, "Only `kbs upgrade` replaces it");
    assert!(survey.upgrade(survey.setting()).unwrap().steps.iter().any(|step| step.name == "runtime"));
}

#[test]
fn readdress_refuses_an_endpoint_that_it_cannot_move_to() {
    let planned = |before: &str, after: &str| {
        let mut site = Site::running(1, 1, before);
        site.configure(after);
        readdress::plan(&site.survey().world(), &Scope::default(), 1)
    };
    let vip = "api: {vip: 10.0.0.100}";
    refused(planned("", vip), Exit::Refused, "`api.vip` cannot move this cluster to 10.0.0.100:6443");
    refused(planned("", "api: {external: lb.example.com}"), Exit::Refused, "their own balancers");
    refused(planned("api: {external: 10.0.0.1}", vip), Exit::Refused, "follows a master's address");
    refused(planned("api: {external: 10.0.0.100}", vip), Exit::Refused, "another holder. Run `kbs migrate`");
    assert!(planned(vip, vip).is_ok() && planned(vip, "api: {vip: 10.0.0.101}").is_ok());
}

#[test]
fn the_only_master_is_not_told_to_drain() {
    let said = |masters| {
        let mut site = Site::running(masters, 1, "");
        site.configure("runtime: {socket: 'unix:///run/crio/crio.sock'}");
        let mut survey = site.survey();
        survey.inventory.hosts[0].nodename = Some("other".into());
        let kubelet = survey.facts.hosts[0].as_mut().unwrap().vitals.processes.get_mut(&Component::Kubelet).unwrap();
        kubelet.arguments.push("--container-runtime-endpoint=unix:///run/containerd/containerd.sock".into());
        let problems = survey.up().err().unwrap().0;
        let count = |words| problems.iter().filter(|problem| problem.message.contains(words)).count();
        (count("`kbs drain node1 --no-save`"), count("needs a second master first"), count("`kbs migrate`"))
    };
    assert_eq!((said(1), said(3)), ((0, 1, 1), (1, 0, 1)));
}

#[test]
fn a_change_for_a_runtime_that_kbs_does_not_configure_is_refused_until_it_is_made_by_hand() {
    let settings = |more: &str| format!("runtime: {{socket: /run/containerd/containerd.sock{more}");
    let mut site = Site::running(1, 0, &settings("}\nregistry: {auth: {r: {username: a, password: walnut}}}"));
    assert_eq!(site.survey().up().unwrap().changes().count(), 0);
    for (more, key) in [
        (", config: 'oom_score = -9'}", "runtime.config"),
        ("}\nregistry: {mirrors: {docker.io: 'https://r.example.com'}}", "registry.mirrors"),
        ("}\nregistry: {auth: {r: {username: a, password: pecan}}}", "registry.auth"),
        ("}\nproxy: {http: 'http://a:3128'}", "proxy"),
    ] {
        site.configure(&settings(more));
        both_refuse(&site.survey(), &format!("the change of `{key}` does not reach it"));
        site.configure(&(settings(more) + "\nignore_checks: RuntimeSettings"));
        site.settle();
        site.configure(&settings(more));
        assert_eq!(site.survey().up().unwrap().changes().count(), 0, "{key}");
    }
}

#[test]
fn new_names_for_etcd_reach_its_certificates() {
    let mut site = Site::running(1, 0, "");
    site.configure("kubeadm: {cluster: {etcd: {local: {serverCertSANs: [etcd.example.com]}}}}");
    let mut survey = site.survey();
    for file in ["server", "peer"] {
        put(&mut survey, &format!("/etc/kubernetes/pki/etcd/{file}.crt"), CA);
    }
    let plan = survey.up().unwrap();
    assert_eq!(values(&plan, 0, "certificates"), "etcd/server");
    assert!(values(&plan, 0, "config").contains("etcd.example.com"));
}

#[test]
fn coredns_gets_the_image_that_is_declared() {
    let planned = |dns: &str| {
        let mut site = Site::running(1, 0, "");
        let container = serde_json::json!([{"name": "coredns", "image": "r:5000/coredns:v1.12.0"}]);
        site.clusters[0].stored.dns_template.containers = serde_json::from_value(container).unwrap();
        site.configure(&format!("kubeadm: {{cluster: {{dns: {{{dns}}}}}}}"));
        let step = site.survey().up().unwrap().steps.into_iter().find(|step| step.name == "dns-image");
        step.map(|step| step.summary.rsplit(' ').next().unwrap().to_owned())
    };
    assert_eq!(planned("imageTag: v1.13.0").unwrap(), "r:5000/coredns:v1.13.0");
    assert_eq!(planned("imageRepository: registry.k8s.io").unwrap(), "registry.k8s.io/coredns/coredns:v1.12.0");
    assert_eq!(planned("imageRepository: 'r:5000', imageTag: v1.12.0"), None);
}
