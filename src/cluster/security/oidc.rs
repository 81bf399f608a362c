//! Tries the OIDC issuer from a master, since an API server starts just as well with one that it cannot use.

use crate::base::{Problem, sha256};
use crate::graph::{Context, Step, Work};
use crate::inventory::security::{OIDC_CA, Oidc};
use crate::model::{Machine, World};
use crate::remote::script;
use anyhow::{Result, ensure};
use serde_json::Value;

const CHECK: &str = "OIDC";

/// For a master that is about to take a new issuer or authority.
pub fn check(world: &World, machine: &Machine) -> Option<Step> {
    let oidc = world.inventory.security.oidc.as_ref()?.as_ref()?;
    let has_ca = |ca: &String| machine.facts.files.get(OIDC_CA).is_some_and(|file| file.sha256 == sha256(ca));
    let is_in_effect = machine.is_member()
        && machine.facts.api_flag("oidc-issuer-url") == Some(&oidc.issuer)
        && oidc.ca.as_ref().map_or(machine.facts.api_flag("oidc-ca-file") != Some(OIDC_CA), has_ca);
    let is_overridden = world.inventory.kubeadm.api_flag("oidc-issuer-url") != Some(Some(&oidc.issuer));
    (machine.is_master() && !is_in_effect && !is_overridden && !machine.settings.ignores(CHECK)).then(|| {
        Step::new(machine.index, "oidc", format!("try the issuer {}", oidc.issuer), Discover(oidc.clone())).unchanging()
    })
}

struct Discover(Oidc);

impl Work for Discover {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Oidc { issuer, ca, .. } = &self.0;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let script = script!("cluster/security/discover").var("url", &url).var("ca", ca.as_deref().unwrap_or(""));
        let advice = format!("Fix `security.oidc`, or if the issuer starts later, add {CHECK} to ignore_checks");
        let fault = |message: String| Problem::failed("", message).coded(CHECK);
        let answer = cx.remote().read(&script).await;
        let answer =
            answer.map_err(|error| fault(format!("the issuer does not answer at {url}: {error:#}\n{advice}")))?;
        let document: Value = serde_json::from_str(&answer).unwrap_or_default();
        let named =
            document["issuer"].as_str().ok_or_else(|| fault(format!("{url} is no discovery document. {advice}")))?;
        ensure!(
            named == issuer,
            fault(format!("the issuer calls itself {named}. Write exactly that in `security.oidc.issuer`"))
        );
        Ok(())
    }
}
