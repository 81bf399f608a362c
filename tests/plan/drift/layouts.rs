//! Clusters that are not laid out as kubeadm does by default.

use crate::simulation::{Host, Site, Survey};
use crate::{refused, warns};
use kbs::base::{Exit, Version};
use kbs::facts::{API_MANIFEST, HostFacts, KUBELET_CONFIG, needed};
use kbs::inventory::Role;
use kbs::kube::Component;
use kbs::model::Setting;
use serde_json::{Value, json};

const SCHEDULER: &str = "/etc/kubernetes/scheduler-settings.yaml";
const OTHER_CA: &str = "/etc/kubernetes/ssl/ca.crt";

fn host(survey: &mut Survey, index: usize) -> &mut HostFacts {
    survey.facts.hosts[index].as_mut().unwrap()
}

/// The second host is new.
fn growing(role: Role, settings: &str) -> Site {
    let mut site = Site::running(1, 0, "");
    site.hosts.push(Host::new(1, role));
    site.configure(settings);
    site
}

fn upgraded(survey: &Survey) -> Result<kbs::graph::Plan, kbs::base::Failure> {
    survey
        .upgrade(Setting { version: Version { patch: survey.version.patch + 1, ..survey.version }, ..survey.setting() })
}

#[test]
fn the_files_that_settings_name_are_found_on_the_host_and_kubeadms_own_are_not_asked_for() {
    let flag = |name, value| json!({"name": name, "value": value});
    let config = json!({
        "certificatesDir": "/etc/kubernetes/pki",
        "apiServer": {
            "extraArgs": [
                flag("audit-policy-file", "/in/policy.yaml"), flag("audit-log-path", "/var/log/a.log"),
                flag("kubelet-certificate-authority", "/etc/kubernetes/pki/ca.crt"), flag("oidc-ca-file", "/etc/kubernetes/pki/id.crt"),
                flag("encryption-provider-config", "/etc/keys.yaml"), flag("runtime-config", "api/all=true"),
            ],
            "extraVolumes": [
                {"name": "audit", "hostPath": "/srv/audit", "mountPath": "/in", "pathType": "DirectoryOrCreate"},
                {"name": "keys", "hostPath": "/etc/keys.yaml", "mountPath": "/etc/keys.yaml", "pathType": "File"},
                {"name": "kms", "hostPath": "/run/kms.sock", "mountPath": "/kms", "pathType": "Socket"},
            ],
        },
        "scheduler": {"extraArgs": [flag("config", SCHEDULER)], "extraVolumes": [{"name": "s", "hostPath": SCHEDULER, "mountPath": SCHEDULER}]},
    });
    let kubelet = |ca| json!({"authentication": {"x509": {"clientCAFile": ca}}});
    let paths =
        |config: &Value, ca, as_master| needed::files(config, &kubelet(ca), as_master).into_keys().collect::<Vec<_>>();
    let usual = "/etc/kubernetes/pki/ca.crt";
    assert_eq!(
        paths(&config, usual, true),
        ["/etc/kubernetes/pki/id.crt", SCHEDULER, "/run/kms.sock", "/srv/audit/policy.yaml"]
    );
    assert_eq!((paths(&config, usual, false), paths(&config, OTHER_CA, false)), (vec![], vec![OTHER_CA.to_owned()]));
    assert_eq!(paths(&json!({"certificatesDir": "/srv/pki"}), usual, true), ["/srv/pki/sa.key"]);
}

