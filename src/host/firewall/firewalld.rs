//! Rich rules as `firewall-cmd` prints them, each behind its policy's name. Policies hold for every zone, so the
//! host's own zones stay as they are.

use super::rules::{Rule, shown};
use ipnet::IpNet;

const TO_HOST: &str = "kbs-host";
const THROUGH_HOST: &str = "kbs-pods";

fn from(policy: &str, source: impl Into<IpNet>, rest: &str) -> String {
    let source = source.into();
    let family = if source.addr().is_ipv4() { "ipv4" } else { "ipv6" };
    format!(r#"{policy} rule family="{family}" source address="{}" {rest}"#, shown(source))
}

pub fn lines(rule: &Rule) -> Vec<String> {
    match *rule {
        Rule::Port(port, source) => {
            let rest = format!(r#"port port="{}" protocol="{}" accept"#, port.numbers('-'), port.protocol);
            vec![source.map_or(format!("{TO_HOST} rule {rest}"), |source| from(TO_HOST, source, &rest))]
        }
        Rule::Vrrp(source, _) => vec![from(TO_HOST, source, r#"protocol value="112" accept"#)],
        // Policies do not apply within one zone, so pods get their own. The rules are for where a wider zone takes them first.
        Rule::FromPods(pods) => {
            let zone = format!("kbs source {}", shown(pods));
            vec![zone, from(TO_HOST, pods, "accept"), from(THROUGH_HOST, pods, "accept")]
        }
        Rule::ToPods(pods, node) => {
            vec![from(THROUGH_HOST, node, &format!(r#"destination address="{}" accept"#, shown(pods)))]
        }
        Rule::Masquerade(pods) => {
            vec![from(THROUGH_HOST, pods, &format!(r#"destination not address="{}" masquerade"#, shown(pods)))]
        }
    }
}
