//! `kbs logs`.

use crate::base::{Event, Failure, InStep, Problem};
use crate::doctor::logs::{self, Request};
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::{Format, InventoryArg, parse_time};
use clap::Args;
use k8s_openapi::jiff::Timestamp;
use std::time::Duration;

#[derive(Args)]
pub struct LogsArgs {
    /// A node name or a host
    pub node: String,
    /// A systemd unit, or etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kube-proxy or coredns
    #[arg(default_value = "kubelet")]
    pub what: String,
    /// Go on with new lines, until Ctrl-C
    #[arg(long)]
    pub follow: bool,
    /// Only this much of the past, such as 10m or 2d, or from a time such as 2026-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = age)]
    pub since: Option<Duration>,
}

fn age(text: &str) -> Result<Duration, String> {
    let now = crate::facts::now();
    let of_a_date = || Some(Duration::from_secs((now - text.parse::<Timestamp>().ok()?.as_second()).try_into().ok()?));
    let age = parse_time(text)
        .or_else(of_a_date)
        .ok_or("give a time such as 10m or 2d, or a past one such as 2026-01-31T08:00:00Z")?;
    // The journal knows no time before 1970.
    Ok(age.min(Duration::from_secs(now.unsigned_abs() / 2)))
}

pub async fn logs(app: &App, args: &LogsArgs) -> Result<(), Failure> {
    let as_json = app.global.output == Format::Json;
    if as_json && args.follow {
        return Err(Problem::usage("usage", "--follow never ends, so it cannot give one JSON document").into());
    }
    let session = Session::new(app, app.load(&InventoryArg::default())?)?;
    let remote = &session.fleet.remotes[session.host_called(&args.node).await?];
    let (request, mut lines) = (Request { what: &args.what, since: args.since, follow: args.follow }, Vec::new());
    let take = |line| {
        if as_json {
            lines.push(line)
        } else {
            app.events.emit(Event::Output(line))
        }
        app.events.has_a_reader()
    };
    logs::read(remote, &request, take).await.in_step("logs")?;
    app.field("lines", lines);
    Ok(())
}
