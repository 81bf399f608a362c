//! Settings that a program would take without a word, and that do harm or nothing.

use crate::simulation::{PACE, Site};
use crate::{refused, step, values, waits_for};
use kbs::base::{Exit, Version};
use kbs::cluster::upgrade::{Request, hops};
use kbs::facts::CONTAINERD_CONFIG;
use kbs::graph::Plan;
use kbs::host::fields::Question;
use kbs::model::{Setting, World};

const MISSPELT: &str =
    "kubeadm: {kubelet: {systemReserve: {cpu: 100m}}, proxy: {mode: ipvs}, join: {timeouts: {discovery: 1m}}}";

fn runtime(config: &str) -> String {
    format!("runtime:\n  config: |\n    {config}")
}

#[test]
fn a_members_containerd_keeps_its_places() {
    for (config, words) in [
        ("root = '/data'", "`root` from /var/lib/containerd to /data"),
        ("state = '/data'", "`state`"),
        ("plugins.'io.containerd.grpc.v1.cri'.containerd.snapshotter = 'zfs'", "overlayfs to zfs"),
        ("plugins.'io.containerd.snapshotter.v1.overlayfs'.root_path = '/data'", "its default to /data"),
    ] {
        let mut site = Site::running(1, 1, "");
        site.configure(&runtime(config));
        let survey = site.survey();
        refused(survey.up(), Exit::Refused, words);
        refused(survey.up(), Exit::Refused, "`kbs drain 10.0.0.2 --no-save`");
        refused(survey.upgrade(survey.setting()), Exit::Refused, words);

        let mut site = Site::running(1, 1, &runtime(config));
        site.hosts[1].noted.insert("file binary /usr/local/bin/containerd".into());
        site.settle();
        assert_eq!(site.survey().up().unwrap().changes().count(), 0, "{config}");
        site.hosts[1].system.files.remove(CONTAINERD_CONFIG);
        step(&site.survey().up().unwrap(), 1, "containerd");
        site.configure(&runtime("oom_score = 1"));
        refused(site.survey().up(), Exit::Refused, "would lose the containers");
    }
    let mut site = Site::running(1, 1, "");
    site.configure(&runtime("root = '/var/lib/containerd/'"));
    step(&site.survey().up().unwrap(), 1, "containerd");
}

/// As NVIDIA's toolkit does it: with no comments, in another layout, and with its own settings.
fn rewrite_config(site: &mut Site, change: impl Fn(String) -> String) {
    let file = site.hosts[0].system.files.get_mut(CONTAINERD_CONFIG).unwrap();
    let lines = file.text.as_ref().unwrap().lines().filter(|line| !line.starts_with('#'));
    let text = change(lines.map(|line| format!("  {line}\n")).collect());
    (file.sha256, file.text) = (kbs::base::sha256(&text), Some(text));
}

#[test]
fn a_config_that_another_tool_rewrote_is_compared_by_meaning() {
    const RUNTIMES: &str = "plugins.'io.containerd.cri.v1.runtime'.containerd";
    let written = |site: &Site| site.hosts[0].system.text(CONTAINERD_CONFIG).unwrap().to_owned();
    for is_kbss in [true, false] {
        let mut site = Site::running(1, 0, "");
        site.hosts[0].noted.extend(is_kbss.then(|| "file binary /usr/local/bin/containerd".into()));
        site.configure(&runtime(&format!("{RUNTIMES}.runtimes.kata.runtime_type = 'io.containerd.kata.v2'")));
        site.settle();
        rewrite_config(&mut site, |text| {
            text.replace("*.toml\"", "*.toml\", '/run/nvidia/*.toml'")
                .replace("imports = [", "imports = ['/opt/a.toml', ")
                + &format!("[{RUNTIMES}]\ndefault_runtime_name = 'nvidia'\n")
                + &format!("[{RUNTIMES}.runtimes.nvidia]\nruntime_type = 'io.containerd.runc.v2'\n")
        });
        assert_eq!(site.survey().up().unwrap().changes().count(), 0, "{}", written(&site));

        rewrite_config(&mut site, |text| text.replace("SystemdCgroup = true", "SystemdCgroup = false"));
        step(&site.survey().up().unwrap(), 0, "containerd");
        site.configure(&runtime("oom_score = 1"));
        site.settle();
        let text = written(&site);
        for kept in ["SystemdCgroup = true", "/run/nvidia", "runtimes.nvidia]", "default_runtime_name = \"nvidia\""] {
            assert!(text.contains(kept), "{text}");
        }
        assert_eq!(text.contains("kata"), !is_kbss, "{text}");
    }
}

