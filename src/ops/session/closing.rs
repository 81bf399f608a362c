//! What a run that has built something ends with.

use super::Session;
use crate::base::{joined, table};
use crate::facts::Facts;
use crate::kube::Node;
use std::time::Duration;

const MOST_ROWS: usize = 20;

/// `server` is where the operator reaches the API.
pub fn screen(mut nodes: Vec<Node>, headline: &str, server: Option<&str>, took: Duration) -> String {
    nodes.sort_by_key(|node| (node.ready, node.role().as_str(), node.name.clone()));
    let version = |node: &Node| node.version.map_or("-".into(), |version| version.to_string());
    let row = |node: &Node| {
        let ready = if node.ready { "yes" } else { "NO" };
        vec![node.name.clone(), node.role().as_str().into(), joined(&node.addresses, ","), version(node), ready.into()]
    };
    let rows: Vec<_> = nodes.iter().take(MOST_ROWS).map(row).collect();
    let mut lines = vec![table(&["NODE", "ROLE", "ADDRESS", "VERSION", "READY"], &rows).trim_end().to_owned()];
    lines.extend((nodes.len() > MOST_ROWS).then(|| format!("and {} more nodes", nodes.len() - MOST_ROWS)));
    lines.extend([String::new(), headline.into()]);
    lines.extend(server.map(|server| format!("Its API is at {server}.")));
    lines.push(format!("This run took {}.", humantime::format_duration(Duration::from_secs(took.as_secs().max(1)))));
    lines.join("\n")
}

impl Session<'_> {
    /// `facts` are from before the run.
    pub async fn close(&self, facts: &Facts, via: usize, headline: &str, server: Option<&str>) {
        let nodes = match &facts.cluster {
            Some(cluster) if !self.app.has_changed() => Ok(cluster.nodes.values().cloned().collect()),
            _ => self.fleet.kube(via).list::<Node>("/api/v1/nodes").await,
        };
        // The work is done, whether or not the nodes can be listed just now.
        self.app
            .remark(nodes.map_or(headline.into(), |nodes| screen(nodes, headline, server, self.app.began.elapsed())));
        self.app.suggest(format!("kbs status{}", self.app.file_flag()));
    }
}
