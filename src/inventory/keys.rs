//! Every key of the inventory. Checking, the JSON Schema and the reference are all made from this table.

use super::syntax::{self as is, Checked};
use super::{backup, hosts};
use Shape::{Bool, Choice, Either, FreeForm, List, Map, Number, Or, Secret, Table, Text, TextOrEmpty, Verbatim};

/// The first is the default. `none` also stands for one that kbs did not install.
pub const POD_NETWORKS: &[&str] = &["flannel", "bridge", "cilium", "calico", "none"];

pub type Check = fn(&str) -> Checked;

pub enum Shape {
    Text(Check),
    /// Text for which empty is a value, not "unset".
    TextOrEmpty(Check),
    /// Text in which `${NAME}` is not expanded.
    Verbatim(Check),
    Secret,
    Bool,
    Number(u32, u32),
    Choice(&'static [&'static str]),
    /// One item may stand for the list.
    List(&'static Shape),
    /// Keys of the user's choosing.
    Map(Check, &'static Shape),
    Table(&'static [&'static [Key]]),
    /// Text as a short form, or a table.
    Either(Check, &'static Shape),
    /// A switch, or a table.
    Or(&'static Shape, &'static Shape),
    /// A map that is passed on with its YAML types.
    FreeForm,
}

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    pub about: &'static str,
}

const fn key(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key { name, shape, required: false, about }
}

const fn required(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key { name, shape, required: true, about }
}

pub static ROOT: Shape = Table(&[TOP, SETTINGS, CLUSTER]);

// Hosts are checked where their ranges are expanded.
const HOST: Shape = Either(is::anything, &Table(&[NODE, SETTINGS]));
const HOST_OR_GROUP: Shape = Either(is::anything, &Table(&[NODE, GROUP, SETTINGS]));
const PATH: Shape = Text(is::line);
const OFF: Shape = Choice(&["off"]);
const COMMANDS: Shape = List(&Verbatim(is::script));
const RANGES: Shape = List(&Text(is::any_range));

#[rustfmt::skip]
pub const TOP: &[Key] = &[
    key("name", Text(is::cluster_name), "The cluster's name, and that of its kubeconfig file. Default: `kubernetes`."),
    key("version", Text(is::kubernetes_version), "A Kubernetes release (`1.34.3`) or minor (`1.34`), from 1.29. Default: the running cluster's, else the one pinned in kbs."),
    required("masters", List(&HOST_OR_GROUP), "The control plane's hosts and groups. The first seeds a new cluster."),
    key("workers", List(&HOST_OR_GROUP), "The other hosts and groups. With none, pods run on the masters."),
];

#[rustfmt::skip]
pub const NODE: &[Key] = &[
    key("host", Text(is::anything), "`[user@]host[:port]`, an alias from ssh_config, or a range such as `node[01:12]`."),
    key("nodename", Text(is::nodename), "The node's name. Default: the host's name, in lower case."),
    key("address", Text(is::address), "The IP address that other nodes use. Default: the one in `network.nodes`, else `host`, else the default route's."),
    key("join", Text(is::endpoint), "The API address to join through, as `host[:port]`. Default: a healthy master."),
];

pub const GROUP: &[Key] = &[key("hosts", List(&HOST), "In place of `host`: hosts that share this entry's settings.")];

