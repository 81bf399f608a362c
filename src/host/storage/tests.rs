use super::*;
use crate::facts::{FileFacts, Record, Unit};
use crate::inventory::StorageClient::{Cifs, Iscsi, Nfs};
use crate::inventory::{HostFile, LocalVolume, Mount, Storage};

pub fn settings(clients: &[StorageClient], mounts: &[Mount], local: &[LocalVolume]) -> Settings {
    let storage = Storage { clients: clients.into(), mounts: mounts.into(), local: local.into() };
    Settings { storage, ..Settings::default() }
}

pub fn mount(source: &str, path: &str, kind: Option<&str>, options: &[&str]) -> Mount {
    let options = options.iter().copied().map(Into::into).collect();
    Mount { source: source.into(), path: path.into(), kind: kind.map(Into::into), options }
}

pub fn volume(path: &str, device: Option<&str>) -> LocalVolume {
    let device = device.map(Into::into);
    LocalVolume { path: path.into(), size: "1Gi".into(), class: "local".into(), device, filesystem: "ext4".into() }
}

/// `probed` has `|` for a tab.
pub fn host(probed: &str) -> HostFacts {
    let extra = [("storage".into(), probed.replace('|', "\t"))].into();
    HostFacts { machine_id: "one".into(), os_ids: vec!["debian".into()], extra, ..HostFacts::default() }
}

fn with_commands(mut host: HostFacts, commands: &[&str]) -> HostFacts {
    host.commands.extend(commands.iter().map(|name| ((*name).into(), format!("/usr/sbin/{name}"))));
    host
}

fn part(name: &str, settings: &Settings, host: &HostFacts) -> Part {
    parts(settings, host).into_iter().find(|part| part.name == name).unwrap()
}

fn text(part: &Part, path: &str) -> Option<String> {
    part.files.iter().find(|file| file.path == path).map(|file| String::from_utf8_lossy(&file.content).into())
}

#[test]
fn a_host_with_no_settings_is_asked_nothing_and_gets_nothing() {
    let mut questions = Questions::default();
    ask(&Settings::default(), &mut questions);
    assert_eq!(format!("{questions:?}"), format!("{:?}", Questions::default()));
    assert!(parts(&Settings::default(), &host("")).is_empty());
}

#[test]
fn packages_follow_the_family_and_skip_what_is_there() {
    let mut wanted = settings(&[Iscsi], &[mount("nas:/a", "/mnt/a", None, &[])], &[]);
    wanted.packages = vec!["htop".into(), "dnsutils".into(), "e2fsprogs".into()];
    let on = |id: &str| {
        let (os_ids, packages) = (vec![id.into()], ["dnsutils".into()].into());
        let facts = HostFacts { os_ids, packages, ..with_commands(host(""), &["modprobe"]) };
        missing_packages(&wanted, &facts).join(" ")
    };
    assert_eq!(on("debian"), "htop e2fsprogs nfs-common open-iscsi udev");
    assert_eq!(on("rhel"), "htop e2fsprogs nfs-utils iscsi-initiator-utils systemd-udev");
    assert_eq!(on("suse"), "htop e2fsprogs nfs-client open-iscsi udev");
    assert_eq!(on("flatcar"), "htop e2fsprogs");
}

#[test]
fn a_helper_that_the_kubelet_cannot_find_is_missing() {
    let facts = with_commands(host("hidden|mount.nfs"), &["mount.nfs", "modprobe", "udevadm"]);
    let wanted = settings(&[Nfs], &[], &[]);
    assert_eq!(missing_packages(&wanted, &facts), ["nfs-common"]);
    assert_eq!(part(clients::PART, &wanted, &facts).fault.as_deref(), Some("check mount.nfs"));
}

#[test]
fn iscsid_is_no_lasting_fault_where_it_cannot_run() {
    let fault = |facts| {
        let facts = with_commands(facts, &["iscsiadm", "mkfs.ext4", "modprobe", "udevadm"]);
        part(clients::PART, &settings(&[Iscsi], &[], &[]), &facts).fault
    };
    assert_eq!(fault(host("")).as_deref(), Some("start iscsid.service"));
    assert_eq!(fault(host("no-module|iscsi_tcp")), None);
    assert_eq!(fault(HostFacts { record: Record::parse("unstartable iscsid.service"), ..host("") }), None);
}

