//! Inventories as people write them, and the schema, examples and reference that describe them.

use kbs::artifacts::KUBERNETES;
use kbs::base::{Exit, Problem};
use kbs::inventory::*;
use serde_json::{Value, json};
use std::fs;
use std::path::Path;
use std::sync::Arc;

fn env(name: &str) -> Option<String> {
    let known =
        [("HOME", "/home/ops"), ("PASSWORD", "hunter2-env"), ("EMPTY", ""), ("NODE", "n1"), ("BAD", "s3cr3t value")];
    known.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
}

fn valid(text: &str) -> Inventory {
    parse(&Source::from_text(text), &env).unwrap()
}

fn problems(text: &str) -> Vec<Problem> {
    let failure = parse(&Source::from_text(text), &env).expect_err(text);
    assert_eq!(failure.exit(), Exit::Usage);
    failure.0
}

fn names(inventory: &Inventory) -> Vec<&str> {
    inventory.hosts.iter().map(|host| host.host.as_str()).collect()
}

fn in_repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

const EVERY_KEY: &str = r#"
name: prod
version: 1.34
masters:
  - 192.0.2.11
  - {host: "root@192.0.2.12:22", nodename: CP2, address: 198.51.100.12, join: 198.51.100.11}
workers:
  - 192.0.2.[21:22]
  - hosts: [gpu1, {host: gpu2, labels: {size: big}, install: {inline: "echo ${KBS_VERSION}"}}]
    taints: ["gpu=true:NoSchedule"]
    labels: {size: small}
    packages: [nvtop, htop]
    runtime: {config: "[a]\nc = 2"}
ssh: {user: ops, port: "2222", key: key.pem, config: ./ca.crt, jump: "a@bastion:2, b", host_keys: off, known_hosts: ~/later}
labels: {node-role.kubernetes.io/edge: ""}
taints: ["gpu=false:NoSchedule"]
prevent_sudo: no
ignore_checks: [NumCPU, Swap]
install:
  auto: true
  script: ./install.sh
  version: v1.34.3
  mirror: http://files.example.com/
  upload: yes
  sysconfig_path: /etc/sysconfig/kubelet
  service_path: /usr/lib/systemd/system/kubelet.service
  dropin_path: /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf
  kubeadm_path: kubeadm
  kubectl_path: /opt/my tools/kubectl
runtime: {containerd: 2.3.4, runc: 1.4.3, cni_plugins: 1.9.1, socket: /run/crio/crio.sock, config: "[a]\nb = 1"}
kubelet_args: {--max-pods: 200}
packages: htop
modules: [wireguard]
sysctls: {net.core.somaxconn: 4096}
files: [{source: ./ca.crt, path: /etc/corp.crt, mode: 0600}, {path: /etc/motd, content: "${USER} file-text", on_change: a}]
hooks: {before_install: ["echo ${HOME}"], before_join: [], after_join: a, before_drain: b, before_upgrade: c, after_upgrade: d}
schedulable: false
storage:
  clients: [nfs, iscsi, rbd, cephfs, cifs, gluster, xfs, ext4]
  mounts: [{source: "nas:/export", path: /mnt/shared, type: cifs, options: [ro, password=hunter2-mount]}]
  local: [{path: /mnt/disks/a, size: 10Gi, class: fast, device: /dev/sdb, filesystem: xfs}]
api: {external: k8s.example.com, alt_names: [k8s.internal]}
network:
  cni: flannel
  manifest: ./apps/b.yaml
  pods: [10.244.0.0/16, "fd00:1::/56"]
  services: 10.96.0.0/12
  nodes: 198.51.100.0/24
  mtu: 1450
  kube_proxy: true
  policies: true
  dns: {domain: cluster.local, upstream: [192.0.2.2]}
registry:
  repository: registry.example.com/k8s
  mirrors: {registry.k8s.io: "http://registry.example.com:5000"}
  auth: {registry.example.com: {username: ci, password: "${PASSWORD}"}}
  ca: ./ca.crt
proxy: {http: "http://me:hunter2-proxy@proxy:3128", https: "http://proxy:3128", except: [.corp]}
etcd: {endpoints: ["https://192.0.2.5:2379"], ca: ./ca.crt, cert: ./ca.crt, key: ./key.pem}
certs: {ca: ./ca.crt, key: ./key.pem}
cloud: external
default_storage_class: fast
manifests: [./apps/, "https://example.com/app.yaml"]
charts:
  - {name: web, chart: ./apps, namespace: web, values: {n: 1, s: "1", b: yes, z: null, t: "$${X}", adminPassword: hunter2-chart}}
  - {name: db, chart: db, repo: "https://example.com/charts", version: 1.10}
kubeadm:
  cluster: {apiServer: {extraArgs: {v: 2, profiling: no, gone: null}}}
  init: {nodeRegistration: {kubeletExtraArgs: [{name: v, value: 1.10}]}}
  join: {}
  kubelet: {maxPods: 200}
  proxy: {mode: ipvs}
  patches: ./patches/
"#;

fn every_key() -> Inventory {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("inventory.yaml", EVERY_KEY),
        ("install.sh", "\u{feff}#!/bin/sh\r\ntrue\r\n"),
        ("ca.crt", "-----BEGIN CERTIFICATE-----\nfile-text\n"),
        ("key.pem", "-----BEGIN PRIVATE KEY-----\nhunter2-key\n"),
        ("apps/b.yaml", "file-text"),
        ("apps/a/z.json", "{}"),
        ("apps/README.md", ""),
        ("patches/etcd+merge.yaml", "file-text"),
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    parse(&Source::read(&folder.path().join("inventory.yaml")).unwrap(), &env).unwrap()
}

