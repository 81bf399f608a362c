//! Encryption's stages, cut off at every step and followed by every other wish.

use crate::simulation::{Link, Site};
use kbs::base::Problem;
use kbs::base::secret::Secret;
use kbs::cluster::membership::join::init_script;
use kbs::cluster::notes::Patch;
use kbs::cluster::security::encryption::{self, Reading, Request};
use kbs::cluster::security::keys::{self, Key};
use kbs::facts::{API_MANIFEST, ENCRYPTION_CONFIG, ENCRYPTION_FLAG};
use kbs::graph::{Plan, Step};
use kbs::kube::{Component, static_pod};
use kbs::model::spec::api_flag;
use kbs::remote::Script;

const DECLINED: &str = "security: {encrypt_secrets: false}";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wish {
    On,
    Off,
    Rotate,
}

#[derive(Clone)]
struct Cluster {
    site: Site,
    /// The file that each master's API server runs with.
    files: Vec<Option<String>>,
    /// The keys that some Secret is stored under.
    stored: Vec<Key>,
    runs: usize,
}

impl Cluster {
    fn plain() -> Self {
        let site = Site::running(2, 0, DECLINED);
        Self { site, files: vec![None; 2], stored: vec![Key::Identity], runs: 0 }
    }

    fn encrypted() -> Self {
        let mut cluster = Self::plain();
        cluster.run(Wish::On, usize::MAX);
        cluster
    }

    fn keys(&self, master: usize) -> Vec<Key> {
        self.files[master].as_ref().map_or(vec![Key::Identity], |text| keys::parse(text).unwrap())
    }

    fn plan(&self, wish: Wish, lost: &[usize]) -> Result<Plan, Problem> {
        let mut survey = self.site.survey();
        survey.inventory.security.encrypt_secrets = Some(wish != Wish::Off);
        for (host, file) in survey.facts.hosts.iter_mut().zip(&self.files) {
            let Ok(host) = host else { continue };
            let bare = static_pod::without_flag(host.static_pod(Component::ApiServer).unwrap(), ENCRYPTION_FLAG);
            let flag = file.as_ref().map(|_| (ENCRYPTION_FLAG, ENCRYPTION_CONFIG));
            let pod = static_pod::with_values(bare, flag.as_slice());
            host.files.get_mut(API_MANIFEST).unwrap().text = Some(kbs::base::yaml(&pod));
            let process = host.vitals.processes.get_mut(&Component::ApiServer).unwrap();
            process.arguments = static_pod::arguments(&pod).into_iter().map(Into::into).collect();
        }
        let (world, rotate) = (survey.world(), wish == Wish::Rotate);
        let read = |master: usize| {
            let file = self.files[master].clone().filter(|_| !lost.contains(&master)).map(Secret::new);
            (master, Reading { file, fresh: Secret::new(format!("random-{}", self.runs)) })
        };
        let readings = encryption::to_read(&world, rotate).into_iter().map(read).collect();
        encryption::plan(&world, &readings, &Request { rotate, may_change: &|_| true })
    }

    fn perform(&mut self, step: &Step) {
        if let Some((master, text)) = step.host.zip(step.does::<Script>().and_then(|script| script.value("keys"))) {
            self.files[master] = Some(text.to_owned()).filter(|text| !text.is_empty());
        }
        if let Some(Patch { patches, notes }) = step.does() {
            let stored = &mut self.site.clusters[0].stored;
            stored.settings.extend(notes.clone());
            for (_, patch) in patches {
                stored.config = serde_yaml::from_str(patch["data"]["ClusterConfiguration"].as_str().unwrap()).unwrap();
            }
        }
        if step.name == "secrets" {
            self.stored.clear();
        }
        // Clients write through every master all the time.
        for master in 0..self.files.len() {
            let writer = self.keys(master).remove(0);
            self.stored.extend((!self.stored.contains(&writer)).then_some(writer));
        }
        for master in 0..self.files.len() {
            let keys = self.keys(master);
            assert!(self.stored.iter().all(|key| keys.contains(key)), "{master} cannot read after `{}`", step.summary);
            // A master that joins now gets the ConfigMap's flag, and this one's file.
            let has_flag = api_flag(&self.site.clusters[0].stored.config, ENCRYPTION_FLAG).is_some();
            assert!(
                if has_flag { self.files[master].is_some() } else { self.stored == [Key::Identity] },
                "{}",
                step.summary
            );
        }
    }

    /// Returns whether it got to its end within `changes`.
    fn run(&mut self, wish: Wish, changes: usize) -> bool {
        let plan = self.plan(wish, &[]).unwrap();
        plan.changes().take(changes).for_each(|step| self.perform(step));
        self.runs += 1;
        plan.changes().count() <= changes
    }
}

