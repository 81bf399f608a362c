//! The kubelet's unit, kubeadm's drop-in for it, and its extra flags.

use super::resolvers::{POD_RESOLVERS, Resolvers};
use crate::base::{HEADER, joined};
use crate::facts::{HostFacts, KUBELET_SETTINGS};
use crate::graph::{File, Part, template};
use crate::host::{defences, os};
use crate::kube::Component;
use crate::model::Remembered;
use crate::remote::script;
use std::collections::BTreeMap;

const UNIT: &str = "kubelet.service";
pub const SYSCONFIG: &str = "/etc/sysconfig/kubelet";
/// What Debian's kubelet package reads instead.
pub const DEFAULTS: &str = "/etc/default/kubelet";

fn flags(wanted: &Remembered, resolvers: Option<&str>) -> String {
    let mut args = BTreeMap::new();
    args.extend(wanted.keep_swap.then_some(("fail-swap-on", "false")));
    args.extend(resolvers.map(|path| ("resolv-conf", path)));
    args.extend(wanted.args.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    // systemd reads the value twice: as a line of the file, and again when it splits it into words.
    let words = joined(args.iter().map(|(name, value)| word(&format!("--{name}={value}"))), " ");
    format!("\"{}\"", escaped(&words, "\\\"$`"))
}

fn common_files(wanted: &Remembered, resolvers: &Resolvers) -> Vec<File> {
    let mut files = vec![File::new(KUBELET_SETTINGS, format!("{:#}\n", serde_json::json!(wanted)))];
    files.extend(resolvers.text.iter().map(|text| File::new(POD_RESOLVERS, text)));
    files
}

fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn word(text: &str) -> String {
    if text.contains(|c: char| c.is_whitespace() || "\\\"'".contains(c)) {
        format!("\"{}\"", escaped(text, "\\\""))
    } else {
        text.into()
    }
}

/// `binary` is `None` until the kubelet is installed.
pub fn part(wanted: &Remembered, resolvers: &Resolvers, binary: Option<&str>, joined: bool, host: &HostFacts) -> Part {
    let units = if host.usr_read_only { "/etc/systemd/system" } else { "/usr/lib/systemd/system" };
    let sysconfig = wanted.sysconfig_path.as_deref().unwrap_or(SYSCONFIG);
    let service = wanted.service_path.clone().unwrap_or(format!("{units}/kubelet.service"));
    let dropin = wanted.dropin_path.clone().unwrap_or(format!("{units}/kubelet.service.d/10-kubeadm.conf"));
    let kubelet = binary.unwrap_or("@KUBELET@");
    let unit_text = template!("host/kubelet/kubelet.service", kubelet);
    let environment = sysconfig.replace('%', "%%");
    let mut dropin_text = template!("host/kubelet/kubeadm.conf", environment, kubelet);
    // The policy has a domain of its own for a kubelet in /usr/bin, and one that is confined stays so.
    let is_loose = defences::prepares_for_selinux(host, !joined) && !kubelet.starts_with("/usr/bin/");
    let context = os::family(host).kubelet_context.filter(|_| is_loose);
    dropin_text.extend(context.map(|context| format!("SELinuxContext=-{context}\n")));
    let mut files = vec![
        File::new(&service, unit_text).template(binary.is_none()).private_where_it_is(host),
        File::new(&dropin, dropin_text).template(binary.is_none()).private_where_it_is(host),
        File::new(sysconfig, format!("{HEADER}KUBELET_EXTRA_ARGS={}\n", flags(wanted, resolvers.flag))),
    ];
    files.extend(common_files(wanted, resolvers));
    activated(wanted, files, [&service, &dropin], joined, host)
}

/// An adopted node keeps its own unit. Flags from the inventory are added to its command line.
pub fn adopted_part(wanted: &Remembered, resolvers: &Resolvers, host: &HostFacts) -> Part {
    const FLAGS: &str = "/etc/kbs/kubelet-flags";
    let running = host.unit(UNIT).command.rsplit_once("argv[]=").and_then(|(_, line)| line.split(" ; ").next());
    let mut files = Vec::new();
    if let Some(command) = running.filter(|_| !wanted.args.is_empty() || !wanted.upstream.is_empty()) {
        let command = command.trim_end_matches(" $KBS_KUBELET_ARGS").replace('%', "%%");
        let dropin =
            format!("{HEADER}[Service]\nEnvironmentFile={FLAGS}\nExecStart=\nExecStart={command} $KBS_KUBELET_ARGS\n");
        files.push(File::new("/etc/systemd/system/kubelet.service.d/90-kbs.conf", dropin));
        files.push(File::new(FLAGS, format!("{HEADER}KBS_KUBELET_ARGS={}\n", flags(wanted, resolvers.flag))));
        files.extend(common_files(wanted, resolvers));
    }
    activated(wanted, files, ["", ""], true, host)
}

fn activated(
    wanted: &Remembered,
    files: Vec<File>,
    [service, dropin]: [&str; 2],
    joined: bool,
    host: &HostFacts,
) -> Part {
    let stopped = host.unit_fault(UNIT).filter(|_| joined || !host.unit(UNIT).enabled);
    let process = host.vitals.processes.get(&Component::Kubelet).filter(|_| joined);
    let lacking =
        wanted.args.iter().find(|(name, value)| process.is_some_and(|process| process.flag(name) != Some(value)));
    let words = wanted.args.iter().map(|(name, value)| format!("--{name}={value}"));
    let activate = script!("host/kubelet/kubelet").var("service_path", service).var("dropin_path", dropin);
    Part {
        name: "kubelet",
        restarts_for_fault: lacking.is_some(),
        files,
        activate: Some(activate.flag("joined", joined).list("flags", words)),
        fault: stopped.or_else(|| lacking.map(|(name, _)| format!("put --{name} into effect"))),
        restarts: Some("the kubelet"),
        ..Part::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::FileFacts;
    use crate::inventory::Settings;

    #[test]
    fn ignoring_swap_lets_the_kubelet_start() {
        let settings = Settings { ignore_checks: vec!["swap".into()], ..Settings::default() };
        let wanted = Remembered::resolve(&settings, &[], &HostFacts { swap: true, ..HostFacts::default() });
        assert_eq!(flags(&wanted, None), "\"--fail-swap-on=false\"");
    }

    #[test]
    fn flags_left_out_are_the_ones_last_applied() {
        let file = FileFacts { text: Some(r#"{"args": {"max-pods": "9"}}"#.into()), ..FileFacts::default() };
        let host = HostFacts { files: [(KUBELET_SETTINGS.into(), file)].into(), ..HostFacts::default() };
        assert_eq!(flags(&Remembered::resolve(&Settings::default(), &[], &host), None), "\"--max-pods=9\"");
        let cleared = Settings { kubelet_args: Some(BTreeMap::new()), ..Settings::default() };
        assert_eq!(flags(&Remembered::resolve(&cleared, &[], &host), None), "\"\"");
    }
}