#[test]
fn settings_merge_from_the_top_down() {
    let inventory = every_key();
    assert_eq!(names(&inventory), ["192.0.2.11", "192.0.2.12", "192.0.2.21", "192.0.2.22", "gpu1", "gpu2"]);
    let [first, second, .., gpu] = &inventory.hosts[..] else { panic!() };
    assert_eq!((first.user.as_deref(), first.port), (Some("ops"), Some(2222)));
    assert_eq!(
        (second.user.as_deref(), second.port, second.nodename.as_deref()),
        (Some("root"), Some(22), Some("cp2"))
    );
    assert_eq!(second.join.as_ref().unwrap().to_string(), "198.51.100.11:6443");
    assert!(Arc::ptr_eq(&second.settings, &inventory.defaults));
    assert_eq!(first.settings.install.method, InstallMethod::Script("#!/bin/sh\ntrue\n".into()));

    let gpu = &gpu.settings;
    assert_eq!(json!(gpu.labels), json!({"node-role.kubernetes.io/edge": "", "size": "big"}));
    assert_eq!(json!(gpu.taints), json!([{"key": "gpu", "value": "true", "effect": "NoSchedule"}]));
    assert_eq!(gpu.packages, ["htop", "nvtop"]);
    assert_eq!(json!(gpu.runtime.config), json!({"a": {"b": 1, "c": 2}}));
    assert_eq!(gpu.install.method, InstallMethod::Script("echo ${KBS_VERSION}".into()));
    assert_eq!(gpu.hooks[&Hook::BeforeInstall], ["echo ${HOME}"]);
    assert_eq!(
        (gpu.files[0].mode, gpu.files[1].mode, &*gpu.files[1].content),
        (0o600, 0o644, &b"${USER} file-text"[..])
    );
    assert_eq!(gpu.ssh.known_hosts.as_deref(), Some(Path::new("/home/ops/later")));
    assert_eq!((gpu.ssh.jump.as_deref(), gpu.ssh.host_keys), (Some("a@bastion:2,b"), Some(HostKeys::Off)));
    assert_eq!(gpu.runtime.socket.as_deref(), Some("unix:///run/crio/crio.sock"));
    assert_eq!(json!(gpu.kubelet_args), json!({"max-pods": "200"}));
    assert_eq!(gpu.ignore_checks, ["numcpu", "swap"]);
    assert_eq!(gpu.storage.clients.len(), 8);
}

#[test]
fn a_files_commands_are_kept_as_written_and_only_counted_in_json() {
    let inventory = valid(
        "masters: a
files:
  - {path: /a, content: a, on_change: 'echo ${UNSET}'}
  - {path: /b, content: b, on_change: [first, 'echo ${HOME}']}
  - {path: /c, content: c}
",
    );
    let commands: Vec<_> = inventory.hosts[0].settings.files.iter().map(|file| &file.on_change).collect();
    assert_eq!(json!(commands), json!([["echo ${UNSET}"], ["first", "echo ${HOME}"], []]));
    let file = |path: &str, count: usize| json!({"path": path, "mode": "0644", "on_change": count});
    assert_eq!(resolved(&inventory)["hosts"][0]["files"], json!([file("/a", 1), file("/b", 2), file("/c", 0)]));
}

#[test]
fn cluster_settings_keep_their_types_and_order() {
    let inventory = every_key();
    let document = resolved(&inventory);
    assert_eq!(document["version"], "1.34.3");
    let manifests = json!([{"path": "apps/a/z.json"}, {"path": "apps/b.yaml"}, {"url": "https://example.com/app.yaml", "sha256": null}]);
    assert_eq!(document["manifests"], manifests);
    assert_eq!(document["charts"][1]["version"], "1.10");
    let values = json!({"n": 1, "s": "1", "b": true, "z": null, "t": "${X}", "adminPassword": "hunter2-chart"});
    assert_eq!(json!(inventory.charts[0].values), values);
    let flags =
        json!([{"name": "v", "value": "2"}, {"name": "profiling", "value": "false"}, {"name": "gone", "value": null}]);
    assert_eq!(inventory.kubeadm.cluster["apiServer"]["extraArgs"], flags);
    assert_eq!(inventory.kubeadm.init["nodeRegistration"]["kubeletExtraArgs"][0]["value"], "1.10");
    assert_eq!(inventory.kubeadm.patches.unwrap()["etcd+merge.yaml"], "file-text");
    assert_eq!(inventory.registry.auth["registry.example.com"].password.expose(), "hunter2-env");
}

#[test]
fn secrets_are_listed_and_never_resolved() {
    let inventory = every_key();
    let document = json!(resolved(&inventory)).to_string();
    assert!(!document.contains("hunter2") && !document.contains("file-text"), "{document}");
    for planted in ["hunter2-env", "hunter2-proxy", "hunter2-mount", "hunter2-chart", "hunter2-key"] {
        assert!(inventory.secrets.iter().any(|secret| secret.expose().contains(planted)), "{planted}");
    }
}