#[test]
fn every_master_reads_every_secret_wherever_a_run_is_cut_off() {
    for (start, wish) in
        [(Cluster::plain(), Wish::On), (Cluster::encrypted(), Wish::Rotate), (Cluster::encrypted(), Wish::Off)]
    {
        for cut in 0.. {
            let mut halfway = start.clone();
            let is_done = halfway.run(wish, cut);
            for (next, again) in
                [Wish::On, Wish::Off, Wish::Rotate].into_iter().flat_map(|next| [(next, 0), (next, 3), (next, 6)])
            {
                let mut cluster = halfway.clone();
                let is_finished = cluster.run(next, again) || cluster.run(next, usize::MAX);
                assert!(is_finished);
                let settled = if next == Wish::Off { Wish::Off } else { Wish::On };
                assert_eq!(cluster.plan(settled, &[]).unwrap().steps.len(), 0, "{wish:?} cut at {cut}, then {next:?}");
                let [only] = &cluster.stored[..] else {
                    panic!("{wish:?} cut at {cut}, then {next:?}: {:?}", cluster.stored)
                };
                assert_eq!(*only == Key::Identity, next == Wish::Off);
                assert!(
                    (0..2).all(|master| cluster.keys(master).iter().all(|key| key == only || *key == Key::Identity))
                );
                if wish == Wish::Rotate && cut > 0 && next != Wish::Off {
                    assert_ne!(only.name(), "kbs-1", "a rotation that was cut at {cut} ended under the old key");
                }
                if next == wish && !is_done && wish != Wish::Off {
                    assert_eq!(only.name(), if wish == Wish::On { "kbs-1" } else { "kbs-2" }, "a rerun made a new key");
                }
            }
            if is_done {
                break;
            }
        }
    }
}

#[test]
fn only_decryption_asks() {
    let asks = |cluster: Cluster, wish| cluster.plan(wish, &[]).unwrap().consent().count();
    assert_eq!(asks(Cluster::encrypted(), Wish::Off), 1);
    assert_eq!(asks(Cluster::encrypted(), Wish::Rotate) + asks(Cluster::plain(), Wish::On), 0);
}

#[test]
fn a_lost_file_is_written_from_the_others_and_never_from_a_new_key() {
    let cluster = Cluster::encrypted();
    let plan = cluster.plan(Wish::On, &[1]).unwrap();
    let first = plan.steps.iter().find(|step| step.host.is_some()).unwrap();
    assert_eq!((first.host, first.does::<Script>().unwrap().value("keys")), (Some(1), cluster.files[0].as_deref()));
    for wish in [Wish::On, Wish::Off, Wish::Rotate] {
        assert!(cluster.plan(wish, &[0, 1]).err().unwrap().message.contains("no master has the key"));
    }
}

#[test]
fn nothing_changes_while_a_master_is_away_or_outside_etcd() {
    let mut cluster = Cluster::encrypted();
    let mut fallen_out = cluster.clone();
    cluster.site.hosts[1].link = Link::NoLogin;
    fallen_out.site.tie(1).etcd = crate::simulation::Etcd::Alone;
    fallen_out.site.clusters[0].seats.pop();
    for cluster in [cluster, fallen_out] {
        assert_eq!(cluster.plan(Wish::On, &[]).unwrap().steps.len(), 0);
        for wish in [Wish::Off, Wish::Rotate] {
            assert!(cluster.plan(wish, &[]).err().unwrap().message.contains("does not reach 10.0.0.2"));
        }
    }
}

#[test]
fn a_configuration_with_a_kms_is_left_alone() {
    let mut cluster = Cluster::encrypted();
    cluster.files.fill(Some("resources: [{resources: [secrets], providers: [{kms: {name: vault}}]}]".into()));
    assert_eq!(cluster.plan(Wish::On, &[]).unwrap().steps.len(), 0);
    for wish in [Wish::Off, Wish::Rotate] {
        assert!(cluster.plan(wish, &[]).err().unwrap().message.contains("has a KMS"));
    }
}

#[test]
fn a_new_cluster_is_encrypted_unless_the_inventory_declines_or_has_keys_of_its_own() {
    let flag = |value| format!("kubeadm: {{cluster: {{apiServer: {{extraArgs: {{{ENCRYPTION_FLAG}: {value}}}}}}}}}");
    let elsewhere = "kubeadm: {cluster: {certificatesDir: /etc/certs}}";
    let encrypts = |settings: &str| Site::fresh(1, 0, settings).survey().world().spec.encrypts();
    assert!(["", "security: {profile: off}", "security: {audit: true}"].into_iter().all(encrypts));
    assert!(![DECLINED, "security: off", &flag("/etc/own.yaml"), &flag("null"), elsewhere].into_iter().any(encrypts));
}

