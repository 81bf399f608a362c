//! Edits change only what was asked, and no text makes the parser or the editor panic.

use kbs::inventory::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

fn env(name: &str) -> Option<String> {
    [("NODE", "n"), ("RANGE", "r[1:3]")].iter().find(|pair| pair.0 == name).map(|pair| pair.1.into())
}

fn add(host: &str) -> Edit {
    Edit::Add { role: Role::Worker, host: host.into(), nodename: None, pool: None }
}

fn remove(host: &str) -> Edit {
    Edit::Remove { host: host.into(), port: None }
}

fn replace(host: &str, nodename: Option<&str>) -> Edit {
    Edit::Replace { host: host.into(), port: None, new: "new".into(), nodename: nodename.map(Into::into) }
}

/// With either line end, and with none on the last line.
fn check(cases: &[(&str, Edit, &str)]) {
    let mut wrong = Vec::new();
    for (before, edit, after) in cases {
        for (newline, end) in [("\n", "\n"), ("\r\n", "\n"), ("\n", "")] {
            let whole = |text: &str| format!("# é\nmasters: [m] # é\n{text}{end}").replace('\n', newline);
            let result = edited(&Source::from_text(&whole(before)), edit, &env).map(|source| source.text);
            if result != Ok(whole(after)) {
                wrong.push(format!("{:?} {edit:?}: {result:?}", whole(before)));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn add_to(pool: &str, host: &str) -> Edit {
    Edit::Add { role: Role::Worker, host: host.into(), nodename: None, pool: Some(pool.into()) }
}

#[test]
fn a_pool_takes_new_hosts_and_outlasts_its_last() {
    let new = || add_to("db", "b");
    check(&[
        (
            "workers:\n- pool: db\n  hosts: [a] # c\n  ssh: {user: u}\n- z",
            new(),
            "workers:\n- pool: db\n  hosts: [a, b] # c\n  ssh: {user: u}\n- z",
        ),
        ("workers:\n- pool: db\n  hosts:\n  - a", new(), "workers:\n- pool: db\n  hosts:\n  - a\n  - b"),
        ("workers:\n- pool: db\n  hosts:\n- z", new(), "workers:\n- pool: db\n  hosts: [b]\n- z"),
        ("workers:\n- pool: db\n  join: j", new(), "workers:\n- pool: db\n  hosts: [b]\n  join: j"),
        ("workers: {pool: db, hosts: []}", new(), "workers: {pool: db, hosts: [b]}"),
        ("workers: [{pool: db, host: a}]", new(), "workers: [{pool: db, hosts: [a, b]}]"),
        ("workers: [{pool: '${NODE}', hosts: a}]", add_to("n", "b"), "workers: [{pool: '${NODE}', hosts: [a, b]}]"),
        ("workers:\n- pool: db\n  hosts:\n  - a\n- z", remove("a"), "workers:\n- pool: db\n  hosts: []\n- z"),
        ("workers: [{pool: db, hosts: [a, b]}]", remove("b"), "workers: [{pool: db, hosts: [a]}]"),
        ("workers: [{pool: db, host: a, nodename: x}]", remove("a"), "workers: [{pool: db, hosts: []}]"),
        ("workers: [{pool: db, hosts: [a]}]", replace("a", None), "workers: [{pool: db, hosts: [new]}]"),
    ]);
}

/// Makes the edits in a folder of these files, of which the first is the inventory, and gives their texts then.
fn saved<const N: usize>(files: [(&str, &str); N], edits: &[Edit]) -> [String; N] {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let source = Source::read(&folder.path().join(files[0].0)).unwrap();
    edits.iter().fold(source, |source, edit| edited(&source, edit, &env).unwrap()).save().unwrap();
    files.map(|(name, _)| fs::read_to_string(folder.path().join(name)).unwrap())
}

#[test]
fn an_edit_goes_to_the_file_that_lists_the_host() {
    let (top, common) = ("include: [common, hosts]\nworkers: [{pool: web, hosts: w}]\n", "ssh: {user: ops}\n");
    let files = [("top", top), ("common", common), ("hosts", "\u{feff}masters: [m]\r\nworkers: ['n[1:3]'] # c\r\n")];
    let master = Edit::Add { role: Role::Master, host: "m2".into(), nodename: None, pool: None };
    assert_eq!(
        saved(files, &[remove("n2"), master, replace("n3", None)]),
        [top, common, "\u{feff}masters: [m, m2]\r\nworkers: ['n1', 'new'] # c\r\n"]
    );
    let [top, _, hosts] = saved(files, &[remove("w"), remove("n1"), add_to("web", "x")]);
    assert!(top.ends_with("hosts: [x]}]\n") && hosts.contains("['n[2:3]']"), "{top}{hosts}");
}

#[test]
fn a_new_host_never_goes_to_a_file_that_only_holds_settings() {
    let common = "workers: [{pool: db, kubelet: {maxPods: 50}}]\n";
    let files = [("top", "include: common\nmasters: [m]\n"), ("common", common)];
    assert_eq!(
        saved(files, &[add("a"), add_to("db", "b"), add_to("db", "c"), remove("a")]),
        ["include: common\nmasters: [m]\nworkers: [{pool: db, hosts: [b, c]}]\n", common]
    );
}

#[test]
fn a_change_of_any_file_stops_the_save() {
    let folder = tempfile::tempdir().unwrap();
    let [top, common] = ["top", "common"].map(|name| folder.path().join(name));
    fs::write(&top, "include: common\nmasters: [m]\n").unwrap();
    fs::write(&common, "name: a\n").unwrap();
    let read = with_included(Source::read(&top).unwrap(), &env);
    edited(&read, &add("a"), &env).unwrap().save().unwrap();
    assert!(!read.is_stale());
    fs::write(&common, "name: b\n").unwrap();
    assert!(read.is_stale());
    let why = edited(&read, &add("b"), &env).unwrap().save().unwrap_err().to_string();
    assert!(why.contains("common has changed since"), "{why}");
}

#[test]
fn adding_follows_the_layout() {
    let named = Edit::Add { role: Role::Worker, host: "b".into(), nodename: Some("B1".into()), pool: None };
    check(&[
        ("workers: [a] # c", add("b"), "workers: [a, b] # c"),
        ("workers: ['a' ] # c", add("b"), "workers: ['a', 'b' ] # c"),
        ("workers: []", add("n[1:2]"), "workers: [\"n[1:2]\"]"),
        ("workers: # c", add("b"), "workers: [b] # c"),
        ("workers: ~", add("b"), "workers: [b]"),
        ("workers: a # c", add("b"), "workers: [a, b] # c"),
        ("name: x", add("b"), "workers: [b]\nname: x"),
        ("workers:\n- a # c\n\n# d\nname: x", add("o@b:2"), "workers:\n- a # c\n- o@b:2\n\n# d\nname: x"),
        ("workers:\n  - hosts:\n    - a", named, "workers:\n  - hosts:\n    - a\n  - {host: b, nodename: b1}"),
        ("workers:\n  host: a\n  join: j", add("b"), "workers:\n  - host: a\n    join: j\n  - b"),
        ("workers: [\n  a, # c\n]", add("b"), "workers: [\n  a, # c\n  b,\n]"),
        ("workers: [\n  a # c\n]", add("b"), "workers: [\n  a, # c\n  b\n]"),
        ("x-w: &w [a]\nworkers: *w", add("b"), "x-w: &w [a, b]\nworkers: *w"),
    ]);
    let text = |before| edited(&Source::from_text(before), &add("b"), &env).unwrap().text;
    assert_eq!(text("masters:\n- m\nname: x\n"), "masters:\n- m\nworkers:\n- b\nname: x\n");
    assert_eq!(text("masters:\n  - m\nworkers:\n"), "masters:\n  - m\nworkers:\n  - b\n");
    assert_eq!(text(r#"{"masters": ["m"]}"#), r#"{"masters": ["m"], "workers": ["b"]}"#);
}

#[test]
fn removing_leaves_the_rest() {
    check(&[
        ("workers: [{hosts: [], join: j}, a]", remove("a"), "workers: [{hosts: [], join: j}]"),
        ("workers: [&x a, &y 'b']", remove("b"), "workers: [&x a]"),
        ("workers: [a, b, c]", remove("a"), "workers: [b, c]"),
        ("workers: [a, \"b\", c]", remove("b"), "workers: [a, c]"),
        ("workers: [a, {host: c}] # c", remove("c"), "workers: [a] # c"),
        ("workers: [\n  a, # 1\n  b # 2\n]", remove("b"), "workers: [\n  a # 1\n]"),
        ("workers: a # c", remove("a"), "workers: [] # c"),
        ("workers: # c\n  - a", remove("a"), "workers: [] # c"),
        ("workers:\n  # 1\n  - host: a\n    join: j\n  # 2\n  - b", remove("a"), "workers:\n  # 1\n  # 2\n  - b"),
        ("workers:\n- n[01:05] # c", remove("n02"), "workers:\n- n01 # c\n- n[03:05]"),
        ("workers: n[1:3]", remove("n1"), "workers: n[2:3]"),
        ("workers: ['r[a:b][1:3]']", remove("ra2"), "workers: ['ra1', 'ra3', 'rb[1:3]']"),
        ("workers:\n- host: n[1:3]\n  join: j", remove("n2"), "workers:\n- hosts: [n1, n3]\n  join: j"),
        ("workers:\n- hosts: [a, b]\n  join: j", remove("a"), "workers:\n- hosts: [b]\n  join: j"),
        ("workers:\n- hosts:\n  - a\n  join: j\n- b", remove("a"), "workers:\n- b"),
        ("workers:\n- ${NODE}\n- b", remove("n"), "workers:\n- b"),
        ("workers:\n- ${NODE}[1:3]", remove("n2"), "workers:\n- \"${NODE}1\"\n- \"${NODE}3\""),
        ("workers: ['a:1', 'a:2']", Edit::Remove { host: "a".into(), port: Some(2) }, "workers: ['a:1']"),
    ]);
}

#[test]
fn a_replacement_keeps_settings_but_not_identity() {
    check(&[
        ("workers: ['o@a:2'] # c", replace("a", None), "workers: ['o@new:2'] # c"),
        ("workers: [&x 'a']", replace("a", None), "workers: [&x 'new']"),
        ("workers: a", replace("a", Some("x")), "workers: [{host: new, nodename: x}]"),
        ("workers:\n- n[1:4]", replace("n2", None), "workers:\n- n1\n- new\n- n[3:4]"),
        ("workers: [{address: 192.0.2.1, host: a, nodename: b}]", replace("a", None), "workers: [{host: new}]"),
        (
            "workers:\n- nodename: b\n  host: a # c\n  address: 192.0.2.1\n  join: j",
            replace("a", Some("x")),
            "workers:\n- host: new # c\n  nodename: x\n  join: j",
        ),
        (
            "workers:\n- host: a\n  storage: {local: [{path: /a, device: /dev/b, size: 1G}]}",
            replace("a", None),
            "workers:\n- host: new\n  storage: {local: [{path: /a, size: 1G}]}",
        ),
        (
            "storage: {local: {path: /a, size: 1G, device: /dev/b}}\nworkers: [a]",
            replace("a", None),
            "storage: {local: {path: /a, size: 1G, device: /dev/b}}\n\
             workers: [{host: new, storage: {local: [{path: \"/a\", size: 1G, class: local, filesystem: ext4}]}}]",
        ),
    ]);
}

#[test]
fn an_edit_that_cannot_be_made_says_why() {
    for (text, edit, expected) in [
        ("", remove("m"), "last master"),
        ("", remove("x"), "not listed"),
        ("", add("m"), "listed twice"),
        ("", add("a\nname: b"), "not a host"),
        ("workers: ['a:1', 'a:2']", remove("a"), "several ports"),
        ("workers: ${RANGE}", remove("r2"), "by hand"),
        ("workers:\n- &a {host: a, join: j}\n- {<<: *a, host: b}", remove("a"), "by hand"),
        ("workers: [&a a]\nlabels: {first: *a}", replace("a", None), "by hand"),
    ] {
        let failure = edited(&Source::from_text(&format!("masters: m\n{text}")), &edit, &env).unwrap_err();
        assert!(failure.0[0].message.contains(expected), "{text}: {failure:?}");
    }
}

#[test]
fn saving_keeps_encoding_mode_and_links_and_spares_others_changes() {
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("real.yaml"), folder.path().join("link.yaml"));
    fs::write(&file, utf16("masters: m\r\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();

    let first = edited(&Source::read(&link).unwrap(), &add("a"), &env).unwrap();
    let second = edited(&first, &add("b"), &env).unwrap();
    first.save().unwrap();
    second.save().unwrap();
    assert_eq!(fs::read(&file).unwrap(), utf16("masters: m\r\nworkers: [a, b]\r\n"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(link.is_symlink());

    fs::write(&file, "masters: theirs\n").unwrap();
    assert!(format!("{:#}", second.save().unwrap_err()).contains("has changed"));
    assert_eq!(fs::read_to_string(&file).unwrap(), "masters: theirs\n");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    assert!(Source::from_text("masters: m").save().is_err());
}

const VARIED: &str = "# é\nx-a: &a {labels: {k: v}}\nmasters: [m, 'o@m2:2', {host: m3, nodename: c}]\nworkers:\n\
                      - n[1:4] # c\n- <<: *a\n  hosts:\n  - \"a\"\n  - host: b\n    address: 192.0.2.1\n\
                      - host: g[1:2][a:c]\n  hooks:\n    after_join: |\n      true\nname: x\n";

fn any_edit() -> impl Strategy<Value = Edit> {
    let hosts = prop::sample::select(&["m2", "m3", "n1", "n2", "n4", "a", "b", "g1b", "g2a", "g2c"][..]);
    (hosts, 0..4).prop_map(|(host, kind)| match kind {
        0 => add("new"),
        1 => remove(host),
        2 => replace(host, None),
        _ => replace(host, Some("named")),
    })
}

fn is_inert(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-@:[],".contains(c))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damaged_text_never_panics(
        damage in prop::collection::vec((0..VARIED.len(), 0..3_usize, r#"[-\[\]{}:,#&*!|>'"$ \n\r\té\u{85}\u{2028}a1]{0,2}"#), 1..4),
        edit in any_edit(),
    ) {
        let mut text: Vec<char> = VARIED.chars().collect();
        for (at, cut, insert) in damage {
            text.splice(at.min(text.len())..(at + cut).min(text.len()), insert.chars());
        }
        let text: String = text.into_iter().collect();
        match edited(&Source::from_text(&text), &edit, &env) {
            Ok(source) => prop_assert!(parse(&source, &env).is_ok()),
            Err(failure) => prop_assert!(!failure.0.is_empty()),
        }
        prop_assert!(from_ansible(&text, None, kbs::artifacts::KUBERNETES).is_err() && from_terraform(&text).is_err());
    }

    #[test]
    fn any_two_edits_of_a_varied_file_work(first in any_edit(), second in any_edit()) {
        let source = edited(&Source::from_text(VARIED), &first, &env).unwrap();
        if let Err(failure) = edited(&source, &second, &env) {
            let expected = ["not listed", "listed twice", "same nodename"];
            prop_assert!(failure.0.iter().all(|one| expected.iter().any(|why| one.message.contains(why))), "{failure:?}");
        }
    }

    #[test]
    fn no_login_can_become_an_option_or_shell_text(
        value in r#"(a|b1|-o|@|:|22|,|\[1:2\]|::1|\.|[- '"`$;|&%=\\\n()é\[\]]){1,5}"#,
        key in 0..3_usize,
    ) {
        let mut fields = ["h", "u", "j"];
        fields[key] = &value;
        let text = serde_json::json!({"masters": fields[0], "ssh": {"user": fields[1], "jump": fields[2]}}).to_string();
        let listed = parse(&Source::from_text(&text), &env).map(|inventory| inventory.hosts).unwrap_or_default();
        for host in listed.into_iter().chain(parse_hosts(&value).unwrap_or_default()) {
            let hops = host.settings.ssh.jump.iter().flat_map(|jump| jump.split(','));
            let hops = hops.flat_map(|hop| [hop, hop.rsplit('@').next().unwrap()]);
            for word in hops.chain([host.host.as_str()]).chain(host.user.as_deref()) {
                prop_assert!(is_inert(word), "{word:?}");
            }
        }
    }
}