#[test]
fn a_pair_named_like_a_secret_is_listed_and_a_pointer_is_not() {
    let inventory = valid(
        "masters: a
storage: {mounts: {source: //nas/a, path: /a, type: cifs, options: 'credentials=/data/login'}}
kubeadm:
  cluster:
    controllerManager:
      extraEnvs: [{name: AWS_SECRET_ACCESS_KEY, value: hunter2-aws}, {name: AWS_REGION, value: eu-west-1}]
    apiServer:
      extraArgs:
        - {value: hunter2-oidc, name: oidc-client-secret}
        - {name: kubelet-client-key, value: /etc/kubernetes/pki/a.key}
        - {name: token-auth-file, value: tokens.csv}
",
    );
    let secrets: Vec<_> = inventory.secrets.iter().map(|secret| secret.expose()).collect();
    assert_eq!(secrets, ["hunter2-aws", "hunter2-oidc"]);
}

#[test]
fn no_error_shows_a_secret() {
    for text in [
        "registry: {auth: {r: {username: a, pasword: hunter2}}}",
        "registry: {auth: {r: {username: a, password: x,hunter2}}}",
        "registry: {auth: {r: 'a:hunter2'}}",
        "registry:\n  auth:\n    r:\n      password:\n        - hunter2",
        "registry:\n  auth:\n    r:\n      password: \"hunter2",
        "registry:\n  auth:\n    r:\n      password: *hunter2",
        "x-a: [&p hunter2, &l {bad: 1}]\nssh: *l\nregistry: {auth: {r: {username: a, password: *p}}}",
        "proxy: {http: 'socks://me:hunter2@proxy', htps: 1}",
        "proxy: {http: 'me:hunter2@proxy'}",
        "proxy: {http: 'http://me:hunter2 /@x@proxy:0'}",
        "manifests: ['ftp://example.com/a?sig=hunter2']",
        "workers: ['root:hunter2@node']",
        "ssh: {password: hunter2}",
        "files: {path: a, on_change: login hunter2, content: a}",
        "storage: {mounts: {source: a, path: /a, options: 'password=hunter2 x'}}",
        "certs:\n  ca: a\n  key: |\n    -----BEGIN PRIVATE KEY-----\n    hunter2",
        "ssh:\n  key: '-----BEGIN PRIVATE KEY----- hunter2'",
        "ssh:\n  key: |\n    -----BEGIN PRIVATE KEY-----\n    hunter2",
        "name: ${BAD}\nworkers: ['${BAD}', '${PASSWORD}', '${PASSWORD}']\ninstall: {script: '${BAD}'}",
    ] {
        let shown = format!("{:?}", problems(&format!("masters: a\n{text}\n")));
        assert!(!shown.contains("hunter2") && !shown.contains("s3cr3t"), "{shown}");
    }
}

#[test]
fn every_problem_comes_at_once_with_its_line() {
    let found = problems("masters: [a]\nworkrs: [b]\nssh:\n  port: 0\n  usr: ops\n");
    let places: Vec<_> = found.iter().map(|problem| problem.location.as_ref().unwrap()).collect();
    assert_eq!(places.iter().map(|place| (place.line, place.column)).collect::<Vec<_>>(), [(2, 1), (4, 9), (5, 3)]);
    assert_eq!(found[0].message, "unknown key `workrs` in the inventory. Did you mean `workers`?");
    assert_eq!(places[0].snippet, " --> <stdin>:2:1\n  |\n2 | workrs: [b]\n  | ^^^^^^");
    assert_eq!(problems("master: [a]").len(), 1);
}

#[test]
fn each_mistake_is_named() {
    for (text, expected) in [
        ("workers: [10.0.0.[21:29]]", "add quotes"),
        ("workers: [\n  10.0.0.[21:29]\n]", "add quotes"),
        ("ssh: {user: ${X}}", "add quotes"),
        ("ssh:\n\tuser: a", "not tabs"),
        ("name: ${MISSING}", "does not set MISSING"),
        ("name: ${A:-b}", "is written `${NAME}`"),
        ("name: a\nname: b", "duplicate key `name`"),
        ("---\nname: a", "one YAML document"),
        ("name: ../a", "cannot name a cluster"),
        ("user: ops", "`ssh.user`"),
        ("ssh: {password: a}", "passwords are not supported"),
        ("ssh: {jump: -oProxyCommand=x}", "is not a host"),
        ("ssh: {key: ./absent}", "cannot read"),
        ("version: 1.28", "1.29 or a later"),
        ("version: 1.33\ninstall: {version: 1.34.3}", "Remove one"),
        ("workers: {host: b, install: {version: 1.34.3}}", "one version"),
        ("install: {script: Cargo.toml, inline: a}", "cannot both"),
        ("install: {service_path: /etc/../a}", "absolute path"),
        ("api: {external: lb, vip: 192.0.2.9}", "cannot both"),
        ("api: {vip: 192.0.2.11}", "is the address of master"),
        ("workers: ['ops@192.0.2.11:22']", "master `192.0.2.11` (line 1) and as worker `192.0.2.11` (line 2)"),
        (
            "workers: [{host: a, nodename: N}, {host: b, nodename: n}]",
            "`a` (line 2) and worker `b` (line 2) have the same nodename",
        ),
        ("workers: {host: a, address: 192.0.2.11}", "same address"),
        ("workers: {host: 'n[1:2]', nodename: a}", "cannot share one `nodename`"),
        ("workers: {hosts: [a, b], address: 192.0.2.1}", "cannot share one `address`"),
        ("workers: {host: a, nodename: a_b}", "`nodename`"),
        ("workers: {labels: {a: b}}", "names no host"),
        ("workers: 192.0.2.300", "IPv4"),
        ("workers: n[9:1]", "count up"),
        ("ignore_checks: [Swap, Firewall]", "write `firewall: off`"),
        ("workers: {host: a, ignore_checks: 'swap, firewall'}", "write `firewall: off`"),
        ("workers: 10.100.0.1", "`network.services` (10.96.0.0/12 by default) overlaps"),
        ("network: {pods: 10.96.0.0/16}", "(10.96.0.0/16) overlaps `network.services` (10.96.0.0/12 by default)"),
        ("network: {nodes: 10.0.0.0/8}", "overlaps `network.nodes`"),
        ("network: {pods: [10.1.0.0/16, 10.2.0.0/16]}", "one IPv4 and one IPv6"),
        ("network: {pods: 'fd00::/56'}", "different IP families"),
        ("workers: n[1:256]", "room for 256 nodes"),
        ("labels: {a b: c}", "not a valid key"),
        ("taints: [a=b]", "not a taint"),
        ("packages: [--purge]", "not a package"),
        ("modules: ['a;b']", "not a kernel module"),
        ("sysctls: {a.b: \"1\\nc.d=2\"}", "one line"),
        ("kubelet_args: {v: '1 --x'}", "kubelet flag"),
        ("runtime: {config: '= 1'}", "not valid TOML"),
        ("files: {path: /a}", "`source` or `content`"),
        ("files: {path: /a, content: a, on_change: [{a: b}]}", "`files.on_change` takes one value"),
        ("storage: {local: {path: /a}}", "needs `size`"),
        ("certs: {ca: Cargo.toml}", "needs `key`"),
        ("security: on", "is not one of off"),
        ("security: [cis]", "takes a map"),
        ("security: {audit: {policy: Cargo.toml}}", "`Cargo.toml` is"),
        ("security: {oidc: {issuer: 'http://id.example.com', client_id: a}}", "starts with https://"),
        ("security: {oidc: {issuer: 'https://example.com/.well-known/x', client_id: a}}", "discovery document"),
        ("security: {oidc: {issuer: 'https://example.com'}}", "needs `client_id`"),
        ("backup: {to: backups}", "plain absolute path"),
        ("backup: {to: /tmp/backups}", "in /tmp, which the system empties"),
        ("backup: {to: /var/run/}", "which the system empties"),
        ("backup: {to: /dev/shm/a}", "which the system empties"),
        ("backup: {to: /etc/kubernetes/manifests}", "takes every file for a pod"),
        ("backup: {to: /var/lib/etcd/backups}", "a reset erases"),
        ("backup: {to: /data/k/a}\nkubelet_args: {root-dir: /data/k/}", "a reset erases"),
        ("backup: {to: /data/e}\nkubeadm: {cluster: {etcd: {local: {dataDir: /data/e}}}}", "a reset erases"),
        ("backup: {to: /srv/../tmp}", "plain absolute path"),
        ("backup: {to: //tmp}", "plain absolute path"),
        ("taints: [{key: a}]", "needs `effect`"),
        ("taints: [{key: a, effect: Never}]", "is not one of NoSchedule"),
        ("labels: [a]", "a list of `key=value`"),
        ("backup: {to: /a, every: 6}", "such as 6h"),
        ("backup: {to: /a, keep: 0}", "`off` keeps all"),
        ("backup: {to: 's3://b/p', s3: {access_key: a, secret_key: b}}", "needs `recipients`"),
        ("backup: {to: 's3://b/p', recipients: age1typo}", "needs `s3`"),
        ("backup: {recipients: AGE-SECRET-KEY-1QQQQ}", "the value is not a public key"),
        ("etcd: {ca: Cargo.toml}", "needs `endpoints`"),
        ("registry: {ca: Cargo.toml}", "no PEM certificate"),
        ("charts: {name: a, chart: --post-renderer, repo: 'https://example.com'}", "not a chart's name"),
        ("kubeadm: {cluster: {apiServer: {extraArgs: [a]}}}", "list of `{name, value}`"),
    ] {
        let found = problems(&format!("masters: 192.0.2.11\n{text}\n"));
        assert!(found.iter().any(|problem| problem.message.contains(expected)), "{text}: {found:?}");
        assert!(found.iter().all(|problem| problem.location.is_some()));
    }
    for text in ["", "# nothing", "---\n", "{}", "workers: [a]", "masters: []", "masters: ['${EMPTY}']"] {
        assert!(problems(text)[0].message.contains("masters"), "{text}");
    }
}

#[test]
fn a_folder_that_only_starts_like_an_unfit_one_takes_backups() {
    for folder in ["/tmpfs-free", "/var/lib/etcd-backups", "/srv/tmp", "/var/backups/kbs"] {
        assert_eq!(
            valid(&format!("masters: a\nbackup: {{to: {folder}}}")).backup.to,
            Some(Place::Folder(folder.into()))
        );
    }
}

#[test]
fn kubernetes_own_forms_mean_the_same_and_fit_the_schema() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    for (theirs, ours) in [
        (
            "taints: [{key: a/b, effect: NoSchedule}, {key: c, value: true, effect: NoExecute}]",
            "taints: ['a/b:NoSchedule', 'c=true:NoExecute']",
        ),
        ("taints: {key: a, value: '', effect: noschedule}", "taints: 'a:NoSchedule'"),
        ("sysctls: [{name: net.core.somaxconn, value: '4096'}]", "sysctls: {net.core.somaxconn: 4096}"),
        ("kubelet_args: [{name: v, value: 2}, --node-labels=a=b]", "kubelet_args: {v: 2, node-labels: a=b}"),
        ("labels: [zone=a, edge=, {key: b, value: c}]", "labels: {zone: a, edge: '', b: c}"),
    ] {
        let [theirs, ours] = [theirs, ours].map(|line| format!("masters: a\n{line}"));
        assert_eq!(valid(&theirs), valid(&ours));
        assert!(validator.is_valid(&serde_yaml::from_str::<Value>(&theirs).unwrap()), "{theirs}");
    }
}

#[test]
fn a_private_key_is_for_root_alone_unless_a_mode_is_given() {
    let key = "'-----BEGIN OPENSSH PRIVATE KEY-----'";
    let text = format!(
        "masters: a\nfiles: [{{path: /a, content: {key}}}, {{path: /b, content: {key}, mode: 0640}}, {{path: /c, content: key}}]"
    );
    let modes: Vec<_> = valid(&text).hosts[0].settings.files.iter().map(|file| file.mode).collect();
    assert_eq!(modes, [0o600, 0o640, 0o644]);
}

#[test]
fn what_is_probably_a_mistake_gets_one_warning() {
    for (text, words) in [
        ("masters: [a, b]", "two masters survive no loss"),
        ("masters: [a]\nworkers: [127.0.0.1]", "the machine that runs kbs"),
        ("masters: a\nignore_checks: [NumCPUs, Port-10250, Firewalld]", "`NumCPU`?"),
        (
            "masters: a\nkubeadm: {proxy: {ipvs: {strictArp: true}}}",
            "`ipvs.strictArp` in `kubeadm.proxy`. Did you mean `strictARP`?",
        ),
        ("masters: a\nkubeadm: {join: {nodeRegistration: {taints: [{key: a, efect: b}]}}}", "taints[0].efect"),
        ("masters: a\nkubeadm: {cluster: {maxPods: 200}}", "belongs under `kubeadm.kubelet`"),
    ] {
        let warnings = valid(text).warnings();
        assert!(warnings.len() == 1 && warnings[0].contains(words), "{text}: {warnings:?}");
    }
    for text in [
        "masters: [a, b]\netcd: {endpoints: 'https://192.0.2.5:2379'}",
        "masters: '127.0.0.1:2222'",
        "masters: a\nsecurity: {profile: cis}",
        "masters: a\nsecurity: off",
        "masters: a\nkubeadm: {kubelet: {failCgroupV1: false, gone: null, featureGates: {Any: true}, evictionHard: {a.b: c}}}",
    ] {
        assert_eq!(valid(text).warnings(), [""; 0], "{text}");
    }
}

#[test]
fn pasted_values_must_agree_with_each_host() {
    let found = |more: &str| valid(&format!("masters: [192.0.2.11, b]\nworkers: c\n{more}")).contradictions(KUBERNETES);
    for (text, words) in [
        ("proxy: {kind: KubeletConfiguration}", "Move it to `kubeadm.kubelet`"),
        ("kubelet: {apiVersion: kubeadm.k8s.io/v1beta4}", "not that of a KubeletConfiguration"),
        ("init: {nodeRegistration: {kubeletExtraArgs: {node-ip: 192.0.2.9}}}", "give 192.0.2.11"),
        ("init: {nodeRegistration: {criSocket: 'unix:///run/crio/crio.sock'}}", "`runtime.socket`"),
        ("join: {nodeRegistration: {name: b}}", "give c"),
        ("join: {controlPlane: {localAPIEndpoint: {advertiseAddress: 192.0.2.12}}}", "give b"),
        ("join: {discovery: {bootstrapToken: {apiServerEndpoint: a}}}", "makes its own"),
    ] {
        let found = found(&format!("kubeadm: {{{text}}}"));
        assert!(found.len() == 1 && found[0].contains(words), "{text}: {found:?}");
    }
    let init = "{kind: InitConfiguration, localAPIEndpoint: {advertiseAddress: 192.0.2.11}, \
                nodeRegistration: {criSocket: 'unix:///var/run/containerd/containerd.sock'}}";
    assert_eq!(found(&format!("kubeadm: {{init: {init}}}")), [""; 0]);
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let clean = "version: '1.30'\nprevent_sudo: true\ninstall:\n  inline: |\n    a\n    é\nmasters: [a]\nworkers:\n\
                 - {host: b, ssh: {port: 2}, labels: {k: v}}\n- {host: c, ssh: {port: 2}, labels: {k: v}}\n";
    let loose = "---\nx-base: &base {ssh: {port: '2'}, labels: {k: v}, host: z}\nversion: v1.30\nprevent_sudo: yes\n\
                 install: {inline: \"a\\r\\né\\n\"}\nmasters: ' a '\nname: ${EMPTY}\nworkers:\n\
                 - {<<: *base, host: b, join: ''}\n- {host: c, <<: [*base], address: ~}\n...\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        parse(&Source::read(file.path()).unwrap(), &env).unwrap()
    };
    let expected = read(clean.as_bytes());
    assert_eq!(resolved(&expected)["version"], "1.30");
    assert!(Arc::ptr_eq(&expected.hosts[1].settings, &expected.hosts[2].settings));
    for bytes in [
        loose.into(),
        clean.replace("'1.30'", "1.30").into(),
        windows.clone().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(clean, u16::to_le_bytes),
    ] {
        assert_eq!(read(&bytes), expected);
    }
}