#[test]
fn a_plain_cluster_stays_plain_with_or_without_its_api_and_the_doctor_says_so() {
    let mut site = Site::running(1, 0, DECLINED);
    assert_eq!(encryption::lack(&site.survey().world()), None);
    site.configure("");
    let survey = site.survey();
    assert!(encryption::to_read(&survey.world(), false).is_empty() && survey.up().unwrap().steps.is_empty());
    assert!(encryption::lack(&survey.world()).unwrap().fix.contains("`security: {encrypt_secrets: true}`"));
    site.hosts[0].halt();
    assert!(site.survey().facts.cluster.is_none() && !site.survey().world().spec.encrypts());
}

#[test]
fn a_cluster_that_is_encrypted_by_default_stays_so_and_can_rotate() {
    let mut site = Site::running(2, 0, "");
    site.configure("security: {profile: off}");
    let mut survey = site.survey();
    let reading = Reading { file: Some(Secret::new(keys::first("old"))), fresh: Secret::new("new") };
    let readings = [(0, reading.clone()), (1, reading)].into();
    let plan = |survey: &crate::simulation::Survey, rotate| {
        encryption::plan(&survey.world(), &readings, &Request { rotate, may_change: &|_| true })
    };
    assert_eq!(encryption::lack(&survey.world()), None);
    assert!(plan(&survey, false).unwrap().steps.is_empty());
    assert!(plan(&survey, true).unwrap().steps.iter().any(|step| step.summary.contains("under the key kbs-2")));

    survey.facts.hosts[1].as_mut().unwrap().files.remove(API_MANIFEST);
    assert!(plan(&survey, false).unwrap().steps.is_empty(), "the main round writes the manifest again");
    assert!(plan(&survey, true).is_err());
}

#[test]
fn an_init_can_start_either_way_since_only_the_host_sees_the_data() {
    for (settings, encrypts) in [("", true), (DECLINED, false)] {
        let survey = Site::fresh(1, 0, settings).survey();
        let world = survey.world();
        let script = init_script(&world, &world.machines[0], true);
        let has = |name: &str, text| script.value(name).unwrap().contains(text);
        for (name, text) in [("config", ENCRYPTION_CONFIG), ("applied", ENCRYPTION_CONFIG), ("settings", "kbs-1")] {
            assert_eq!((has(name, text), has(&format!("other_{name}"), text)), (encrypts, !encrypts), "{name}");
        }
    }
}

#[test]
fn only_an_external_etcd_outlives_the_masters_keys() {
    let mut survey = Site::running(2, 1, "").survey();
    assert!(encryption::keepers_for_external_etcd(&survey.world()).is_empty());
    survey.facts.cluster.as_mut().unwrap().config["etcd"] = serde_json::json!({"external": {"endpoints": ["a"]}});
    assert_eq!(encryption::keepers_for_external_etcd(&survey.world()), [0, 1]);
}

#[test]
fn the_users_own_configuration_replaces_kbss_only_with_its_key() {
    let own = format!("kubeadm: {{cluster: {{apiServer: {{extraArgs: {{{ENCRYPTION_FLAG}: /etc/own.yaml}}}}}}}}");
    let mut site = Site::running(1, 0, "");
    site.configure(&own);
    crate::refused(site.survey().up(), kbs::base::Exit::Refused, "kbs's key kbs-1");
    site.configure(&format!("{own}\nfiles: [{{path: /etc/own.yaml, content: 'keys: [{{name: kbs-1}}]'}}]"));
    assert!(site.survey().up().is_ok());
}

#[test]
fn a_patch_replaces_kbss_keys_no_sooner_than_a_flag_does() {
    let patched = |site: Site, flag: &str| {
        let mut survey = site.survey();
        let patch = format!("[{{op: add, path: /spec/containers/0/command/-, value: '--{ENCRYPTION_FLAG}{flag}'}}]");
        survey.inventory.kubeadm.patches = Some([("kube-apiserver+json.yaml".into(), patch)].into());
        survey
    };
    let is_refused =
        |flag: &str| encryption::handover_refusal(&patched(Site::running(1, 0, ""), flag).world()).is_some();
    assert!(is_refused("=/etc/own.yaml"));
    assert!(!is_refused(&format!("={ENCRYPTION_CONFIG}")) && !is_refused("-automatic-reload=true"));

    let encrypts = |flag| patched(Site::fresh(1, 0, ""), flag).world().spec.encrypts();
    assert!(encrypts("-automatic-reload=true") && !encrypts("=/etc/own.yaml"));
}

#[test]
fn an_empty_section_takes_no_keys_from_the_api_server() {
    let empty = "kubeadm: {cluster: {apiServer: null}}";
    assert!(Site::fresh(1, 0, empty).survey().world().spec.encrypts());
    for (before, encrypts) in [("", true), (DECLINED, false)] {
        let mut site = Site::running(1, 0, before);
        site.configure(empty);
        let survey = site.survey();
        assert!(survey.inventory.kubeadm.cluster["apiServer"].is_null());
        assert_eq!(survey.world().spec.encrypts(), encrypts);
    }
}
