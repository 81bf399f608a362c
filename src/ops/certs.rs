//! `kbs certs renew`.

use super::kubeconfig;
use super::session::Session;
use super::session::app::App;
use super::session::flags::{InventoryArg, KubeconfigPath};
use super::session::limit::Limit;
use crate::base::Failure;
use crate::cluster::certs;

pub async fn renew(app: &App, source: &InventoryArg, limit: &Limit, write: &KubeconfigPath) -> Result<(), Failure> {
    let session = Session::new(app, app.load(source)?)?;
    let path = kubeconfig::destination(session.inventory(), write)?;
    let facts = session.survey(&|_| false).await?;
    let world = session.world(&facts);
    let plan = certs::plan(&world, &limit.scope(&session, &world)?)?;
    session.apply(&facts, &plan).await?;
    app.remark("The certificates are renewed.");
    Ok(kubeconfig::write(&session, &facts, plan.via, &path).await.map(drop)?)
}