#[rustfmt::skip]
pub const SETTINGS: &[Key] = &[
    key("ssh", Table(&[SSH]), "How to log in. What is left out is as ssh itself would have it."),
    key("labels", Map(is::label_key, &TextOrEmpty(is::label_value)), "The node's labels."),
    key("taints", List(&Either(is::taint, &Table(&[TAINT]))), "The node's taints, as `key[=value]:Effect` or as maps."),
    key("prevent_sudo", Bool, "Never use sudo; the login must be root. Default: `false`."),
    key("ignore_checks", List(&Text(is::check_names)), "Preflight checks to let through, kubeadm's or kbs's own, in any letter case; or `all`."),
    key("firewall", Choice(&["auto", "off"]), "`auto` opens what the cluster needs in firewalld or ufw, where one is on. Default: `auto` on a new host, and as it is on a member."),
    key("install", Table(&[INSTALL]), "How kubeadm, the kubelet and kubectl get onto the host."),
    key("runtime", Table(&[RUNTIME]), "The container runtime. A working one that is already there is kept."),
    key("kubelet_args", Map(is::flag_name, &TextOrEmpty(is::kubelet_value)), "Flags for the kubelet."),
    key("packages", List(&Text(is::package)), "OS packages to install."),
    key("modules", List(&Text(is::module)), "Kernel modules to load, now and at boot."),
    key("sysctls", Map(is::sysctl, &Text(is::line)), "Kernel settings, now and at boot."),
    key("files", List(&Table(&[FILE])), "Files to put on the host."),
    key("hooks", Table(&[HOOKS]), "Shell commands, run as root on the host, once for each such event."),
    key("schedulable", Bool, "Let a master run ordinary pods. Default: only in a cluster with no workers."),
    key("storage", Table(&[STORAGE]), "What the node needs to mount volumes."),
];

