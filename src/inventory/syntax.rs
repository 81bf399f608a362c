//! What each kind of value may hold. A check gives the value in its normal form, or the rest of a
//! sentence that starts with the value. It never repeats the value, which may be a secret.

use super::diagnostics::masked;
use super::{Taint, hosts};
use crate::base::{Version, VersionSpec};
use ipnet::IpNet;
use std::net::IpAddr;

pub type Checked<T = String> = Result<T, String>;

const OLDEST_MINOR: u32 = 29;

pub fn require(holds: bool, otherwise: &str) -> Checked<()> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn accept(text: &str, holds: bool, otherwise: &str) -> Checked {
    require(holds, otherwise).map(|()| text.into())
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.as_bytes().contains(&byte))
}

/// Letters, digits and `punctuation`, starting as no option or hidden file does.
pub fn is_word(text: &str, punctuation: &str) -> bool {
    is_made_of(text, punctuation) && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
}

fn is_label(text: &str, punctuation: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63 && is_made_of(text, punctuation) && text.starts_with(edge) && text.ends_with(edge)
}

fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_label(label, "-"))
}

fn is_lower(text: &str) -> bool {
    !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

/// Lower-cases a node's name, then checks it.
pub fn valid_nodename(name: &str) -> Result<String, String> {
    nodename(name.trim()).map_err(|why| format!("`{}` {why}", masked(name)))
}

pub fn nodename(text: &str) -> Checked {
    dns_name(text).map_err(|_| {
        "is not a valid node name. Set `nodename` to letters, digits, `-` and `.`, with at most 63 between dots".into()
    })
}

pub fn dns_name(text: &str) -> Checked {
    accept(&text.to_ascii_lowercase(), is_dns_name(text), "is not a DNS name. Use letters, digits, `-` and `.`")
}

pub fn object_name(text: &str) -> Checked {
    accept(text, is_dns_name(text) && is_lower(text), "is not a Kubernetes name. Use a-z, digits, `-` and `.`")
}

pub fn namespace(text: &str) -> Checked {
    accept(text, is_label(text, "-") && is_lower(text), "is not a namespace. Use up to 63 of a-z, digits and `-`")
}

pub fn release_name(text: &str) -> Checked {
    require(text.len() <= 53, "is longer than Helm's 53 characters").and_then(|()| object_name(text))
}

pub fn cluster_name(text: &str) -> Checked {
    accept(
        text,
        is_label(text, "._-"),
        "cannot name a cluster and its files. Use up to 63 letters, digits, `.`, `_` and `-`",
    )
}

pub fn user(text: &str) -> Checked {
    let valid = text.len() <= 128 && is_word(text, "._-@");
    accept(text, valid, "is not a valid login. A user's name has letters, digits, `.`, `_`, `@` and `-`")
}

pub fn kubernetes_version(text: &str) -> Checked {
    let spec: VersionSpec = text.parse().map_err(|_| "is not a version, such as 1.34 or 1.34.3")?;
    let (VersionSpec::Exact(Version { major, minor, .. }) | VersionSpec::Minor { major, minor }) = spec;
    let otherwise = format!("is not supported. Use Kubernetes 1.{OLDEST_MINOR} or a later 1.x");
    accept(text, major == 1 && minor >= OLDEST_MINOR, &otherwise)
}

pub fn full_version(text: &str) -> Checked {
    accept(text, text.parse::<Version>().is_ok(), "is not a full version, such as 1.2.3")
}

pub fn address(text: &str) -> Checked {
    let address: IpAddr = text.parse().map_err(|_| "is not an IP address")?;
    accept(text, !address.is_unspecified() && !address.is_multicast(), "is not the address of one machine")
}

pub fn any_range(text: &str) -> Checked {
    let range: IpNet = text.parse().map_err(|_| "is not an address range, such as 10.244.0.0/16")?;
    Ok(range.trunc().to_string())
}

pub fn endpoint(text: &str) -> Checked {
    hosts::endpoint(text).map(|endpoint| endpoint.to_string())
}

pub fn alt_name(text: &str) -> Checked {
    let valid = text.parse::<IpAddr>().is_ok() || is_dns_name(text.strip_prefix("*.").unwrap_or(text));
    accept(&text.to_ascii_lowercase(), valid, "is not a DNS name or an IP address")
}

pub fn label_key(text: &str) -> Checked {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_lower(prefix) && is_label(name, "._-"),
        None => is_label(text, "._-"),
    };
    accept(text, valid, "is not a valid key. Write [dns.prefix/]name, with up to 63 letters, digits, `.`, `_` and `-`")
}

