//! One host, as its probe found it.

use super::paths::*;
use super::{Certificate, Key, Record, Vitals};
use crate::base::{HEADER, Version};
use crate::inventory::Endpoint;
use crate::kube::etcd::Member;
use crate::kube::{Component, Node};
use ipnet::IpNet;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    pub hostname: String,
    pub machine_id: String,
    pub boot_id: String,
    pub product_uuid: String,
    /// `ID`, then each of `ID_LIKE`, from /etc/os-release.
    pub os_ids: Vec<String>,
    pub os_name: String,
    /// The start of `VERSION_ID`; 0 for a rolling release.
    pub os_major: u32,
    /// As `uname -r` prints it.
    pub kernel: String,
    /// Whether its programs are 32-bit, whatever its kernel is.
    pub is_32_bit: bool,
    /// The file that holds the kernel's command line, on a Raspberry Pi.
    pub cmdline_file: Option<String>,
    /// Whether cloud-init may still be at work.
    pub cloud_init: bool,
    /// As `uname -m` prints it.
    pub arch: String,
    pub glibc: Option<(u32, u32)>,
    pub cpus: u32,
    pub memory_mib: u64,
    /// Free under `/var/lib`.
    pub disk_mib: u64,
    /// The host's clock, in seconds since 1970.
    pub time: i64,
    /// Seconds ahead of the operator's clock, at the least.
    pub clock_offset: i64,
    pub systemd: bool,
    pub usr_read_only: bool,
    pub local_read_only: bool,
    pub swap: bool,
    pub cgroup_v2: bool,
    pub memory_cgroup: bool,
    /// Enforcing or permissive.
    pub selinux: bool,
    /// Of the SELinux booleans that kbs may need, those that exist and are off.
    pub booleans_off: BTreeSet<String>,
    pub firewall: Firewall,
    /// Of the modules that were asked about, those that a `modprobe` would load.
    pub unloaded_modules: BTreeSet<String>,
    /// And those that the kernel does not have.
    pub missing_modules: BTreeSet<String>,
    /// Those of the pod bridge's ports.
    pub pod_mtus: BTreeSet<u32>,
    pub cni_plugins: bool,
    /// Steps that an earlier run left running.
    pub busy: Vec<String>,
    pub record: Record,
    /// Names to paths, for those that were asked about and found.
    pub commands: BTreeMap<String, String>,
    /// kubeadm, kubelet, kubectl, containerd and runc.
    pub programs: BTreeMap<String, Program>,
    pub packages: BTreeSet<String>,
    /// By full name, such as `kubelet.service`.
    pub units: BTreeMap<String, Unit>,
    /// By path under `/proc/sys`.
    pub sysctls: BTreeMap<String, String>,
    /// What the files in the sysctl.d folders set at boot: the file, the key and the value.
    pub boot_sysctls: Vec<(String, String, String)>,
    /// The host's own end of the SSH connection, which is what `host` leads to.
    pub login_address: Option<IpAddr>,
    /// The other end of it.
    pub operator: Option<IpAddr>,
    pub addresses: Vec<Address>,
    /// The default routes. The others too, where there is none, or a bridge for pods and no [`ROUTE_TABLE`].
    pub routes: Vec<Route>,
    /// The lines of its [`ROUTE_TABLE`] that it has no route for, among them its own.
    pub unrouted: Vec<(IpNet, IpAddr)>,
    pub ports: BTreeSet<u16>,
    pub files: BTreeMap<String, FileFacts>,
    /// On a host that has yet to join: the files that the cluster's settings name and that are not there,
    /// each with the place that its links lead to.
    pub lacking: BTreeMap<String, String>,
    /// The hash of the CA's public key.
    pub ca: Option<String>,
    /// The API server in `kubelet.conf`.
    pub kubelet_server: Option<String>,
    /// And in a master's `admin.conf`.
    pub admin_server: Option<String>,
    pub bootstrapping: bool,
    pub kubelet_certificate: Option<Certificate>,
    /// Whether that is written into `kubelet.conf`, where the kubelet never renews it.
    pub kubelet_login_is_embedded: bool,
    pub kubelet_login_is_damaged: bool,
    /// On a master: the CAs that sign elsewhere, such as `etcd/ca`.
    pub lacking_keys: BTreeSet<String>,
    pub etcd_data: bool,
    /// Whether it holds data that a reset or a restore set aside.
    pub etcd_aside: bool,
    /// What this host's own etcd says. Empty when it does not answer.
    pub etcd_members: Vec<Member>,
    pub etcd_healthy: bool,
    pub vitals: Vitals,
    /// Sections from scripts that were added to the probe.
    pub extra: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Firewall {
    pub firewalld: bool,
    pub ufw: bool,
    /// Whether its rules are not those that kbs last gave it.
    pub drifted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub path: String,
    /// The OS package that owns it.
    pub package: Option<String>,
    /// `None` for one that does not run.
    pub version: Option<Version>,
}