#[test]
fn a_host_joins_only_with_the_files_that_the_cluster_names() {
    let planned = |settings: &str, leads_to: Option<&str>| {
        let mut site = growing(Role::Worker, settings);
        site.clusters[0].stored.kubelet_config["authentication"] = json!({"x509": {"clientCAFile": OTHER_CA}});
        site.hosts[1].system.lacking.extend(leads_to.map(|to| (OTHER_CA.into(), to.into())));
        site.survey().up()
    };
    refused(
        planned("", Some(OTHER_CA)),
        Exit::Refused,
        &format!("{OTHER_CA} in the kubelet's authentication.x509.clientCAFile"),
    );
    assert!(planned("", None).is_ok() && planned("", Some("/etc/kubernetes/pki/ca.crt")).is_ok());
    assert!(planned(&format!("files: [{{path: {OTHER_CA}, content: a}}]"), Some(OTHER_CA)).is_ok());
    assert!(warns(&planned("ignore_checks: [Layout]", Some(OTHER_CA)).unwrap(), OTHER_CA));
}

#[test]
fn a_hook_vouches_for_a_file_only_where_kbs_has_set_up_a_master() {
    let mut site = growing(Role::Master, "hooks: {before_join: [date]}");
    site.clusters[0].stored.config["scheduler"] = json!({"extraArgs": [{"name": "config", "value": SCHEDULER}]});
    site.hosts[1].system.lacking.insert(SCHEDULER.into(), SCHEDULER.into());
    assert!(site.survey().up().is_ok());
    site.tie(0).recorded = false;
    refused(site.survey().up(), Exit::Refused, &format!("{SCHEDULER} in --config of scheduler"));
}

#[test]
fn a_host_joins_only_if_kube_proxy_would_reach_the_api_from_it() {
    let planned = |role, server: &str, listening: Option<u16>| {
        let mut site = growing(role, "");
        site.clusters[0].stored.proxy_server = server.parse().ok();
        site.hosts[1].system.ports.extend(listening);
        site.survey().up()
    };
    refused(planned(Role::Worker, "127.0.0.1:6443", None), Exit::Refused, "kube-proxy calls the API at 127.0.0.1:6443");
    refused(planned(Role::Master, "localhost:8443", None), Exit::Refused, "kube-proxy calls the API at localhost:8443");
    assert!(
        planned(Role::Worker, "127.0.0.1:8443", Some(8443)).is_ok()
            && planned(Role::Master, "127.0.0.1:6443", None).is_ok()
    );
    assert!(
        planned(Role::Worker, "127.0.0.1:7445", None).is_ok() && planned(Role::Worker, "10.0.0.1:6443", None).is_ok()
    );
}

#[test]
fn an_upgrade_does_not_repoint_kube_proxy() {
    let with = |endpoint: Value, server: &str| {
        let mut site = Site::running(1, 0, "");
        site.clusters[0].stored.config["controlPlaneEndpoint"] = endpoint;
        site.clusters[0].stored.proxy_server = server.parse().ok();
        upgraded(&site.survey())
    };
    for endpoint in [json!("10.0.0.1:6443"), json!("10.0.0.1"), Value::Null] {
        refused(with(endpoint.clone(), "127.0.0.1:6443"), Exit::Refused, "would point it at 10.0.0.1:6443");
        assert!(with(endpoint, "10.0.0.1:6443").is_ok());
    }
}

#[test]
fn an_upgrade_does_not_drop_a_manifests_resources() {
    let with = |field: &str, value: Value, new_kubeadm: bool| {
        let mut survey = Site::running(1, 0, "").survey();
        let facts = host(&mut survey, 0);
        let mut pod = facts.static_pod(Component::ApiServer).unwrap();
        pod["spec"]["containers"][0][field] = value;
        facts.files.get_mut(API_MANIFEST).unwrap().text = Some(kbs::base::yaml(&pod));
        facts.programs.get_mut("kubeadm").unwrap().version.as_mut().unwrap().patch += u32::from(new_kubeadm);
        upgraded(&survey)
    };
    for new_kubeadm in [false, true] {
        let limits = with("resources", json!({"limits": {"memory": "4Gi"}}), new_kubeadm);
        refused(limits, Exit::Refused, "kubeadm would drop: resources.limits.memory");
    }
    refused(with("livenessProbe", json!({"timeoutSeconds": 60}), false), Exit::Refused, "livenessProbe.timeoutSeconds");
    assert!(with("livenessProbe", json!({"timeoutSeconds": 60}), true).is_ok());
}

