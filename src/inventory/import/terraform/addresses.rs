//! What the words that providers give are: addresses to log in at, other addresses, or IDs.

use ipnet::IpNet;
use regex::regex;
use serde_json::Value;
use std::net::IpAddr;

/// Also `192.0.2.11/24`, `ip=192.0.2.11/24` and `fe80::1%eth0`. A range is no address.
pub fn address(word: &str) -> Option<IpAddr> {
    let word = word.trim().trim_start_matches("ip=").trim_start_matches("ip6=").split('%').next()?;
    let is_of_a_host = |net: &IpNet| net.addr() != net.network() || net.max_prefix_len() - net.prefix_len() < 2;
    let found = word.parse().ok().or_else(|| word.parse().ok().filter(is_of_a_host).map(|net| net.addr()));
    found.map(|address: IpAddr| address.to_canonical())
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    }
}

/// Why no other machine reaches a host at this address.
pub fn unreachable(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_loopback() => Some("loopback"),
        _ if address.is_unspecified() || address.is_multicast() => Some("no machine's address"),
        _ if is_link_local(address) => Some("link-local"),
        IpAddr::V4(v4) if v4.octets() == [172, 17, 0, 1] => Some("Docker's bridge"),
        _ => None,
    }
}

/// Where the bridges of Docker, Podman, libvirt and pod networks usually are. A machine's other addresses come first.
fn may_be_a_bridge(address: IpAddr) -> bool {
    let IpAddr::V4(v4) = address else { return false };
    matches!(v4.octets(), [172, 17..=31, 0, 1] | [10, 88 | 96, 0, 1] | [192, 168, 122, 1] | [10, 42 | 244, _, 0 | 1])
}

/// The one to log in at, of one machine's.
pub fn best(addresses: &[IpAddr]) -> Option<IpAddr> {
    let usable = addresses.iter().copied().filter(|address| unreachable(*address).is_none());
    usable.min_by_key(|address| (may_be_a_bridge(*address), address.is_ipv6()))
}

/// All in a list, or in a list of lists. `None` where it holds anything else.
pub fn all_in(value: &Value) -> Option<Vec<IpAddr>> {
    match value {
        Value::Array(items) => Some(items.iter().map(all_in).collect::<Option<Vec<_>>>()?.concat()),
        _ => Some(vec![address(value.as_str()?)?]),
    }
}

/// Whether a list holds one machine's interfaces, as a guest agent reports them, and not several machines.
/// An output's own list is of machines, unless it is flat with a loopback or link-local address,
/// or has a list for each interface and loopback is among them.
pub fn are_of_one_machine(items: &[Value], is_inner: bool) -> bool {
    let Some(lists) = items.iter().map(all_in).collect::<Option<Vec<_>>>() else { return false };
    let any_only = |kind: &dyn Fn(IpAddr) -> bool| {
        lists.iter().any(|list| !list.is_empty() && list.iter().all(|address| kind(*address)))
    };
    let all = lists.concat();
    let count = |kind: &dyn Fn(&IpAddr) -> bool| all.iter().filter(|address| kind(address)).count();
    if count(&|address| address.is_ipv4() && address.is_loopback()) > 1 {
        return false;
    }
    if items.iter().all(Value::is_string) && count(&|address| address.is_loopback() || is_link_local(*address)) > 0 {
        return true;
    }
    if !is_inner {
        let has_loopback = |list: &Vec<IpAddr>| list.iter().any(IpAddr::is_loopback) && best(list).is_none();
        return items.iter().all(Value::is_array) && lists.iter().any(has_loopback);
    }
    let (ipv4, private) =
        (count(&IpAddr::is_ipv4), count(&|address| matches!(address, IpAddr::V4(v4) if v4.is_private())));
    any_only(&|address| unreachable(address).is_some() || may_be_a_bridge(address))
        || ipv4 == 1
        || ipv4 == 2 && private == 1
}

/// An instance's ID at a cloud or a hypervisor, which is made like a host's name.
pub fn is_id(word: &str) -> bool {
    let forms = [
        regex!("(?i-u)^(i|ins|mi|sir|eni|eipalloc|vol|ami|lt|sg|vpc|subnet)-[a-z]*[0-9][0-9a-z]{4,}$"),
        regex!("(?i-u)^([0-9a-z]{1,8}[-_])?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"),
        regex!("(?i-u)^[0-9a-f]{16,}$"),
        regex!(r"(?i-u)^ocid1\.[0-9a-z._-]*$"),
    ];
    forms.iter().any(|form| form.is_match(word))
}