#[test]
fn what_would_undo_another_key_is_refused_on_any_host() {
    let cri = "plugins.'io.containerd.grpc.v1.cri'";
    for (config, words) in [
        (
            format!("{cri}.registry.mirrors.'docker.io'.endpoint = ['https://a.example.com']"),
            "`registry.mirrors` table",
        ),
        (format!("{cri}.registry.configs.a.tls.insecure_skip_verify = true"), "tls` table"),
        (format!("{cri}.registry.config_path = '/etc/docker/certs.d'"), "`config_path`"),
        (format!("{cri}.containerd.runtimes.runc.options.SystemdCgroup = false"), "cgroup driver"),
        ("disabled_plugins = ['cri']".into(), "which the kubelet needs"),
        ("grpc.address = '/run/k3s/containerd.sock'".into(), "socket"),
    ] {
        let settings = format!("registry: {{mirrors: {{quay.io: 'https://b.example.com'}}}}\n{}", runtime(&config));
        refused(Site::fresh(1, 0, &settings).survey().up(), Exit::Refused, words);
    }
}

#[test]
fn a_key_that_a_host_has_at_0644_only_gets_its_mode() {
    let file = |mode: &str| format!("files: [{{path: /etc/a.key, content: '-----BEGIN PRIVATE KEY-----', {mode}}}]");
    let mut site = Site::running(1, 0, &file("mode: '0644'"));
    site.configure(&file(""));
    assert!(values(&site.survey().up().unwrap(), 0, "files").starts_with("600 mode "));
}

#[test]
fn nothing_changes_on_a_new_host_before_kubeadm_has_been_asked() {
    let mut site = Site::fresh(1, 1, MISSPELT);
    site.hosts[0].system.commands.insert("curl".into(), "/usr/bin/curl".into());
    let plan = site.survey().up().unwrap();
    let asked = step(&plan, 0, "fields");
    assert!(waits_for(&plan, asked, step(&plan, 0, "fetch")));
    assert!((0..plan.steps.len()).all(|id| !plan.steps[id].changes || waits_for(&plan, id, asked)));

    let plan = Site::fresh(1, 1, &format!("{MISSPELT}\ninstall: {{inline: 'true'}}")).survey().up().unwrap();
    let asked = step(&plan, 0, "fields");
    assert!(waits_for(&plan, asked, step(&plan, 0, "kubernetes")) && waits_for(&plan, step(&plan, 0, "init"), asked));
}

#[test]
fn only_kubeadms_own_word_refuses_a_field() {
    let mut site = Site::fresh(1, 1, "kubeadm: {kubelet: {maxPods: 50}}");
    site.version = Version::new(1, 30, 0);
    site.settle();
    assert!(Question::for_member(&site.survey().world()).is_none());
    site.configure(MISSPELT);
    let question = Question::for_member(&site.survey().world()).unwrap();
    assert_eq!((question.host, question.script.value("documents").unwrap().lines().count()), (0, 2));
    assert_eq!(question.verdict(""), Ok(()));
    let said = "0 strict decoding error: unknown field \"timeouts\"\n1 strict decoding error: unknown field \"systemReserve\"\n";
    let problem = question.verdict(said).unwrap_err();
    assert_eq!(problem.exit, Exit::Refused);
    for words in
        ["1.30.0 has no field `timeouts` in `kubeadm.join`. It came with a later", "Did you mean `systemReserved`?"]
    {
        assert!(problem.message.contains(words), "{problem}");
    }
}

#[test]
fn an_upgrade_asks_the_targets_kubeadm_and_one_that_has_begun_downloads_none() {
    let mut site = Site::fresh(1, 0, "");
    site.version = Version::new(1, 30, 0);
    site.settle();
    site.hosts[0].system.commands.insert("curl".into(), "/usr/bin/curl".into());
    site.configure(MISSPELT);
    let survey = site.survey();
    let setting = Setting { version: Version::new(1, 31, 0), ..survey.setting() };
    let request = Request { scope: Default::default(), pace: PACE };
    let checked = |strict| {
        let world = World::new(&survey.inventory, &survey.facts, setting);
        hops::check(&[world], &request, &Default::default(), strict).unwrap()
    };
    let said = "0 unknown field \"timeouts\"\n1 unknown field \"systemReserve\"\n";
    let refusal = |plan: &Plan| {
        plan.steps[step(plan, 0, "fields")].does::<Question>().unwrap().verdict(said).unwrap_err().message
    };

    let plan = checked(true);
    assert!(waits_for(&plan, step(&plan, 0, "fields"), step(&plan, 0, "fetch")) && plan.changes().count() == 0);
    assert!(refusal(&plan).contains("1.31.0 has no field `systemReserve`"));

    let plan = checked(false);
    assert_eq!(plan.steps.len(), 1);
    assert!(refusal(&plan).contains("`systemReserve`") && !refusal(&plan).contains("`timeouts`"));
}

#[test]
fn old_style_mirrors_stay_where_the_inventory_has_none_of_its_own() {
    let config =
        "plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.'docker.io'.endpoint = ['https://a.example.com']";
    assert_eq!(Site::running(1, 0, &runtime(config)).survey().up().unwrap().changes().count(), 0);
}