#[test]
fn settings_that_a_kubelet_would_not_take_are_refused() {
    type Change = fn(&mut HostFacts);
    let with = |settings: &str, change: Change| {
        let mut site = Site::running(1, 1, "");
        site.tie(1).recorded = false;
        site.configure(settings);
        let mut survey = site.survey();
        change(host(&mut survey, 1));
        survey.up()
    };
    let flag: Change =
        |host| host.vitals.processes.get_mut(&Component::Kubelet).unwrap().arguments.push("--max-pods=9".into());
    let cases: [(Change, _); 6] = [
        (|host| host.vitals.other_kubelet_config = Some("/etc/own.yaml".into()), "it reads /etc/own.yaml"),
        (|host| host.vitals.other_kubelet_config = Some(String::new()), "it reads no configuration file"),
        (
            |host| _ = host.vitals.kubelet_drop_ins.insert("maxPods".into(), "/etc/k.d/a.conf".into()),
            "maxPods in /etc/k.d/a.conf",
        ),
        (|host| host.files.get_mut(KUBELET_CONFIG).unwrap().text = Some("a: [".into()), "is no KubeletConfiguration"),
        (flag, "it runs with --max-pods"),
        (
            |host| {
                host.vitals.processes.remove(&Component::Kubelet);
                host.units.get_mut("kubelet.service").unwrap().command = "argv[]=/usr/local/bin/kubelet $FLAGS".into();
            },
            "it is stopped",
        ),
    ];
    for (change, words) in cases {
        refused(with("kubeadm: {kubelet: {maxPods: 50}}", change), Exit::Refused, words);
        assert!(with("", change).is_ok(), "{words}");
    }
    assert!(
        with("kubeadm: {kubelet: {maxPods: 50}}", |_| {}).is_ok()
            && with("kubeadm: {kubelet: {maxPods: 9}}", flag).is_ok()
    );
}

#[test]
fn an_adopted_kubelets_flag_is_refused_only_where_it_disagrees() {
    for (field, agreeing, other) in [
        ("authentication: {anonymous: {enabled: false}}", "--anonymous-auth=false", "--anonymous-auth"),
        ("authorization: {mode: Webhook}", "--authorization-mode=Webhook", "--authorization-mode=AlwaysAllow"),
        ("tlsCipherSuites: [a, b]", "--tls-cipher-suites=b,a", "--tls-cipher-suites=a"),
        ("clusterDNS: [a, b]", "--cluster-dns=a --cluster-dns=b", "--cluster-dns=a,b --cluster-dns=c"),
        ("kubeReserved: {cpu: '1', memory: 1Gi}", "--kube-reserved=memory=1Gi,cpu=1", "--kube-reserved=cpu=1"),
        ("evictionHard: {pid.available: 5%}", "--eviction-hard=pid.available<5%", "--eviction-hard=pid.available<6%"),
        ("featureGates: {A: true, B: true}", "--feature-gates=A=true,C=false", "--feature-gates=A=false"),
        ("syncFrequency: 1m", "--sync-frequency=60s", "--sync-frequency=1m --sync-frequency=2m"),
    ] {
        let with = |flags: &str| {
            let mut site = Site::running(1, 1, "");
            site.tie(1).recorded = false;
            site.configure(&format!("kubeadm: {{kubelet: {{{field}}}}}"));
            let mut survey = site.survey();
            let kubelet = host(&mut survey, 1).vitals.processes.get_mut(&Component::Kubelet).unwrap();
            kubelet.arguments.extend(flags.split(' ').map(Into::into));
            survey.up()
        };
        assert!(with(agreeing).is_ok(), "{agreeing}");
        refused(with(other), Exit::Refused, "which would win");
    }
}