pub fn label_value(text: &str) -> Checked {
    let valid = text.is_empty() || is_label(text, "._-");
    accept(text, valid, "is not a valid value. Use up to 63 letters and digits, with `.`, `_` and `-` between them")
}

pub fn pool(text: &str) -> Checked {
    require(!matches!(text, "masters" | "workers"), "is what --limit calls a role. Pick another name")?;
    label_value(text)
}

pub fn parse_taint(text: &str) -> Checked<Taint> {
    const FORM: &str = "is not a taint. Write key[=value]:NoSchedule, PreferNoSchedule or NoExecute";
    let (pair, effect) = text.rsplit_once(':').ok_or(FORM)?;
    require(matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute"), FORM)?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(Taint { key: label_key(key)?, value: label_value(value)?, effect: effect.into() })
}

pub fn taint(text: &str) -> Checked {
    parse_taint(text).map(|_| text.into())
}

/// Names may be joined by commas, as kubeadm takes them.
pub fn check_names(text: &str) -> Checked {
    let valid = text.split(',').all(|name| is_word(name.trim(), "._-"));
    text.split(',').try_for_each(|name| ignorable_check(name).map(drop))?;
    accept(&text.to_ascii_lowercase(), valid, "is not the name of a check, such as NumCPU or all")
}

/// Whoever ignores `Firewall` wants kbs to leave the rules alone, and would get kbs's rules without a word.
pub fn ignorable_check(name: &str) -> Checked {
    let advice =
        "cannot be ignored. Take `Firewall` out, and write `firewall: off` for each host whose rules you keep yourself";
    accept(name, !name.trim().eq_ignore_ascii_case("firewall"), advice)
}

pub fn package(text: &str) -> Checked {
    // apt reads a trailing `-` as "remove".
    let valid = is_word(text, "._+-:=~") && !text.ends_with('-');
    accept(text, valid, "is not a package's name. Give one in each item")
}

pub fn module(text: &str) -> Checked {
    accept(text, is_word(text, "_-"), "is not a kernel module's name")
}

pub fn sysctl(text: &str) -> Checked {
    let valid = is_word(text, "._-/") && text.contains(['.', '/']) && !text.contains("..");
    accept(text, valid, "is not a sysctl's name, such as net.core.somaxconn")
}

pub fn line(text: &str) -> Checked {
    accept(text, !text.contains(char::is_control), "must be one line, with no control characters")
}

pub fn script(text: &str) -> Checked {
    accept(&text.replace("\r\n", "\n"), !text.contains('\0'), "must not hold a NUL character")
}

pub fn anything(text: &str) -> Checked {
    Ok(text.into())
}

pub fn flag_name(text: &str) -> Checked {
    let name = text.trim_start_matches('-');
    accept(name, is_word(name, "._-"), "is not a flag's name, such as max-pods")
}

/// systemd splits the kubelet's flags at spaces, and unquotes them.
pub fn kubelet_value(text: &str) -> Checked {
    let valid = !text.contains(|c: char| c.is_control() || c.is_whitespace() || "\"'\\`$".contains(c));
    accept(text, valid, "cannot be in a kubelet flag, which takes no space, quote, `\\` or `$`. Use `kubeadm.kubelet`")
}

fn clean_path(text: &str, is_part: impl Fn(&str) -> bool) -> Option<&str> {
    let path = text.trim_end_matches('/');
    let clean = |part: &str| !matches!(part, "" | "." | "..") && part.len() <= 255 && is_part(part);
    (path.len() < 4096 && path.strip_prefix('/')?.split('/').all(clean)).then_some(path)
}

/// A path that goes into unit files, where spaces, quotes, `%` and `$` have meanings.
pub fn host_path(text: &str) -> Checked {
    let path = clean_path(text, |part| is_made_of(part, "._-+@:=~"));
    Ok(path.ok_or("is not a plain absolute path. Start with `/`, and use no `..`, spaces or shell characters")?.into())
}

/// A backslash would join two lines of a unit, and systemd drops a space at the end of one.
pub fn folder(text: &str) -> Checked {
    let path = clean_path(text, |part| !part.contains(|c: char| c.is_control() || c == '\\'))
        .filter(|path| !path.ends_with(' '));
    Ok(path
        .ok_or("is not a folder's absolute path. Start with `/`, and use no `..`, backslash or space at the end")?
        .into())
}

pub fn file_path(text: &str) -> Checked {
    let path = clean_path(text, |part| !part.contains(char::is_control)).filter(|_| !text.ends_with('/'));
    Ok(path.ok_or("is not a file's absolute path. Start with `/`, and use no `..` or control characters")?.into())
}

pub fn device(text: &str) -> Checked {
    require(text.starts_with("/dev/"), "is not a device under /dev").and_then(|()| host_path(text))
}

pub fn command(text: &str) -> Checked {
    let why = "is neither a command's name nor an absolute path with no `..`, backslash or space at the end";
    if is_word(text, "._-") { Ok(text.into()) } else { folder(text).map_err(|_| why.into()) }
}

pub fn socket(text: &str) -> Checked {
    let path = host_path(text.strip_prefix("unix://").unwrap_or(text));
    Ok(format!("unix://{}", path.map_err(|_| "is not a socket, such as unix:///run/crio/crio.sock")?))
}

pub fn mode(text: &str) -> Checked {
    let octal = text.strip_prefix("0o").unwrap_or(text);
    let valid = is_made_of(octal, "") && octal.len() >= 3 && u32::from_str_radix(octal, 8).is_ok_and(|n| n <= 0o7777);
    accept(octal, valid, "is not an octal mode, such as \"0644\"")
}

pub fn mount_source(text: &str) -> Checked {
    let valid = !text.contains(|c: char| c.is_control() || c == '\\') && !text.starts_with('-');
    accept(text, valid, "is not a mount's source, such as nas:/export. Use no backslash, and no `-` first")
}

pub fn mount_type(text: &str) -> Checked {
    accept(text, is_word(text, "._-"), "is not a filesystem's type, such as nfs")
}

pub fn mount_option(text: &str) -> Checked {
    let valid = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_graphic() && !"\"'\\`".contains(c));
    accept(text, valid, "is not a mount option. Use no spaces, quotes or `\\`")
}

