//! The `security` keys, as the kubeadm settings and files that they stand for. The user's own are laid over these.

mod audit;

use super::keys::prelude::*;
use super::{HostFile, Kubeadm};
use crate::base::merge::stacked;
use crate::base::{HEADER, yaml};
use serde_json::{Value as Json, json};

/// Its files stay while their keys are left out, and new masters and backups get them.
pub const FOLDER: &str = "/etc/kubernetes/kbs-security/";
pub const ADMISSION_FLAG: &str = "admission-control-config-file";
pub const ADMISSION_FILE: &str = "/etc/kubernetes/kbs-security/admission/config.yaml";
pub const OIDC_CA: &str = "/etc/kubernetes/kbs-security/oidc/ca.crt";
const AUDIT_POLICY: &str = "/etc/kubernetes/kbs-security/audit/policy.yaml";
const AUDIT_LOG: &str = "/var/log/kubernetes/audit/audit.log";
pub const AUDIT_LOG_FOLDER: &str = "/var/log/kubernetes/audit";
pub const AUDIT_LOG_VOLUME: &str = "kbs-audit-log";
pub const SYSTEM_NAMESPACES: [&str; 4] = ["kube-system", "kube-public", "kube-node-lease", "kube-flannel"];
const CIPHERS: [&str; 6] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
];

keys! {
    /// `None` is a key that was left out, and `Some(None)` one that is `off`. The profile's defaults are filled in.
    /// What it asks of kubeadm and of the masters' files is part of `kubeadm` and of their settings too.
    pub struct Security {
        /// `cis` turns on the next three, and the benchmark's flags and file modes. A key beside it wins.
        "profile": Choice(&["cis", "off"]), Roll => cis: Option<bool> = Builder::switch;
        /// Encrypt Secrets in etcd, with a key that is made on the masters. Default: true in a new cluster.
        "encrypt_secrets": Bool, Roll => encrypt_secrets: Option<bool>;
        /// Keep an audit log on each master.
        "audit": Or(&Bool, &AuditKeys::TABLE), Roll => audit: Option<Option<String>> = audit_policy;
        /// The Pod Security level of namespaces that name none, apart from the system's own.
        "pod_security": Choice(&["restricted", "baseline", "off"]), Roll
            => pod_security: Option<Option<String>> = level;
        /// Accept the tokens of an OpenID Connect issuer.
        "oidc": Or(&OFF, &Oidc::TABLE), Roll => oidc: Option<Option<Oidc>>;
    } and {
        /// Whether the inventory sets [`ADMISSION_FLAG`] itself.
        pub own_admission: bool,
    } then with_profile;

    pub struct AuditKeys {
        /// A file with your own audit policy.
        required "policy": PATH, Roll;
    };

    pub struct Oidc {
        /// The issuer's URL, exactly as its tokens spell it.
        required "issuer": Text(is::issuer), Roll => issuer: String;
        /// The audience that a token must have.
        required "client_id": Text(is::line), Roll => client_id: String;
        /// The claim that names the user. Default: `sub`.
        "username_claim": Text(is::line), Roll => username_claim: Option<String>;
        /// The claim that lists the user's groups.
        "groups_claim": Text(is::line), Roll => groups_claim: Option<String>;
        /// A PEM file with the authority that signed the issuer's certificate.
        "ca": PATH, Roll => ca: Option<String> = Builder::certificate;
    };
}

fn audit_policy(builder: &mut Builder, node: &Node) -> Option<Option<String>> {
    let own = node.get("policy").and_then(|path| {
        let guarded = audit::guarded(&builder.text(path)?);
        guarded.map_err(|why| builder.diagnostics.at(path, format!("`{}` {why}", path.shown()))).ok()
    });
    Some((!node.is_off()).then(|| own.unwrap_or_else(audit::usual)))
}

fn level(_: &mut Builder, node: &Node) -> Option<Option<String>> {
    Some((!node.is_off()).then(|| node.text().unwrap_or("restricted").into()))
}

/// What one key sets. Where it is off, each entry is there with a null, which removes it from what runs.
#[derive(Default)]
struct Overlay {
    cluster: Json,
    kubelet: Json,
    files: Vec<HostFile>,
}

impl Overlay {
    fn push(&mut self, component: &str, list: &str, entry: Json) {
        match &mut self.cluster[component][list] {
            Json::Array(entries) => entries.push(entry),
            empty => *empty = json!([entry]),
        }
    }

    fn flag(&mut self, component: &str, name: &str, value: Option<&str>) {
        self.push(component, "extraArgs", json!({"name": name, "value": value}));
    }

    /// Shows the API server the folder that `file` is in.
    fn volume(&mut self, name: &str, file: Option<&str>, read_only: bool) {
        let folder = file.and_then(|file| file.rsplit_once('/')).map(|(folder, _)| folder);
        let mut volume =
            json!({"name": name, "hostPath": folder, "mountPath": folder, "pathType": "DirectoryOrCreate"});
        if read_only {
            volume["readOnly"] = true.into();
        }
        self.push("apiServer", "extraVolumes", folder.map_or(json!({"name": name, "value": null}), |_| volume));
    }