#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub active: bool,
    pub enabled: bool,
    pub exists: bool,
    pub command: String,
}

#[derive(Clone, Debug)]
pub struct Address {
    pub interface: String,
    pub net: IpNet,
}

#[derive(Clone, Debug)]
pub struct Route {
    /// `None` for the default route.
    pub to: Option<IpNet>,
    pub via: Option<IpAddr>,
    /// Empty for a route with several next hops, or in another table than the main one.
    pub interface: String,
}

#[derive(Clone, Debug, Default)]
pub struct FileFacts {
    pub sha256: String,
    pub mode: u32,
    /// Seconds since 1970.
    pub modified: f64,
    pub text: Option<String>,
}

/// The value of `--name` in a static pod's manifest.
pub fn manifest_flag<'a>(manifest: &'a str, name: &str) -> Option<&'a str> {
    manifest.lines().find_map(|line| line.trim().strip_prefix("- --")?.strip_prefix(name)?.strip_prefix('='))
}

impl HostFacts {
    pub fn text(&self, path: &str) -> Option<&str> {
        self.files.get(path)?.text.as_deref()
    }

    pub fn has_kbss_header(&self, path: &str) -> bool {
        self.text(path).is_some_and(|text| text.starts_with(HEADER))
    }

    /// The path and text of its balancer's configuration.
    pub fn balancer_config(&self) -> Option<(&'static str, &str)> {
        [BALANCER_CONFIG, CONFINED_BALANCER_CONFIG].into_iter().find_map(|path| Some((path, self.text(path)?)))
    }

    /// The API servers that its balancer lists.
    pub fn balanced_masters(&self) -> impl Iterator<Item = SocketAddr> {
        let lines = self.balancer_config().map_or("", |(_, text)| text).lines();
        lines.filter_map(|line| line.trim().strip_prefix("server ")?.split(' ').nth(1)?.parse().ok())
    }

    /// Whether `node` stands for this host, and not for a clone with its name and machine id.
    pub fn is_behind(&self, node: &Node) -> bool {
        let is_own = |address: &IpAddr| self.holds(*address) || self.given_addresses().contains(address);
        node.machine_id == self.machine_id && (node.addresses.is_empty() || node.addresses.iter().any(is_own))
    }

    pub fn version_of(&self, program: &str) -> Option<Version> {
        self.programs.get(program)?.version
    }

    pub fn has(&self, command: &str) -> bool {
        self.commands.contains_key(command)
    }

    /// One that was not asked about reads as one that the host lacks.
    pub fn unit(&self, name: &str) -> &Unit {
        static NONE: Unit = Unit { active: false, enabled: false, exists: false, command: String::new() };
        self.units.get(name).unwrap_or(&NONE)
    }

    pub fn has_unit(&self, name: &str) -> bool {
        self.unit(name).exists || self.unit(name).active
    }

    pub fn is_active(&self, unit: &str) -> bool {
        self.unit(unit).active
    }