pub fn quantity(text: &str) -> Checked {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let known = matches!(unit, "" | "k" | "M" | "G" | "T" | "P" | "E" | "Ki" | "Mi" | "Gi" | "Ti" | "Pi" | "Ei");
    accept(text, known && number.parse::<f64>().is_ok_and(|size| size > 0.0), "is not a size, such as 10Gi")
}

pub fn url(text: &str) -> Checked {
    const FORM: &str = "is not an http:// or https:// URL. Percent-encode spaces, quotes and a password's punctuation";
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://")).ok_or(FORM)?;
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let server = authority.rsplit('@').next().unwrap_or_default();
    let plain = text.chars().all(|c| c.is_ascii_graphic() && !"\"'\\`<>".contains(c));
    accept(text, plain && hosts::host_and_port(server).is_ok(), FORM)
}

pub fn base_url(text: &str) -> Checked {
    url(text.trim_end_matches('/'))
}

pub fn issuer(text: &str) -> Checked {
    let valid = text.starts_with("https://") && !text.contains(['?', '#', '@']);
    require(valid, "is not an issuer's URL, which starts with https:// and has no login or query")?;
    let (issuer, _) = text.split_once("/.well-known/").unwrap_or((text, ""));
    require(issuer == text, "is the issuer's discovery document. Leave out /.well-known/ and what follows")?;
    url(text)
}

pub fn chart_repository(text: &str) -> Checked {
    require(!text.starts_with("oci://"), "is an OCI registry. Leave `repo` out, and give `chart` the whole reference")?;
    url(text)
}

pub fn chart_version(text: &str) -> Checked {
    let valid = is_made_of(text, ".+-_^~<>=*|, ") && !text.starts_with('-');
    accept(text, valid, "is not a chart's version, such as 1.2.3")
}

pub fn registry(text: &str) -> Checked {
    accept(text, hosts::host_and_port(text).is_ok(), "is not a registry's host[:port]. Leave out the scheme and path")
}

pub fn repository(text: &str) -> Checked {
    let path = text.trim_end_matches('/');
    let mut parts = path.split('/');
    let valid = parts.next().is_some_and(|host| registry(host).is_ok()) && parts.all(|part| is_word(part, "._-"));
    accept(path, valid, "is not an image repository, such as registry.example.com/k8s. Leave out the scheme")
}

pub fn proxy_exception(text: &str) -> Checked {
    let valid = is_made_of(text, "._-*:/[]") && !text.starts_with('-');
    accept(text, valid, "is not a host, a domain or an address range. Give one in each item")
}

pub fn sha256(text: &str) -> Checked {
    let digest = text.strip_prefix("sha256:").unwrap_or(text).to_ascii_lowercase();
    let valid = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    accept(&digest, valid, "is not a SHA-256 digest of 64 hex digits")
}

pub fn path_or_url(text: &str) -> Checked {
    if text.contains("://") { url(text) } else { line(text) }
}

/// YAML 1.1's spellings too, which Ansible's and Helm's users type.
pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}
