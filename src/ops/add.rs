//! `kbs add-master` and `kbs add-worker`.

use super::kubeconfig;
use super::session::Session;
use super::session::app::App;
use super::session::flags::InventoryArg;
use crate::base::{Failure, Problem};
use crate::inventory::{Edit, Host, Inventory, Role, parse_hosts};
use crate::model::{Scope, World};
use crate::procedure::driver::{Driver, Runner};
use crate::procedure::up::Up;
use clap::Args;
use itertools::Itertools;
use std::collections::BTreeSet;
use std::rc::Rc;

#[derive(Args)]
pub struct AddArgs {
    /// [user@]host[:port], or a range. With none, the listed hosts that are not yet members
    #[arg(value_name = "HOST")]
    pub hosts: Vec<String>,
    /// Join with this pool's settings, and save the hosts in it
    #[arg(long, value_name = "NAME")]
    pub pool: Option<String>,
    /// Leave the inventory as it is
    #[arg(long)]
    pub no_save: bool,
}

pub fn typed_hosts(text: &str) -> Result<Vec<Host>, Problem> {
    parse_hosts(text).map_err(|why| Problem::usage("usage", why))
}

pub fn position(inventory: &Inventory, typed: &Host) -> Option<usize> {
    let port = |host: &Host| host.port.unwrap_or(22);
    inventory.hosts.iter().position(|host| {
        host.host.eq_ignore_ascii_case(&typed.host) && (typed.port.is_none() || port(host) == port(typed))
    })
}

fn spelt(host: &Host) -> String {
    let user = host.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
    user + &host
        .port
        .map_or(host.host.clone(), |port| crate::inventory::Endpoint { host: host.host.clone(), port }.to_string())
}

pub async fn add(app: &App, args: &AddArgs, role: Role) -> Result<(), Failure> {
    let original = app.read(&InventoryArg::default())?;
    let before = app.parse(&original)?;
    if let Some(pool) = &args.pool {
        before.pool(pool, role).map_err(|why| Problem::usage("usage", format!("--pool: {why}")))?;
    }
    let is_in_pool = |host: &Host| args.pool.is_none() || host.pool == args.pool;
    let typed = args.hosts.iter().map(|text| typed_hosts(text)).collect::<Result<Vec<_>, _>>()?.concat();
    let names = if typed.is_empty() { Vec::new() } else { app.nodenames(&typed.iter().collect::<Vec<_>>())? };
    let (mut source, mut edits) = (original, Vec::new());
    for (at, host) in typed.iter().enumerate() {
        let nodename = names.iter().rfind(|(named, _)| *named == at).map(|(_, name)| name.clone());
        match position(&before, host).map(|index| &before.hosts[index]) {
            None => {
                let edit = Edit::Add { role, host: spelt(host), nodename, pool: args.pool.clone() };
                source = app.edited(&source, &edit)?;
                edits.push(edit);
            }
            Some(listed) if listed.role != role => {
                let message = format!("{} is listed as a {}", host.host, listed.role.as_str());
                return Err(Problem::usage("usage", message).into());
            }
            Some(listed) if !is_in_pool(listed) => {
                let place = listed.pool.as_ref().map_or("no pool".into(), |pool| format!("the pool `{pool}`"));
                let message = format!("{} is listed in {place}. Move it in the inventory, and run `kbs up`", host.host);
                return Err(Problem::usage("usage", message).into());
            }
            Some(_) => {}
        }
    }
    let mut inventory = app.parse(&source)?;
    let chosen: Vec<_> = match typed.is_empty() {
        true => inventory.hosts.iter().positions(|host| host.role == role && is_in_pool(host)).collect(),
        false => typed.iter().filter_map(|host| position(&inventory, host)).collect(),
    };
    app.apply_nodenames(&mut inventory, &chosen)?;

    let session = Session::new(app, inventory)?;
    let facts = Rc::new(session.survey(&|index| !typed.is_empty() && chosen.contains(&index)).await?);
    let world = session.world(&facts);
    // With no host named, members are left alone, and so are nodes that are only unreachable.
    let is_node = |index: &usize| {
        world.machine(*index).is_some_and(|machine| machine.is_member())
            || world.absent.iter().any(|(absent, _, node)| absent == index && node.is_some())
    };
    let only: BTreeSet<_> = chosen.iter().copied().filter(|index| !typed.is_empty() || !is_node(index)).collect();
    let (joins, limit) = (Up::joining(), |_: &World| Ok(Scope(Some(only.clone()))));
    let mut driver = Driver::new(&session, &joins, facts.clone(), &limit);
    driver.preview().await?;
    let plan = &driver.plans[0];
    session.agree(&facts, plan, &[]).await?;
    // Saved first, so that `up` finishes a join that is cut off.
    if !edits.is_empty() && !args.no_save {
        app.save(&source, &edits)?;
    }
    session.execute(&facts, plan).await?;
    if role == Role::Master {
        kubeconfig::refresh(&session, &facts, plan.via).await?;
    }
    let headline = if plan.changes().next().is_none() { "Nothing to add." } else { "The new nodes are Ready." };
    session.close(&facts, plan.via, headline, None).await;
    Ok(())
}