#[test]
fn hosts_endpoints_and_names_from_the_command_line() {
    let hosts = |text| parse_hosts(text).unwrap().into_iter().map(|host| host.host).collect::<Vec<_>>();
    assert_eq!(hosts("n[08:10]"), ["n08", "n09", "n10"]);
    assert_eq!(hosts("r[a:b]-[1:3:2]"), ["ra-1", "ra-3", "rb-1", "rb-3"]);
    assert_eq!(hosts("ops@[2001:DB8::[1:2]]:22"), ["2001:db8::1", "2001:db8::2"]);
    assert_eq!(hosts("2001:db8::22"), ["2001:db8::22"]);
    assert_eq!("[::1]".parse::<Endpoint>().unwrap().to_string(), "[::1]:6443");
    assert_eq!("https://LB.example.com:443".parse::<Endpoint>().unwrap().to_string(), "lb.example.com:443");
    assert_eq!(valid_nodename("Node-1").unwrap(), "node-1");
    assert!(valid_nodename("node_1").unwrap_err().contains("`nodename`"));
}

#[test]
fn ten_thousand_hosts_in_four_megabytes_are_accepted() {
    let padding = "x".repeat(400);
    let workers: String = (0..10_000).map(|n| format!("- {{host: n{n}, labels: {{n: v{n}}}}} # {padding}\n")).collect();
    let text = format!("masters: m\nnetwork: {{pods: 100.64.0.0/10}}\nworkers:\n{workers}");
    assert!(text.len() > 4 << 20);
    assert_eq!(valid(&text).hosts.len(), 10_001);
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let laughs: String = (1..30).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let chain: String = (1..100).map(|n| format!("x-{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let own_labels: String = (0..2000).map(|n| format!("- {{host: n{n}, labels: {{a: v{n}}}}}\n")).collect();
    for text in [
        format!("x-0: &a0 a\n{laughs}"),
        format!("x-0: &a0 a\n{chain}"),
        format!("x-0: {}a", "- ".repeat(10_000)).replace("x-0: ", "x-0:\n"),
        format!("x-0: [[{}]]", "a,".repeat(1_000_000)),
        format!("hooks: {{after_join: {}}}\nworkers:\n{own_labels}", "a".repeat(500_000)),
        "workers: n[0:4294967295]".into(),
        "workers: n[1:999]-[1:999]-[1:999]".into(),
        "workers: ['a[1:15000]', 'b[1:15000]']".into(),
    ] {
        let found = problems(&format!("masters: m\n{text}"));
        assert!(found.iter().any(|problem| problem.message.contains("limit")), "{found:?}");
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 32).unwrap();
    assert!(Source::read(huge.path()).unwrap_err().0[0].message.contains("limit of 8 MiB"));
    let unknown: String = (0..500).map(|n| format!("k{n}: 1\n")).collect();
    assert_eq!(problems(&unknown).len(), limits::PROBLEMS + 1);
}

/// Parses the first of these files, in a folder that is gone afterwards.
fn of_files(files: &[(&str, &str)]) -> Result<Inventory, Vec<Problem>> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let source = Source::read(&folder.path().join(files[0].0)).unwrap();
    parse(&source, &env).map_err(|failure| {
        assert_eq!(failure.exit(), Exit::Usage);
        failure.0
    })
}

#[test]
fn an_included_file_lies_under_the_one_that_names_it() {
    let pairs = [
        ("name: a\nlabels: [x=1, y=1]", "name: b\nlabels: {y: 2}", "name: b\nlabels: {x: 1, y: 2}"),
        ("name: a\nssh: {user: u}", "name: ''\nssh: {port: 2}", "name: a\nssh: {user: u, port: 2}"),
        (
            "packages: a\nhooks: {after_join: x}",
            "packages: b\nhooks: {after_join: x}",
            "packages: [a, b]\nhooks: {after_join: [x, x]}",
        ),
        (
            "api: {alt_names: [a, b], vip: 192.0.2.9}",
            "api: {alt_names: b, external: lb}",
            "api: {alt_names: [a, b], external: lb}",
        ),
        (
            "files: {path: /a, content: x, mode: '600'}",
            "files: {path: /a, content: y}",
            "files: {path: /a, content: y}",
        ),
        ("taints: a=1:NoSchedule", "taints: a=2:NoSchedule", "taints: a=2:NoSchedule"),
        (
            "install: {version: 1.33, script: gone}",
            "version: 1.34\ninstall: {inline: x}",
            "version: 1.34\ninstall: {inline: x}",
        ),
        ("network: {pods: 10.1.0.0/16}", "network: {pods: 10.2.0.0/16}", "network: {pods: 10.2.0.0/16}"),
        ("runtime: {config: 'a.x = 1'}", "runtime: {config: 'a.y = 2'}", "runtime: {config: 'a = {x = 1, y = 2}'}"),
        (
            "gates: a\nbackup: {keep: 2}\nsecurity: off",
            "gates: off\nbackup: off\nsecurity: {audit: true}",
            "backup: off\nsecurity: {audit: true}",
        ),
        (
            "registry: {auth: {r.io: {username: u}}}",
            "registry: {auth: {r.io: {password: '${PASSWORD}'}}}",
            "registry: {auth: {r.io: {username: u, password: '${PASSWORD}'}}}",
        ),
        (
            "charts: [{name: a, chart: 'oci://r/a', version: 1.0.0}, {name: b, chart: 'oci://r/b'}]",
            "charts: {name: a, chart: 'oci://r/a', version: 2.0.0}",
            "charts: [{name: a, chart: 'oci://r/a', version: 2.0.0}, {name: b, chart: 'oci://r/b'}]",
        ),
        (
            "kubeadm: {cluster: {apiServer: {certSANs: [a], extraArgs: {v: 1, x: 1}}}, kubelet: {clusterDNS: [a], maxPods: 9}}",
            "kubeadm: {cluster: {apiServer: {certSANs: [b], extraArgs: [{name: v, value: null}]}}, kubelet: {clusterDNS: [b]}}",
            "kubeadm: {cluster: {apiServer: {certSANs: [a, b], extraArgs: {x: 1, v: null}}}, kubelet: {clusterDNS: [b], maxPods: 9}}",
        ),
        (
            "workers: [{pool: db, kubelet: {maxPods: 50}}, a]",
            "workers: [b, {pool: db, hosts: c, labels: {x: 1}}]",
            "workers: [{pool: db, hosts: c, labels: {x: 1}, kubelet: {maxPods: 50}}, a, b]",
        ),
    ];
    for (under, over, same) in pairs {
        let merged = of_files(&[("top", &format!("include: common\nmasters: m\n{over}")), ("common", under)]).unwrap();
        let expected = valid(&format!("masters: m\n{same}"));
        assert_eq!(Inventory { folder: expected.folder.clone(), included: Vec::new(), ..merged }, expected, "{over}");
    }
}

#[test]
fn a_file_counts_once_and_its_paths_start_from_its_own_folder() {
    let inventory = of_files(&[
        (
            "prod/inventory.yaml",
            "include: [../shared/a.yaml, '../shared/${NODE}.yaml', empty]\nmanifests: [own.yaml, ../app.yaml]",
        ),
        (
            "shared/a.yaml",
            "\u{feff}include: ../base.yaml\r\nname: a\r\nmanifests: [../prod/first.yaml, ../app.yaml]\r\n",
        ),
        ("shared/n1.yaml", "include: ./../base.yaml\nfiles: {path: /etc/motd, source: motd}\nhooks: {after_join: n1}"),
        ("base.yaml", "name: base\nmasters: m\nhooks: {after_join: base}"),
        ("prod/empty", "# nothing yet\n"),
        ("shared/motd", "hello"),
        ("prod/own.yaml", ""),
        ("prod/first.yaml", ""),
        ("app.yaml", ""),
    ])
    .unwrap();
    let settings = &inventory.hosts[0].settings;
    assert_eq!((inventory.name(), &*settings.files[0].content), ("a", &b"hello"[..]));
    assert_eq!(settings.hooks[&Hook::AfterJoin], ["base", "n1"]);
    assert!(inventory.folder.ends_with("prod"), "the kubeconfig goes beside the inventory itself");
    // As if the inventory named them itself, so that moving one to a shared file retires nothing.
    assert_eq!(
        json!(inventory.manifests),
        json!([{"path": "first.yaml"}, {"path": "../app.yaml"}, {"path": "own.yaml"}])
    );
}

#[test]
fn a_problem_names_its_own_file_and_line() {
    let half = format!("x-a: '{}'", "a".repeat(limits::FILE_BYTES / 2));
    let many = format!("x-a: &a [{}]\nx-b: [{}]", "a,".repeat(1000), "*a,".repeat(limits::VALUES / 2000));
    for (top, common, place, words) in [
        ("", "name: a\n\nlabls: {}", "common:3", "Did you mean `labels`"),
        ("", "name: [a", "common:2", "not valid YAML"),
        ("", "name: ${UNSET}", "common:1", "does not set UNSET"),
        ("", "\nmanifests: gone.yaml", "common:2", "the included file's folder"),
        ("", "registry: {auth: {r.io: {username: u}}}", "common:1", "needs `password`"),
        ("", "\n\n\nworkers: m", "common:4", "top) and as worker `m` (line 4 of "),
        ("", "include: gone", "common:1", "cannot include `gone`"),
        ("", "include: .", "common:1", "not a regular file"),
        ("", "include: '-'", "common:1", "cannot include `-`"),
        ("", "\ninclude: top", "common:2", "in a circle"),
        ("", "include: common", "common:1", "in a circle"),
        ("", "hunter2", "top:1", "not a map"),
        ("", "registry: {auth: {r.io: {username: u, password: &p hunter2}}}\nname: [*p]", "common:2", "one value"),
        ("", "x-p: &p hunter2\nregistry: {auth: {r.io: {username: u, password: *p, usr: u}}}", "common:2", "`usr`"),
        (&half, &half, "common:1", "all its files together"),
        (&many, &many, "common:2", "all its files together"),
    ] {
        let found =
            of_files(&[("top", &format!("include: common\nmasters: m\n{top}")), ("common", common)]).unwrap_err();
        let [Problem { message, location: Some(at), .. }] = &found[..] else { panic!("{found:?}") };
        assert!(format!("{}:{}", at.file, at.line).ends_with(place) && message.contains(words), "{found:?}");
        assert!(!format!("{found:?}").contains("hunter2"), "{found:?}");
    }
}

#[test]
fn a_pool_has_a_label_and_its_own_kubelet_settings() {
    let inventory = valid(
        "masters: m\nkubelet: {maxPods: 99, evictionHard: {a: 1}}\nworkers:\n- {pool: spare}\n- {pool: web, hosts: w}\n\
         - {pool: db, kubelet: {maxPods: 50, maxPod: 1}, hosts: [a, {host: b, kubelet: {evictionHard: {b: 2}}}]}",
    );
    let labels = inventory.hosts.iter().map(|host| host.settings.labels.get(POOL_LABEL).map(String::as_str));
    assert_eq!(Vec::from_iter(labels), [None, Some("web"), Some("db"), Some("db")]);
    let last = &resolved(&inventory)["hosts"][3];
    assert_eq!(last["pool"], "db");
    assert_eq!(last["kubelet"], json!({"maxPods": 50, "maxPod": 1, "evictionHard": {"a": 1, "b": 2}}));
    assert!(matches!(&inventory.warnings()[..], [one] if one.contains("`maxPod` in `kubelet`")));
    for (text, words) in [
        ("workers: [{pool: a, hosts: x}, {pool: a, hosts: y}]", "also the `pool` on line 2"),
        ("workers: {pool: masters, hosts: x}", "Pick another name"),
        ("workers: {pool: a b, hosts: x}", "not a valid value"),
        ("workers: {hosts: {host: x, pool: a}}", "unknown key `pool`"),
        ("kubelet: {serverTLSBootstrap: true}", "Move it to `kubeadm.kubelet`"),
    ] {
        assert!(problems(&format!("masters: m\n{text}"))[0].message.contains(words), "{text}");
    }
}

#[test]
fn the_examples_are_valid_and_fit_the_schema() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    let fits = |text: &str| validator.is_valid(&serde_yaml::from_str::<Value>(text).unwrap());
    let add_ons = ["cilium", "calico", "load-balancer", "gateway", "local-path", "metrics", "gpu"];
    for name in ["single-node", "ha", "bastion", "air-gap", "storage"].into_iter().chain(add_ons) {
        let source = Source::read(&in_repository(&format!("inventories/{name}.yaml"))).unwrap();
        parse(&source, &|_| None).unwrap();
        assert!(fits(&source.text), "{name}");
    }
    assert_eq!(valid(&starter()).hosts.len(), 3);
    assert!(fits(&starter()) && fits(EVERY_KEY) && fits("masters: a\nx-any: 1"));
    let half_a_login = "registry: {auth: {r.io: {username: u}}}";
    assert!(fits(&format!("include: a\n{half_a_login}")) && !fits(&format!("masters: a\n{half_a_login}")));
    assert!(fits("include: []\nworkers: {pool: a, kubelet: {maxPods: 1}}") && !fits("include: a\nfiles: {content: a}"));
    for text in ["workers: a", "masters: a\nworker: b", "masters: [{host: a, ssh: {usr: b}}]", "masters: a\ncloud: aws"]
    {
        assert!(!fits(text), "{text}");
    }
}

