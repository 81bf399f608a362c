//! The join token, and each call of `kubeadm join`.

use crate::base::secret::Secret;
use crate::base::{Event, timestamp};
use crate::cluster::security::random_word;
use crate::facts::{CA_CERTIFICATE, Certificate};
use crate::graph::{Context, Work};
use crate::host::kubeadm;
use crate::kube::batch::Call;
use crate::kube::etcd;
use crate::remote::Script;
use anyhow::{Context as _, Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

/// Long enough for a slow host's install, which may end well after the token is made.
const TOKEN_LIFE: Duration = Duration::from_secs(3600);
const NAMESPACE: &str = "/api/v1/namespaces/kube-system";

/// Made by one step of a plan, for its joins.
pub type Invitation = Rc<OnceCell<Token>>;

pub struct Token {
    id: String,
    token: Secret,
    cluster_id: String,
    files: BTreeMap<String, Secret>,
}

/// Creates the token that joins need. For masters it also reads the files that they share.
pub struct Invite {
    pub masters: bool,
    pub invitation: Invitation,
}

impl Work for Invite {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let (id, secret) = (random_word(6)?, random_word(16)?);
        cx.run.fleet.events.emit(Event::Conceal(Secret::new(&secret)));
        // The master's clock decides when the token expires.
        let offset = cx.facts()?.clock_offset.max(0).unsigned_abs();
        let expiry = SystemTime::now() + TOKEN_LIFE.max(cx.run.fleet.timeouts.step) + Duration::from_secs(offset);
        let object = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token",
            "metadata": {"name": format!("bootstrap-token-{id}"), "labels": {"kbs/token": "join"}},
            "stringData": {
                "description": "kbs", "token-id": id, "token-secret": secret,
                "expiration": timestamp(expiry),
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        });
        let kube = cx.kube();
        let files =
            async { if self.masters { kube.shared_files().await } else { kube.read_files(&[CA_CERTIFICATE]).await } };
        let calls = [Call::create(&format!("{NAMESPACE}/secrets"), &object), Call::get(NAMESPACE)];
        let ((replies, _), files) = tokio::try_join!(kube.send(&calls, 40, None), files)?;
        // A second try finds the token that the first has made.
        if replies[0].status != 409 {
            replies[0].text().map_err(anyhow::Error::msg).context("cannot create the join token")?;
        }
        let cluster_id = crate::facts::cluster_id(replies[1].text().map_err(anyhow::Error::msg)?)?;
        let _ = self.invitation.set(Token { token: Secret::new(format!("{id}.{secret}")), id, cluster_id, files });
        Ok(())
    }
}

/// Also takes the tokens of runs that were killed.
pub struct Revoke(pub Invitation);

impl Work for Revoke {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Some(token) = self.0.get() else { return Ok(()) };
        let deletion = [Call::delete(format!("{NAMESPACE}/secrets?labelSelector=kbs/token"), &json!({}))];
        let revoked = cx.retry_briefly(async || cx.kube().all(&deletion).await).await;
        revoked.map(drop).with_context(|| format!("the token {} stays valid until it expires", token.id))
    }
}

/// One call of `kubeadm join`.
pub struct Join {
    pub invitation: Invitation,
    /// A `JoinConfiguration` that lacks only the token.
    pub config: Value,
    pub server: String,
    pub script: Script,
    pub takes_shared_files: bool,
    /// The address that must be a voting etcd member afterwards.
    pub etcd_member: Option<IpAddr>,
}

impl Work for Join {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let invitation = self.invitation.get().context("no join token was made")?;
        let ca = invitation.files.get(CA_CERTIFICATE).context("the master has no CA certificate")?.expose();
        let token = invitation.token.expose();
        let discovery = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "kbs",
            "clusters": [{"name": "kbs", "cluster": {"server": self.server, "certificate-authority-data": BASE64_STANDARD.encode(ca)}}],
            "contexts": [{"name": "kbs", "context": {"cluster": "kbs", "user": "kbs"}}],
            "users": [{"name": "kbs", "user": {"token": token}}],
        });
        let mut config = self.config.clone();
        config["discovery"]["tlsBootstrapToken"] = token.into();
        let shared = invitation.files.iter().filter(|_| self.takes_shared_files);
        let script = (self.script.clone())
            .var("config", config)
            .var("discovery", discovery)
            .var("cluster_ca", Certificate::parse(ca).context("the CA certificate cannot be read")?.key_hash)
            .var("cluster_id", &invitation.cluster_id)
            .list("shared_files", secret_lines(shared));

        cx.change(&script).await?;
        // A phase that does nothing in this release still exits 0.
        if let Some(address) = self.etcd_member {
            let members = etcd::members(cx.kube().master()).await?;
            ensure!(
                members.iter().any(|member| member.address() == Some(address) && !member.learner),
                "kubeadm ended, but etcd has no voting member at {address}"
            );
        }
        Ok(())
    }
}

pub fn secret_lines<'a>(files: impl IntoIterator<Item = (&'a String, &'a Secret)>) -> Vec<String> {
    kubeadm::file_lines(files.into_iter().map(|(path, text)| (path.as_str(), text.expose())))
}