    /// A file that the API server's `flag` names.
    fn file(&mut self, flag: &str, volume: &str, path: &str, text: Option<&str>) {
        self.flag("apiServer", flag, text.map(|_| path));
        self.volume(volume, text.map(|_| path), true);
        let mode = if path.ends_with(".crt") { 0o644 } else { 0o600 };
        let file =
            |text: &str| HostFile { path: path.into(), content: text.as_bytes().into(), mode, on_change: vec![] };
        self.files.extend(text.map(file));
    }

    fn audit(&mut self, policy: Option<&str>) {
        self.file("audit-policy-file", "kbs-audit-policy", AUDIT_POLICY, policy);
        self.volume(AUDIT_LOG_VOLUME, policy.map(|_| AUDIT_LOG), false);
        for (name, value) in [("path", AUDIT_LOG), ("maxage", "30"), ("maxbackup", "10"), ("maxsize", "100")] {
            self.flag("apiServer", &format!("audit-log-{name}"), policy.map(|_| value));
        }
    }

    fn pod_security(&mut self, level: Option<&str>) {
        let configuration = json!({
            "apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
            "defaults": {"enforce": level, "warn": level, "audit": level},
            "exemptions": {"namespaces": SYSTEM_NAMESPACES},
        });
        let admission = json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
            "plugins": [{"name": "PodSecurity", "configuration": configuration}],
        });
        let text = level.map(|_| format!("{HEADER}{}", yaml(&admission)));
        self.file(ADMISSION_FLAG, "kbs-admission", ADMISSION_FILE, text.as_deref());
    }

    fn oidc(&mut self, oidc: Option<&Oidc>) {
        self.flag("apiServer", "oidc-issuer-url", oidc.map(|oidc| &*oidc.issuer));
        self.flag("apiServer", "oidc-client-id", oidc.map(|oidc| &*oidc.client_id));
        self.flag("apiServer", "oidc-username-claim", oidc.and_then(|oidc| oidc.username_claim.as_deref()));
        self.flag("apiServer", "oidc-groups-claim", oidc.and_then(|oidc| oidc.groups_claim.as_deref()));
        self.file("oidc-ca-file", "kbs-oidc", OIDC_CA, oidc.and_then(|oidc| oidc.ca.as_deref()));
    }

    /// A cloud controller gives nodes names that kbs cannot vouch for, so their kubelets keep their own certificates.
    fn cis(&mut self, on: bool, external_cloud: bool) {
        let ciphers = CIPHERS.join(",");
        let flags = [
            ("apiServer", "profiling", "false"),
            ("apiServer", "service-account-extend-token-expiration", "false"),
            ("apiServer", "tls-cipher-suites", &ciphers),
            ("controllerManager", "profiling", "false"),
            ("controllerManager", "terminated-pod-gc-threshold", "1000"),
            ("scheduler", "profiling", "false"),
        ];
        flags.into_iter().for_each(|(component, name, value)| self.flag(component, name, on.then_some(value)));
        self.kubelet["tlsCipherSuites"] = json!(on.then_some(CIPHERS));
        if !external_cloud {
            self.flag("apiServer", "kubelet-certificate-authority", on.then_some("/etc/kubernetes/pki/ca.crt"));
            self.kubelet["serverTLSBootstrap"] = json!(on.then_some(true));
        }
    }
}

impl Security {
    fn with_profile(self, _: &mut Builder, node: &Node) -> Option<Self> {
        let all_off = node.is_off().then_some(false);
        let cis = self.cis.or(all_off);
        Some(Self {
            cis,
            // A cluster is encrypted without the profile too, so the profile's end does not decrypt it.
            encrypt_secrets: self.encrypt_secrets.or(cis.filter(|on| *on)).or(all_off),
            audit: self.audit.or(cis.map(|on| on.then(audit::usual))),
            pod_security: self.pod_security.or(cis.map(|on| on.then(|| "restricted".into()))),
            oidc: self.oidc.or(all_off.map(|_| None)),
            ..self
        })
    }

    /// Lays `kubeadm` over what these keys set, and returns the files that each master needs.
    pub(super) fn expand(&mut self, kubeadm: &mut Kubeadm, external_cloud: bool) -> Vec<HostFile> {
        self.own_admission = kubeadm.api_flag(ADMISSION_FLAG).is_some();
        let mut overlay = Overlay::default();
        self.cis.into_iter().for_each(|on| overlay.cis(on, external_cloud));
        self.audit.iter().for_each(|policy| overlay.audit(policy.as_deref()));
        self.pod_security.iter().for_each(|level| overlay.pod_security(level.as_deref()));
        self.oidc.iter().for_each(|oidc| overlay.oidc(oidc.as_ref()));
        kubeadm.cluster = stacked(&overlay.cluster, &kubeadm.cluster);
        kubeadm.kubelet = stacked(&overlay.kubelet, &kubeadm.kubelet);
        overlay.files
    }
}