#[test]
fn the_schema_describes_every_key() {
    fn count(schema: &Value) -> usize {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let own = properties.inspect(|(name, key)| assert!(key["description"].is_string(), "{name}")).count();
        let inner = schema.as_object().into_iter().flat_map(|map| map.values());
        own + inner.chain(schema.as_array().into_iter().flatten()).map(count).sum::<usize>()
    }
    assert!(count(&schema()) > 100);
}

#[test]
fn the_reference_lists_the_keys_as_they_are() {
    let path = in_repository("docs/reference/inventory.md");
    let page = fs::read_to_string(&path).unwrap();
    let (prose, tables) = page.split_once("-->\n").unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, format!("{prose}-->\n{}", key_reference())).unwrap();
    }
    assert!(tables == key_reference(), "run `UPDATE_DOCS=1 cargo test --test inventory`");
}

#[test]
fn kubespray_inventories_are_imported() {
    let ini = "[all]\nnode1 ansible_host=192.0.2.11 ip=198.51.100.11 ansible_password=hunter2 # first\n\
               bastion ansible_host=192.0.2.1 ansible_user=jump\n[all:vars]\nansible_user=ops\n\
               [kube_control_plane]\nnode1\n[etcd:children]\nkube_control_plane\n[kube_node]\nnode1\n\
               [kube_node:children]\ngpu\n[gpu]\ngpu[1:2]\n[gpu:vars]\nnode_labels={'gpu': 'a100'}\n";
    let yaml = "all:\n  vars: {ansible_user: ops}\n  hosts:\n\
                \x20   node1: {ansible_host: 192.0.2.11, ip: 198.51.100.11, ansible_password: hunter2}\n\
                \x20   bastion: {ansible_host: 192.0.2.1, ansible_user: jump}\n  children:\n\
                \x20   kube-master: {hosts: {node1: }}\n    kube-node:\n      hosts: {node1: }\n      children:\n\
                \x20       gpu: {hosts: {'gpu[1:2]': }, vars: {node_labels: {gpu: a100}}}\n";
    let expected = valid(
        "network: {cni: calico}\nssh: {user: ops, jump: jump@192.0.2.1}\nworkers: {host: 'gpu[1:2]', labels: {gpu: a100}}\n\
         masters: {host: 192.0.2.11, nodename: node1, address: 198.51.100.11, schedulable: true}",
    );
    for text in [ini, yaml] {
        let imported = from_ansible(text, None, KUBERNETES).unwrap().text;
        assert_eq!(valid(&imported), expected, "{imported}");
        assert!(!imported.contains("hunter2"));
    }
    assert!(from_ansible("[web]\na\n", None, KUBERNETES).unwrap_err().0[0].message.contains("kube_control_plane"));
    assert!(
        from_ansible("[masters]\na ansible_host=-oX\n", None, KUBERNETES).unwrap_err().0[0]
            .message
            .contains("not a host")
    );
}

#[test]
fn terraform_outputs_are_imported() {
    let outputs = json!({
        "control_plane_ids": {"value": ["i-1"]},
        "control_plane_private_ips": {"value": ["10.100.0.11"]},
        "control_plane_public_ips": {"value": ["192.0.2.11"]},
        "ssh_user": {"value": "ops"},
        "workers": {"value": {"w1": "192.0.2.21", "w2": {"public_ip": "192.0.2.22", "private_ip": "10.100.0.22"}}},
    });
    let expected = valid(
        "ssh: {user: ops}\nnetwork: {pods: 172.20.0.0/16, services: 172.21.0.0/16}\n\
         masters: {host: 192.0.2.11, address: 10.100.0.11}\n\
         workers: [{host: 192.0.2.21, nodename: w1}, {host: 192.0.2.22, nodename: w2, address: 10.100.0.22}]",
    );
    assert_eq!(valid(&from_terraform(&outputs.to_string()).unwrap().text), expected);
    assert!(from_terraform("{}").unwrap_err().0[0].message.contains("`masters`"));
    assert!(from_terraform("a = 1").unwrap_err().0[0].message.contains("terraform output -json"));
}
