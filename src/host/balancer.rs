//! The two ways in which kbs itself keeps the API reachable: a balancer on every node, or keepalived on the masters.

use super::os;
use crate::facts::{BALANCER_CONFIG, HostFacts};
use crate::graph::converge::{line, rewritten};
use crate::graph::{File, Part, template};
use crate::model::spec::balancer_endpoint;
use crate::remote::{Script, script};
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

const UNIT: &str = "kbs-balancer.service";
const VIP_UNIT: &str = "kbs-vip.service";
const KEEPALIVED: &str = "/etc/kbs/keepalived.conf";
const VIP_CHECK: &str = "/etc/kbs/vip-check.sh";
const RELAY: &str = "/etc/kbs/relay.sh";

/// While no master passes its check, as at `init` or after a power cut, each is tried unchecked,
/// so that no client waits for a check's interval.
///
/// Ready is 200, or 401 where no stranger may ask. The other answers, 500 and 403, name the path, so the check looks for
/// that: a pattern needs memory that SELinux forbids, and a list of statuses needs HAProxy 2.2.
pub fn config(masters: &BTreeSet<SocketAddr>) -> File {
    let name = |master: &SocketAddr| master.to_string().replace(['[', ']'], "").replace(':', "-");
    let servers: String = masters.iter().map(|master| format!("  server {} {master}\n", name(master))).collect();
    let (retries, bind) = (masters.len().saturating_sub(1), balancer_endpoint());
    File::new(BALANCER_CONFIG, template!("host/balancer/haproxy.cfg", retries, bind, servers))
}

fn unit_file(name: &str, unit: &str, body: &str) -> File {
    File::new(format!("/etc/systemd/system/{unit}"), template!("host/balancer/endpoint.service", name, body))
}

fn service(name: &'static str, unit: &str, files: Vec<File>, activate: Script, host: &HostFacts) -> Part {
    let activate = Some(activate.flag("first_time", !host.has_unit(unit)));
    Part { name, files, activate, fault: host.unit_fault(unit), ..Part::default() }
}

/// systemd finds a bare name in the usual folders; Flatcar's hosts bring theirs to `/opt/bin`.
fn program<'a>(name: &'a str, host: &'a HostFacts) -> &'a str {
    let is_usual = |path: &str| path.starts_with("/usr/") || path.starts_with("/sbin/");
    host.commands.get(name).filter(|path| !is_usual(path)).map_or(name, String::as_str)
}

/// Whether the host is known to have no way to HAProxy. Its balancer is then a script around systemd's socket proxy.
pub fn uses_relay(host: &HostFacts) -> bool {
    !host.has("haproxy") && (!os::takes_packages(host) || host.files.contains_key(RELAY))
}

pub fn part(config: &File, host: &HostFacts) -> Part {
    let path = host.balancer_config().map_or(os::family(host).balancer_config, |(path, _)| path);
    let (haproxy, listen) = (program("haproxy", host), balancer_endpoint());
    let by_haproxy = format!(
        "ExecStart={haproxy} -W -db -f {path}\nExecReload={haproxy} -c -q -f {path}\nExecReload=/bin/sh -c 'kill -USR2 $MAINPID'\nKillMode=mixed\n"
    );
    // It reads the list of masters before each check, so a reload has nothing to do.
    let by_relay = format!("ExecStart=/bin/sh {RELAY} {listen} {path}\nExecReload=/bin/true\nLimitNOFILE=65536\n");
    let script = File::new(RELAY, include_str!("../../install-scripts/host/balancer/relay.sh"));
    let relay = [script, unit_file("balancer", UNIT, &by_relay)];

    let mut files = vec![File { path: path.into(), ..config.clone() }];
    let mut before = None;
    if uses_relay(host) {
        files.extend(relay);
    } else {
        files.push(unit_file("balancer", UNIT, &by_haproxy));
        // Only the package manager can tell whether there is a package.
        let fallback =
            script!("host/balancer/fall-back").list("relay_files", relay.iter().map(|file| line(file, false)));
        before = (!host.has("haproxy")).then(|| fallback.list("relay_paths", relay.iter().map(|file| &file.path)));
    }
    let activate = script!("host/balancer/balancer").var("port", listen.port);
    Part { before, ..service("balancer", UNIT, files, activate, host) }
}

pub fn has_vip(host: &HostFacts) -> bool {
    host.files.contains_key(KEEPALIVED)
}

/// Multicast, so that no master's file changes when another joins or leaves. `api` is the master's own API server,
/// since SELinux lets keepalived's check read none of Kubernetes' files.
pub fn vip_part(vips: &[IpAddr], interface: &str, api: SocketAddr, host: &HostFacts) -> Part {
    let instance = |(at, vip): (usize, &IpAddr)| {
        let router = match vip {
            IpAddr::V4(address) => address.octets()[3].max(1),
            IpAddr::V6(address) => address.octets()[15].max(1),
        };
        let name = if at == 0 { "api".into() } else { format!("former{at}") };
        format!(
            include_str!("../../install-scripts/host/balancer/vrrp.conf"),
            name = name,
            interface = interface,
            router = router,
            vip = vip
        )
    };
    let instances: String = vips.iter().enumerate().map(instance).collect();
    let text = template!("host/balancer/keepalived.conf", instances);
    let check = include_str!("../../install-scripts/host/balancer/vip-check.sh").replace("@API@", &api.to_string());
    let body = format!(
        "ExecStart={} --dont-fork --vrrp --use-file /etc/kbs/keepalived.conf --pid /run/kbs-vip.pid --vrrp_pid /run/kbs-vrrp.pid\n",
        program("keepalived", host)
    );
    let files = vec![File::new(KEEPALIVED, text), File::new(VIP_CHECK, check), unit_file("vip", VIP_UNIT, &body)];
    let part = Part { name: "vip", files, ..Part::default() };
    // keepalived reads its check anew each time, and a restart would move the address.
    let restarts = !rewritten(&part, host).eq([VIP_CHECK]) || host.record.is_pending(part.name);
    let activate = script!("host/balancer/vip").var("verb", if restarts { "restart" } else { "start" });
    Part { restarts: restarts.then_some("keepalived"), ..service(part.name, VIP_UNIT, part.files, activate, host) }
}

/// The parts that take the balancer and the floating address off a host.
pub fn removed() -> [Part; 2] {
    [("balancer", UNIT), ("vip", VIP_UNIT)].map(|(name, unit)| Part::removing(name, unit))
}
