//! `kbs doctor`.

use super::session::Session;
use super::session::app::App;
use super::session::flags::InventoryArg;
use super::session::limit::Limit;
use crate::base::{Exit, Failure, InStep, Problem};
use crate::cluster::membership::prepare;
use crate::doctor;
use crate::model::{Finding, Severity};
use crate::procedure::Reader;
use clap::Args;
use serde_json::json;
use std::path::PathBuf;

#[derive(Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    #[command(flatten)]
    pub limit: Limit,
    /// Save logs and configuration, with secrets removed
    #[arg(long, value_name = "FILE")]
    pub archive: Option<PathBuf>,
    /// A busybox image for the probe pods
    #[arg(long, value_name = "IMAGE")]
    pub probe_image: Option<String>,
}

pub fn problems(findings: &[Finding]) -> Vec<Problem> {
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
    errors.map(|finding| finding.problem(Exit::Failed)).collect()
}

pub async fn doctor(app: &App, args: &DoctorArgs) -> Result<(), Failure> {
    let session = Session::new(app, app.load(&args.source)?)?;

    let facts = session.fleet.survey(&|host| doctor::ask(prepare::questions(host)), &|_| false, false).await;
    let world = session.world(&facts);
    let is_shown = args.limit.scope(&session, &world)?.over_names(session.inventory());
    let mut findings =
        doctor::examine(&session.fleet, &world, &session.renderings(&world).await, args.probe_image.as_deref()).await;
    findings.retain(|finding| is_shown(finding.host.as_deref()));
    app.field("findings", json!(findings));
    for finding in findings.iter().filter(|finding| finding.severity == Severity::Warning) {
        let message = format!("{}: {}\nfix: {}", finding.code, finding.message, finding.fix);
        app.warn(finding.code, finding.host.as_deref(), message);
    }
    let mut problems = problems(&findings);
    app.remark(format!("Errors: {}. Warnings: {}.", problems.len(), findings.len() - problems.len()));
    if let Some(path) = &args.archive {
        match doctor::archive(&session.fleet, &facts, &findings, path).await.in_step("archive") {
            Ok(()) => app.remark(format!("Saved {}.", path.display())),
            Err(problem) => problems.push(problem),
        }
    }
    Failure::unless_empty(problems)
}