#[test]
fn initiator_names_differ_and_one_in_use_or_chosen_stays() {
    let mut wanted = settings(&[Iscsi], &[], &[]);
    let name =
        |wanted: &Settings, facts: &HostFacts| text(&part(clients::PART, wanted, facts), clients::INITIATOR_FILE);
    let first = name(&wanted, &host(""));
    assert!(first.is_some());
    assert_ne!(first, name(&wanted, &HostFacts { machine_id: "two".into(), ..host("") }));

    let mut used = host("iscsi|in-use");
    used.files.insert(clients::INITIATOR_FILE.into(), FileFacts::default());
    assert_eq!(name(&wanted, &used), None);
    used.record = Record::parse(&format!("file storage-clients {}", clients::INITIATOR_FILE));
    assert_eq!(name(&wanted, &used), first);

    wanted.files.push(HostFile {
        path: clients::INITIATOR_FILE.into(),
        content: [].into(),
        mode: 0o600,
        on_change: Vec::new(),
    });
    assert_eq!(name(&wanted, &host("")), None);
}

#[test]
fn unit_names_are_escaped_as_systemd_does() {
    assert_eq!(unit::name("/mnt/my-disk/a.b"), r"mnt-my\x2ddisk-a.b.mount");
    assert_eq!(unit::name("/.a b/é%"), r"\x2ea\x20b-\xc3\xa9\x25.mount");
}

#[test]
fn a_mount_keeps_its_text_and_is_a_fault_until_it_is_mounted() {
    let wanted = settings(&[], &[mount("/srv/it's %h", "/mnt/a", Some("bind"), &["x-size=10%,nofail"])], &[]);
    let mut facts = host("");
    let rendered = part(mounts::PART, &wanted, &facts);
    let unit = text(&rendered, "/etc/systemd/system/mnt-a.mount").unwrap();
    assert!(unit.contains("What=/srv/it's %%h\nWhere=/mnt/a\nType=none\nOptions=x-size=10%%,bind,nofail\n"), "{unit}");
    assert!(unit.contains("Before=kubelet.service\n"));
    assert_eq!(rendered.fault.as_deref(), Some("mount /mnt/a"));

    facts.units.insert("mnt-a.mount".into(), Unit { active: true, enabled: true, ..Unit::default() });
    assert_eq!(part(mounts::PART, &wanted, &facts).fault, None);

    let sealed = HostFacts { units: facts.units, ..host("mounted|/mnt/a|kbs-not-mounted-1") };
    assert_eq!(part(mounts::PART, &wanted, &sealed).fault.as_deref(), Some("mount /mnt/a"));
}

#[test]
fn each_mount_point_is_sealed_before_the_kubelet_starts() {
    let local = [volume("/mnt/a", Some("/dev/sdb")), volume("/mnt/plain", None)];
    let wanted = settings(&[], &[mount("nas:/b", "/mnt/b c", None, &[])], &local);
    let seals = part(seals::PART, &wanted, &host(""));
    let list = text(&seals, "/etc/kbs/mount-points").unwrap();
    let lines: Vec<_> = list.lines().map(|line| line.split_once(' ').unwrap().1).collect();
    assert_eq!(lines, ["mnt-a.mount /mnt/a", r"mnt-b\x20c.mount /mnt/b c"]);
    assert!(text(&seals, seals::DROP_IN).unwrap().contains("ExecStartPre="));
    assert_eq!(seals.restarts, None);
}

#[test]
fn a_volumes_content_is_what_it_will_be_once_mounted() {
    let held = |mounts: &[Mount], device, probed| {
        let volume = volume("/mnt/a/b", device);
        content(&volume, &settings(&[], mounts, std::slice::from_ref(&volume)), &host(probed))
    };
    let on = |source, kind| [mount(source, "/mnt/a", Some(kind), &[])];
    assert_eq!(held(&[], None, "folder|/mnt/a/b|filled"), Content::Files);
    assert_eq!(held(&[], Some("/dev/sdb"), "device|/dev/sdb|blank||"), Content::Empty);
    assert_eq!(held(&[], Some("/dev/sdb"), "device|/dev/sdb|own|ext4 1|\nfolder|/mnt/a/b|empty"), Content::Unread);
    assert_eq!(held(&on("nas:/a", "nfs"), None, "folder|/mnt/a/b|missing"), Content::Unread);
    assert_eq!(held(&on("nas:/a", "nfs"), None, "mounted|/mnt/a|nas:/a\nfolder|/mnt/a/b|empty"), Content::Empty);
    assert_eq!(held(&on("tmpfs", "tmpfs"), None, ""), Content::Empty);
    assert_eq!(held(&on("/srv", "bind"), None, "folder|/srv/b|filled"), Content::Files);
}

