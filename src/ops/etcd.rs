//! `kbs etcd defrag`.

use super::session::Session;
use super::session::app::App;
use super::session::flags::InventoryArg;
use crate::base::Failure;
use crate::cluster::defrag;

pub async fn defrag(app: &App, source: &InventoryArg) -> Result<(), Failure> {
    let session = Session::new(app, app.load(source)?)?;
    let facts = session.survey(&|_| false).await?;
    session.apply(&facts, &defrag::plan(&session.world(&facts))?).await?;
    app.remark("etcd is defragmented, and takes writes.");
    Ok(())
}
