//! The HTTP proxy, for downloads and for the runtime.

use super::Machine;
use super::spec::Spec;
use crate::base::HEADER;
use crate::inventory::{Inventory, Proxy};
use crate::remote::Script;
use ipnet::IpNet;
use itertools::{Itertools, chain};
use std::collections::BTreeSet;

/// Past this their subnets stand for them, since a variable's length is limited.
const NAMED_NODES: usize = 250;

pub const DROP_IN: &str = "/etc/systemd/system/containerd.service.d/kbs-proxy.conf";

#[derive(Clone, Default)]
pub struct Environment {
    proxy: Proxy,
    except: std::sync::Arc<str>,
}

impl Environment {
    pub fn of(inventory: &Inventory, spec: &Spec, machines: &[Machine]) -> Self {
        let ranges = chain!(&inventory.network.nodes, &spec.pods, &spec.services).map(ToString::to_string);
        let names = chain!([format!(".{}", spec.domain())], spec.endpoint.clone().map(|endpoint| endpoint.host));
        let nodes = machines.iter().flat_map(|machine| {
            machine.facts.addresses.iter().map(|own| own.net).filter(|net| machine.addresses.contains(&net.addr()))
        });
        Self::new(inventory.proxy.as_ref(), nodes.collect(), ranges.chain(names))
    }

    /// The nodes, and the cluster's own names and ranges in `inside`, bypass the proxy.
    fn new(proxy: Option<&Proxy>, nodes: Vec<IpNet>, inside: impl IntoIterator<Item = String>) -> Self {
        let Some(proxy) = proxy else { return Self::default() };
        let always = ["localhost", "127.0.0.1", "::1", ".svc"].map(String::from);
        let name =
            |node: &IpNet| if nodes.len() > NAMED_NODES { node.trunc().to_string() } else { node.addr().to_string() };
        let nodes: BTreeSet<_> = nodes.iter().map(name).collect();
        let except = chain!(nodes, always, inside, proxy.except.clone()).join(",");
        Self { proxy: proxy.clone(), except: except.into() }
    }

    fn urls(&self) -> [Option<&str>; 2] {
        [&self.proxy.http, &self.proxy.https].map(|url| url.as_ref().map(|url| url.expose()))
    }

    pub fn pass_to(&self, script: Script) -> Script {
        let [http, https] = self.urls().map(Option::unwrap_or_default);
        script.var("proxy_except", &self.except).var("proxy_http", http).var("proxy_https", https)
    }

    /// `current` is kept if only its nodes differ, so that a new node restarts no other's runtime.
    pub fn drop_in(&self, current: Option<&str>) -> Option<String> {
        let urls = ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().zip(self.urls());
        let set: Vec<_> = urls.filter_map(|(name, url)| Some((name, url?))).collect();
        let line = |(name, value): &(&str, &str)| {
            format!("Environment=\"{name}={}\"\n", value.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
        };
        let lines: String = set.iter().chain(&[("NO_PROXY", &*self.except)]).map(line).collect();

        let wanted = format!("{HEADER}[Service]\n{lines}");
        let text = current.filter(|current| around_nodes(current) == around_nodes(&wanted)).unwrap_or(&wanted);
        (!set.is_empty()).then(|| text.into())
    }
}

fn around_nodes(drop_in: &str) -> Option<(&str, &str)> {
    let (before, list) = drop_in.split_once("\"NO_PROXY=")?;
    Some((before, list.split_once("localhost,")?.1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::secret::Secret;

    fn text(url: &str, nodes: &[&str], current: Option<&str>) -> String {
        let proxy = Proxy { http: Some(Secret::new(url)), ..Proxy::default() };
        let environment = Environment::new(Some(&proxy), nodes.iter().map(|node| node.parse().unwrap()).collect(), []);
        environment.drop_in(current).unwrap()
    }

    #[test]
    fn a_new_node_changes_no_others_file_and_a_new_proxy_does() {
        let (one, two) = (["192.0.2.11/24"], ["192.0.2.11/24", "192.0.2.21/24"]);
        let first = text("http://old", &one, None);
        assert_eq!(text("http://old", &two, Some(&first)), first);
        assert!(text("http://new", &two, Some(&first)).contains("NO_PROXY=192.0.2.11,192.0.2.21,localhost"));
    }
}