#[test]
fn a_password_leaves_the_options() {
    let cases =
        [("cifs", "password=a,b", "password=a,b\n", "credentials="), ("ceph", "ro,secret=a,b", "a\n", "secretfile=")];
    for (kind, option, content, replacement) in cases {
        let rendered =
            part(mounts::PART, &settings(&[Cifs], &[mount("s", "/a", Some(kind), &[option])], &[]), &host(""));
        let [secret, unit] = &rendered.files[..] else { panic!("{:?}", rendered.files) };
        assert_eq!((&*secret.content, secret.secret, secret.mode), (content.as_bytes(), true, 0o600));
        let unit = String::from_utf8_lossy(&unit.content);
        assert!(unit.contains(&format!("{replacement}{}", secret.path)) && !unit.contains("=a"), "{unit}");
    }
}

#[test]
fn another_secret_option_stays_in_place_and_makes_the_unit_private() {
    for (kind, option, mode) in [
        ("fuse.rclone", "s3_secret_access_key=abc,ro", 0o600),
        ("cifs", "credentials=/data/login,ro", 0o644),
        ("ceph", "secretfile=/data/key,ro", 0o644),
        ("fuse.sshfs", "PasswordAuthentication=no,ro", 0o644),
    ] {
        let rendered = part(mounts::PART, &settings(&[], &[mount("s", "/a", Some(kind), &[option])], &[]), &host(""));
        let [unit] = &rendered.files[..] else { panic!("{:?}", rendered.files) };
        assert_eq!((unit.mode, unit.secret), (mode, mode == 0o600), "{option}");
        assert!(String::from_utf8_lossy(&unit.content).contains(&format!("Options={option}")), "{option}");
    }
}

#[test]
fn what_left_the_inventory_still_gets_a_part() {
    let record = Record::parse("file mounts /etc/systemd/system/a.mount\npending local-volumes");
    let all = parts(&Settings::default(), &HostFacts { record, ..host("") });
    assert_eq!(all.iter().map(|part| part.name).collect::<Vec<_>>(), ["mounts", "local-volumes"]);
    assert!(all.iter().all(|part| part.files.is_empty() && part.fault.is_none()));
}

#[test]
fn only_a_blank_device_is_formatted_and_its_unit_then_stays_the_same() {
    let wanted = settings(&[], &[], &[volume("/mnt/a", Some("/dev/sdb"))]);
    let blank = host("device|/dev/sdb|blank||");
    assert_eq!(part("local-volumes", &wanted, &blank).formats, ["/dev/sdb"]);
    let planned = part(volumes::PART, &wanted, &blank);
    let uuid = planned.before.as_ref().unwrap().value("formatting").unwrap().split(' ').nth(2).unwrap();
    assert!(text(&planned, &unit::file("/mnt/a")).unwrap().contains(&format!("What=/dev/disk/by-uuid/{uuid}\n")));

    let own = format!("device|/dev/sdb|own|ext4 {uuid}|");
    let renamed = format!("device|/dev/sdb|blank||\nuuid|{uuid}");
    for probed in [&own, &renamed, "device|/dev/sdb|taken|is in use|", "device|/dev/sdb|missing||", ""] {
        let later = part(volumes::PART, &wanted, &host(probed));
        assert!(part("local-volumes", &wanted, &host(probed)).formats.is_empty(), "{probed}");
        assert_eq!(later.before.unwrap().value("formatting"), Some(""));
        assert_eq!(later.files, planned.files);
    }
}

#[test]
fn a_folder_is_made_but_never_recorded() {
    let wanted = settings(&[], &[], &[volume("/mnt/a", None)]);
    let missing = part(volumes::PART, &wanted, &host(""));
    assert_eq!((missing.fault.as_deref(), missing.files.len()), (Some("create /mnt/a"), 0));
    assert_eq!(part(volumes::PART, &wanted, &host("folder|/mnt/a|empty")).fault, None);
}