#[rustfmt::skip]
const TAINT: &[Key] = &[
    required("key", Text(is::label_key), "The taint's key."),
    key("value", Text(is::label_value), "Its value."),
    required("effect", Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"]), "What it does to pods that do not tolerate it."),
];

#[rustfmt::skip]
const SSH: &[Key] = &[
    key("user", Text(is::user), "The user to log in as. `user@host` overrides it."),
    key("port", Number(1, 65535), "The SSH port. `host:port` overrides it."),
    key("key", PATH, "A private key's file, for the jump host too."),
    key("config", PATH, "An ssh_config file."),
    key("jump", Text(hosts::jump), "A jump host as `[user@]host[:port]`, several joined by commas, or `none`."),
    key("host_keys", Choice(&["accept-new", "strict", "off"]), "How host keys are checked, for the jump host too. Default: as in ssh_config, else `accept-new`."),
    key("known_hosts", PATH, "The known_hosts file, which need not exist yet."),
];

#[rustfmt::skip]
const INSTALL: &[Key] = &[
    key("auto", Bool, "Use the built-in script. `false` with no script expects kubeadm to be there. Default: `true`."),
    key("script", PATH, "A script that replaces the built-in install. It runs as root, and must install `$KBS_VERSION`."),
    key("inline", Verbatim(is::script), "In place of `script`: the script's text."),
    key("version", Text(is::kubernetes_version), "Another spelling of `version`."),
    key("mirror", Text(is::base_url), "A server that has `https://HOST/PATH` as `MIRROR/HOST/PATH`."),
    key("upload", Bool, "Download once on this machine, and send the files over SSH. Default: `false`."),
    key("sysconfig_path", Text(is::host_path), "Where the kubelet's environment file goes."),
    key("service_path", Text(is::host_path), "Where the kubelet's unit goes."),
    key("dropin_path", Text(is::host_path), "Where kubeadm's drop-in for that unit goes."),
    key("kubeadm_path", Text(is::command), "kubeadm on the host: a command's name or an absolute path."),
    key("kubectl_path", Text(is::command), "kubectl on the host: a command's name or an absolute path."),
];

#[rustfmt::skip]
const RUNTIME: &[Key] = &[
    key("containerd", Text(is::full_version), "containerd's version. Default: pinned in kbs."),
    key("runc", Text(is::full_version), "runc's version. Default: pinned in kbs."),
    key("cni_plugins", Text(is::full_version), "The CNI plugins' version. Default: pinned in kbs."),
    key("socket", Text(is::socket), "Use the runtime at this socket, and install none."),
    key("config", Text(is::script), "TOML text, merged into containerd's configuration."),
];

#[rustfmt::skip]
const FILE: &[Key] = &[
    required("path", Text(is::file_path), "The absolute path on the host."),
    key("source", PATH, "The local file to copy."),
    key("content", Verbatim(is::anything), "In place of `source`: the file's text."),
    key("mode", Text(is::mode), "Octal permissions. Default: `0644`, or `0600` for a file that holds a private key."),
    key("on_change", COMMANDS, "Commands that run as root after the file is written or changed."),
];

#[rustfmt::skip]
const HOOKS: &[Key] = &[
    key("before_install", COMMANDS, "Run before anything is installed."),
    key("before_join", COMMANDS, "Run before the node joins or seeds the cluster."),
    key("after_join", COMMANDS, "Run after it has."),
    key("before_drain", COMMANDS, "Run before the node is drained."),
    key("before_upgrade", COMMANDS, "Run before the node is upgraded."),
    key("after_upgrade", COMMANDS, "Run after the node is upgraded."),
];

#[rustfmt::skip]
const STORAGE: &[Key] = &[
    key("clients", List(&Choice(&["nfs", "iscsi", "rbd", "cephfs", "cifs", "gluster", "xfs", "ext4"])), "Kinds of storage to install the packages, modules and services for."),
    key("mounts", List(&Table(&[MOUNT])), "Filesystems to mount before the kubelet starts."),
    key("local", List(&Table(&[LOCAL])), "Folders to offer as PersistentVolumes bound to the node."),
];

#[rustfmt::skip]
const MOUNT: &[Key] = &[
    required("source", Text(is::mount_source), "What to mount, such as `nas:/export`."),
    required("path", Text(is::folder), "Where to mount it."),
    key("type", Text(is::mount_type), "The filesystem's type, such as `nfs`."),
    key("options", List(&Text(is::mount_option)), "Mount options."),
];

#[rustfmt::skip]
const LOCAL: &[Key] = &[
    required("path", Text(is::folder), "The volume's folder on the host."),
    required("size", Text(is::quantity), "Its capacity, such as `10Gi`."),
    key("class", Text(is::object_name), "Its StorageClass. Default: `local`."),
    key("device", Text(is::device), "A device to mount there. Only a blank one is formatted, and only with consent."),
    key("filesystem", Choice(&["ext4", "xfs"]), "What to format `device` with. Default: `ext4`."),
];

#[rustfmt::skip]
pub const CLUSTER: &[Key] = &[
    key("api", Table(&[API]), "How the API is reached. By default each node runs a balancer of its own."),
    key("network", Table(&[NETWORK]), "The pod network, address ranges and DNS."),
    key("registry", Table(&[REGISTRY]), "Where images come from."),
    key("proxy", Table(&[PROXY]), "An HTTP proxy for the hosts."),
    key("etcd", Table(&[ETCD]), "An external etcd. Default: etcd runs on the masters."),
    key("certs", Table(&[CERTS]), "Renewal, and your own certificate authority. Default: kubeadm makes one."),
    key("security", Or(&OFF, &Table(&[SECURITY])), "Hardening. `off` turns all of it off."),
    key("backup", Or(&OFF, &Table(&[BACKUP])), "Where backups go, and how often. `off` takes none on a schedule."),
    key("gates", COMMANDS, "Shell commands that must succeed between two nodes of rolling work, on a master with kubectl ready; or `off`."),
    key("cloud", Choice(&["external"]), "Leave nodes for an external cloud controller to initialise."),
    key("default_storage_class", Text(is::object_name), "The StorageClass of claims that name none."),
    key("manifests", List(&Either(is::path_or_url, &Table(&[MANIFEST]))), "Files, folders and URLs to apply, in order."),
    key("charts", List(&Table(&[CHART])), "Helm charts to install after the manifests, in order."),
    key("kubeadm", Table(&[KUBEADM]), "Merged into the configuration that kbs generates."),
];

#[rustfmt::skip]
const API: &[Key] = &[
    key("external", Text(is::endpoint), "Your load balancer, as `host[:port]`. The default port is 6443."),
    key("vip", Text(is::address), "In place of `external`: a floating address that the masters hold."),
    key("alt_names", List(&Text(is::alt_name)), "More names and addresses for the API's certificate."),
];

#[rustfmt::skip]
const NETWORK: &[Key] = &[
    key("cni", Choice(POD_NETWORKS), "The pod network. `bridge` needs one L2 segment; with `none`, bring your own. Default: `flannel`."),
    key("manifest", Either(is::path_or_url, &Table(&[MANIFEST])), "A file or URL that replaces the pinned manifest."),
    key("values", FreeForm, "With `cilium` or `calico`: Helm values, merged over those that kbs sets."),
    key("version", Text(is::full_version), "With `cilium` or `calico`: its release, such as `1.20.1`. Default: the one that runs, else the pinned one."),
    key("pods", RANGES, "The pods' range, or two for dual stack. Default: `10.244.0.0/16`, or `fd00:10:244::/56` where no host has IPv4."),
    key("services", RANGES, "The Services' range, or two for dual stack. Default: `10.96.0.0/12`, or `fd00:10:96::/112` where no host has IPv4."),
    key("nodes", RANGES, "Picks the node's address on hosts that have several."),
    key("mtu", Number(576, 65535), "The pod network's MTU."),
    key("policies", Bool, "Enforce NetworkPolicies. `cilium` and `calico` always do. Default: what runs, and `true` in a new cluster with `flannel`."),
    key("kube_proxy", Bool, "Run kube-proxy. Default: `true`."),
    key("dns", Table(&[DNS]), "Cluster DNS."),
];

#[rustfmt::skip]
const DNS: &[Key] = &[
    key("domain", Text(is::dns_name), "The cluster's domain. Default: `cluster.local`."),
    key("upstream", List(&Text(is::address)), "Name servers for all other names. Default: the host's."),
];

#[rustfmt::skip]
const REGISTRY: &[Key] = &[
    key("repository", Text(is::repository), "Where the control plane's images are. Default: `registry.k8s.io`."),
    key("mirrors", Map(is::registry, &Text(is::base_url)), "From a registry's host to its mirror's URL."),
    key("auth", Map(is::registry, &Table(&[LOGIN])), "Logins, by a registry's `host[:port]`."),
    key("ca", PATH, "A PEM file with the authority that signed the registries' certificates."),
];

#[rustfmt::skip]
const LOGIN: &[Key] = &[
    required("username", Text(is::line), "The user's name."),
    required("password", Secret, "The password or token, best given as `\"${NAME}\"`."),
];

#[rustfmt::skip]
const PROXY: &[Key] = &[
    key("http", Text(is::url), "The proxy's URL for HTTP."),
    key("https", Text(is::url), "The proxy's URL for HTTPS."),
    key("except", List(&Text(is::proxy_exception)), "More hosts, domains and ranges to reach directly."),
];

#[rustfmt::skip]
const ETCD: &[Key] = &[
    key("endpoints", List(&Text(is::base_url)), "The members' client URLs."),
    key("ca", PATH, "A PEM file with etcd's authority."),
    key("cert", PATH, "A PEM file with the client certificate."),
    key("key", PATH, "A PEM file with that certificate's key."),
];

#[rustfmt::skip]
const CERTS: &[Key] = &[
    key("ca", PATH, "A PEM file with the authority's certificate."),
    key("key", PATH, "A PEM file with its unencrypted key."),
    key("auto_renew", Bool, "A timer on each master renews what is within 60 days of its end. Default: `true` for a new cluster, and with `security.profile: cis`."),
];

#[rustfmt::skip]
const SECURITY: &[Key] = &[
    key("profile", Choice(&["cis", "off"]), "`cis` turns on the next three, and the benchmark's flags and file modes. A key beside it wins."),
    key("encrypt_secrets", Bool, "Encrypt Secrets in etcd, with a key that is made on the masters. Default: true in a new cluster."),
    key("audit", Or(&Bool, &Table(&[AUDIT])), "Keep an audit log on each master."),
    key("pod_security", Choice(&["restricted", "baseline", "off"]), "The Pod Security level of namespaces that name none, apart from the system's own."),
    key("oidc", Or(&OFF, &Table(&[OIDC])), "Accept the tokens of an OpenID Connect issuer."),
];

const AUDIT: &[Key] = &[required("policy", PATH, "A file with your own audit policy.")];

#[rustfmt::skip]
const OIDC: &[Key] = &[
    required("issuer", Text(is::issuer), "The issuer's URL, exactly as its tokens spell it."),
    required("client_id", Text(is::line), "The audience that a token must have."),
    key("username_claim", Text(is::line), "The claim that names the user. Default: `sub`."),
    key("groups_claim", Text(is::line), "The claim that lists the user's groups."),
    key("ca", PATH, "A PEM file with the authority that signed the issuer's certificate."),
];

#[rustfmt::skip]
const BACKUP: &[Key] = &[
    key("to", Text(backup::place), "`s3://BUCKET/PREFIX`, or a folder on the masters that outlasts a reset. Default: `/var/backups/kbs`, which does not."),
    key("every", Text(backup::period), "The time between two backups, such as `1h` or `1d`; or `off`. Default: `6h`, and `off` in an adopted cluster. The masters store in S3 only if it is written."),
    key("keep", Text(backup::count), "How many of the newest to keep; or `off` for all. Default: 4 in a folder, and all in S3."),
    key("recipients", List(&Text(backup::recipient)), "Public age or SSH keys to encrypt backups to; or `off`. S3 needs them."),
    key("s3", Or(&OFF, &Table(&[S3])), "The S3 server, and the login to it."),
];

#[rustfmt::skip]
const S3: &[Key] = &[
    key("endpoint", Text(backup::endpoint), "The server's URL. Default: Amazon's, for the region."),
    key("region", Text(backup::region), "The bucket's region. Default: `us-east-1`."),
    required("access_key", Secret, "The access key, best given as `\"${NAME}\"`."),
    required("secret_key", Secret, "The secret key, best given as `\"${NAME}\"`."),
    key("session_token", Secret, "The token of a temporary login, best given as `\"${NAME}\"`."),
    key("ca", PATH, "A PEM file with the authority that signed the server's certificate."),
];

#[rustfmt::skip]
const MANIFEST: &[Key] = &[
    required("url", Text(is::url), "Where to download the manifest."),
    key("sha256", Text(is::sha256), "The digest that it must have."),
];

#[rustfmt::skip]
const CHART: &[Key] = &[
    required("name", Text(is::release_name), "The release's name."),
    required("chart", Text(is::line), "A local folder or package, a name in `repo`, or an `oci://` reference."),
    key("repo", Text(is::chart_repository), "The chart repository's URL."),
    key("version", Text(is::chart_version), "A remote chart's version. Default: the newest."),
    key("sha256", Text(is::sha256), "The digest that the chart's package must have. It overrules the repository's index."),
    key("namespace", Text(is::namespace), "The release's namespace. Default: `default`."),
    key("values", FreeForm, "The chart's values."),
];

#[rustfmt::skip]
const KUBEADM: &[Key] = &[
    key("cluster", FreeForm, "ClusterConfiguration. `extraArgs` is a map or a list, and null removes a flag."),
    key("init", FreeForm, "InitConfiguration."),
    key("join", FreeForm, "JoinConfiguration."),
    key("kubelet", FreeForm, "KubeletConfiguration."),
    key("proxy", FreeForm, "KubeProxyConfiguration."),
    key("patches", PATH, "A folder of kubeadm patches."),
];