    /// Why `unit` would not be running now or after a reboot.
    pub fn unit_fault(&self, unit: &str) -> Option<String> {
        let Unit { active, enabled, .. } = *self.unit(unit);
        (!active || !enabled).then(|| format!("{} {unit}", if active { "enable" } else { "start" }))
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.net.addr() == address)
    }

    pub fn etcd_flag(&self, name: &str) -> Option<&str> {
        manifest_flag(self.text(ETCD_MANIFEST)?, name)
    }

    /// The addresses that its etcd and its kubelet were told to use, or failing those, its API server.
    pub fn given_addresses(&self) -> Vec<IpAddr> {
        let peer = self.etcd_flag("listen-peer-urls").and_then(Endpoint::of_url).map(|at| at.host);
        let of_kubelet = self.kubelet_flag("node-ip").unwrap_or("").split(',');
        let given = peer.as_deref().into_iter().chain(of_kubelet).filter_map(|text| text.parse::<IpAddr>().ok());
        let given: Vec<_> = given.filter(|at| !at.is_unspecified() && !at.is_loopback()).collect();
        if given.is_empty() { Vec::from_iter(self.api_endpoint().and_then(|at| at.host.parse().ok())) } else { given }
    }

    /// One of those that it no longer has.
    pub fn lost_address(&self) -> Option<IpAddr> {
        self.given_addresses().into_iter().find(|address| !self.addresses.is_empty() && !self.holds(*address))
    }

    pub fn has_route_to(&self, range: IpNet) -> bool {
        let is_v4 = range.addr().is_ipv4();
        let has_family = |interface: &str| {
            self.addresses.iter().any(|own| own.interface == interface && own.net.addr().is_ipv4() == is_v4)
        };
        self.routes.iter().any(|route| match (route.to, route.via) {
            (Some(to), _) => to.contains(&range),
            (None, Some(via)) => via.is_ipv4() == is_v4,
            (None, None) => route.interface.is_empty() || has_family(&route.interface),
        })
    }

    /// Each path and text.
    pub fn cni_configs(&self) -> impl Iterator<Item = (&String, &str)> {
        let configs = self.files.iter().filter(|(path, _)| path.starts_with(CNI_CONFIGS));
        configs.map(|(path, file)| (path, file.text.as_deref().unwrap_or("")))
    }

    /// Whether someone gave this host a plain bridge over one of `ranges`.
    pub fn has_bridge(&self, ranges: &[IpNet]) -> bool {
        let quotes = |text: &str, word: &dyn ToString| text.contains(&format!("\"{}\"", word.to_string()));
        self.cni_configs().any(|(_, text)| {
            quotes(text, &"bridge") && quotes(text, &"host-local") && ranges.iter().any(|range| quotes(text, range))
        })
    }

    pub fn has_etcd_pod(&self) -> bool {
        self.files.contains_key(ETCD_MANIFEST)
    }

    pub fn is_control_plane(&self) -> bool {
        [API_MANIFEST, ETCD_MANIFEST, API_CERTIFICATE].into_iter().any(|path| self.files.contains_key(path))
    }

    /// Whether kubeadm has begun to make this host a node.
    pub fn has_cluster_state(&self) -> bool {
        self.kubelet_server.is_some()
            || self.bootstrapping
            || self.is_control_plane()
            || self.record.membership().is_some()
    }

    pub fn node_name(&self) -> Option<&str> {
        let certified =
            self.kubelet_certificate.as_ref().and_then(|found| found.common_name.strip_prefix("system:node:"));
        certified.filter(|_| self.has_cluster_state()).or_else(|| self.record.get(Key::Nodename))
    }

    pub fn api_endpoint(&self) -> Option<Endpoint> {
        let (_, rest) = self.text(API_MANIFEST)?.split_once("advertise-address.endpoint:")?;
        rest.lines().next()?.trim().trim_matches(['"', '\'']).parse().ok()
    }

    pub fn api_image(&self) -> Option<&str> {
        self.text(API_MANIFEST)?.lines().find_map(|line| line.trim().strip_prefix("image: "))
    }

    pub fn api_version(&self) -> Option<Version> {
        Version::find_in(self.api_image()?.split('@').next()?.rsplit(':').next()?)
    }

    pub fn api_flag(&self, name: &str) -> Option<&str> {
        manifest_flag(self.text(API_MANIFEST)?, name)
    }

    pub fn static_pod(&self, component: Component) -> Option<serde_json::Value> {
        let pod: serde_json::Value = serde_yaml::from_str(self.text(&component.manifest())?).ok()?;
        pod["spec"]["containers"][0].is_object().then_some(pod)
    }

    /// Whether `path` was written after `component` started, which therefore has not read it.
    pub fn is_unread(&self, path: &str, component: Component) -> bool {
        let (file, process) = (self.files.get(path), self.vitals.processes.get(&component));
        // A time in the future would be true after every restart.
        file.zip(process)
            .is_some_and(|(file, process)| process.started < file.modified && file.modified <= self.vitals.time)
    }

    /// What the kubelet runs with, or where it is stopped, what kubeadm gave it.
    pub fn kubelet_flag(&self, name: &str) -> Option<&str> {
        match self.vitals.processes.get(&Component::Kubelet) {
            Some(process) => process.flag(name),
            None => (self.text(KUBELET_FLAGS)?.split([' ', '"', '\n']))
                .find_map(|word| word.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('=')),
        }
    }

    pub fn kubelet_endpoint(&self) -> Option<Endpoint> {
        Endpoint::of_url(self.kubelet_server.as_deref()?)
    }

    /// Unless the kubelet has one from the cluster.
    pub fn self_signed_serving_certificate(&self) -> Option<Certificate> {
        let asks = self.text(KUBELET_CONFIG).is_some_and(|config| config.contains("serverTLSBootstrap: true"));
        Certificate::parse(self.text(KUBELET_SERVING).filter(|_| !asks)?)
    }

    /// The control plane's certificates and the kubelet's, by name.
    pub fn certificates(&self) -> Vec<(String, Certificate)> {
        let on_disk = self.files.iter().filter_map(|(path, file)| {
            let name = path.strip_prefix("/etc/kubernetes/pki/")?.strip_suffix(".crt")?;
            let name = Some(name).filter(|_| !path.starts_with(REQUESTS))?;
            Some((name.to_owned(), Certificate::parse(file.text.as_deref()?)?))
        });
        on_disk.chain(self.kubelet_certificate.clone().map(|found| ("kubelet-client".into(), found))).collect()
    }
}