#[test]
fn volumes_have_distinct_valid_names_and_share_a_class() {
    let long = format!("/{}", "a_".repeat(90));
    let wanted = settings(&[], &[], &[volume("/mnt/A-b", None), volume("/mnt/a/b", None), volume(&long, None)]);
    let all = objects(&[("w1", &wanted), ("w2.example.com", &wanted)], Some("local"), &Owners::default());
    assert_eq!(all[0]["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"], "true");
    let names: std::collections::BTreeSet<_> =
        all.iter().map(|one| one["metadata"]["name"].as_str().unwrap()).collect();
    let valid = regex::Regex::new("^[a-z0-9][-a-z0-9]{0,61}[a-z0-9]$").unwrap();
    assert!(names.len() == 7 && names.iter().all(|name| valid.is_match(name)), "{names:?}");
    let term = &all[1]["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
    assert_eq!(term["matchExpressions"][0]["values"][0], "w1");
}

/// A change here would orphan the disks, volumes and iSCSI grants of existing clusters.
#[test]
fn derived_names_never_change() {
    let wanted = settings(&[Iscsi], &[], &[volume("/mnt/a", Some("/dev/sdb"))]);
    let facts = host("device|/dev/sdb|blank||");
    let before = part(volumes::PART, &wanted, &facts).before.unwrap();
    assert_eq!(before.value("formatting"), Some("ext4 kbs-95a77f81 c9f18519-1af8-89e2-8764-6c5ee844b44b /dev/sdb"));
    assert_eq!(objects(&[("w1", &wanted)], None, &Owners::default())[1]["metadata"]["name"], "w1-mnt-a-99519f9037");
    let initiator = text(&part(clients::PART, &wanted, &facts), clients::INITIATOR_FILE).unwrap();
    assert!(initiator.ends_with(":94ea4e676d536b8e\n"));
}

#[cfg(target_os = "linux")]
mod guard {
    use std::path::Path;
    use std::process::{Command, Output};

    const UUID: &str = "11111111-2222-8333-8444-555555555555";

    /// The script touches nothing but the image.
    fn format(image: &Path, label: &str) -> Output {
        let script = concat!(
            include_str!("../../../install-scripts/lib.sh"),
            include_str!("../../../install-scripts/host/storage/storage-lib.sh"),
            include_str!("../../../install-scripts/host/storage/storage-format.sh"),
        );
        let line = format!("ext4 {label} {UUID} {}", image.display());
        Command::new("sh").args(["-c", script]).env("formatting", line).output().unwrap()
    }

    fn image(marks: &[(usize, &[u8])]) -> tempfile::NamedTempFile {
        let mut bytes = vec![0; 8 << 20];
        for (at, mark) in marks {
            bytes[*at..at + mark.len()].copy_from_slice(mark);
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        file
    }

    fn assert_untouched(image: &Path, label: &str, code: i32, said: &str) {
        let before = std::fs::read(image).unwrap();
        let output = format(image, label);
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(said), "{output:?}");
        assert!(std::fs::read(image).unwrap() == before);
    }

    #[test]
    fn formats_a_blank_image_once_and_for_one_volume() {
        let disk = image(&[]);
        let output = format(disk.path(), "kbs-a");
        assert!(output.status.success(), "{output:?}");
        assert_untouched(disk.path(), "kbs-a", 0, "");
        assert_untouched(disk.path(), "kbs-b", 94, "(ext4)");
    }

    #[test]
    fn refuses_partitions_and_swap() {
        let partition = [0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0];
        assert_untouched(image(&[(446, &partition), (510, b"\x55\xaa")]).path(), "kbs-a", 94, "(dos)");
        assert_untouched(image(&[(1024, &[1, 0, 0, 0, 0xff, 7]), (4086, b"SWAPSPACE2")]).path(), "kbs-a", 94, "(swap)");
    }

    #[test]
    fn only_files_count_as_a_folders_content() {
        let folder = tempfile::tempdir().unwrap();
        let content = |name: &str| {
            let script = include_str!("../../../install-scripts/host/storage/storage-lib.sh").to_owned()
                + "content_beneath \"$0\"";
            String::from_utf8(
                Command::new("sh").args(["-c", &script]).arg(folder.path().join(name)).output().unwrap().stdout,
            )
            .unwrap()
        };
        std::fs::create_dir_all(folder.path().join("a $b/lost+found")).unwrap();
        assert_eq!([content("a $b"), content("other")], ["empty\n", "missing\n"]);
        std::fs::write(folder.path().join("a $b/lost+found/.row"), "").unwrap();
        assert_eq!(content("a $b"), "filled\n");
    }

    #[test]
    fn refuses_what_is_no_disk() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(format(folder.path(), "kbs-a").status.code(), Some(94));
        let absent = folder.path().join("absent");
        assert_eq!((format(&absent, "kbs-a").status.code(), absent.exists()), (Some(1), false));
    }
}
