//! `security` and `backup`.

use super::{Builder, Listed};
use crate::base::secret::Secret;
use crate::inventory::security::{ADMISSION_FLAG, Oidc, Security, audit};
use crate::inventory::tree::Node;
use crate::inventory::{Backup, HostFile, Kubeadm, Place, Role, S3, Settings};
use std::sync::Arc;

fn is_off(node: &Node) -> bool {
    matches!(node.text(), Some("off" | "false"))
}

impl Builder<'_> {
    pub(super) fn security(&mut self, root: &Node, kubeadm: &Kubeadm) -> Security {
        let Some(node) = root.get("security") else { return Security::default() };
        let all_off = is_off(node).then_some(false);
        let cis = node.get("profile").map(|profile| !is_off(profile)).or(all_off);
        let switch = |key| node.get(key).map(|value| !is_off(value)).or(cis);
        let policy = node.get("audit.policy").and_then(|path| self.audit_policy(path));
        let level = node.string("pod_security").unwrap_or("restricted".into());
        Security {
            cis,
            // A cluster is encrypted without the profile too, so the profile's end does not decrypt it.
            encrypt_secrets: node
                .get("encrypt_secrets")
                .map(|value| !is_off(value))
                .or(cis.filter(|on| *on))
                .or(all_off),
            audit: switch("audit").map(|on| on.then(|| policy.unwrap_or_else(audit::usual))),
            pod_security: switch("pod_security").map(|on| on.then_some(level)),
            oidc: node.get("oidc").map(|oidc| self.oidc(oidc)).or(all_off.map(|_| None)),
            own_admission: kubeadm.api_flag(ADMISSION_FLAG).is_some(),
        }
    }

    fn audit_policy(&mut self, path: &Node) -> Option<String> {
        let guarded = audit::guarded(&self.text(path)?);
        guarded.map_err(|why| self.diagnostics.at(path, format!("`{}` {why}", path.shown()))).ok()
    }

    fn oidc(&mut self, node: &Node) -> Option<Oidc> {
        Some(Oidc {
            ca: node.get("ca").and_then(|path| self.certificate(path)),
            issuer: node.string("issuer")?,
            client_id: node.string("client_id")?,
            username_claim: node.string("username_claim"),
            groups_claim: node.string("groups_claim"),
        })
    }

    pub(super) fn backup(&mut self, root: &Node) -> Backup {
        let Some(node) = root.get("backup") else { return Backup::default() };
        let is_ended = is_off(node) || node.get("to").is_some_and(is_off);
        let keys = || node.list("recipients").iter().filter(|key| !is_off(key)).filter_map(Node::text).map(Into::into);
        let backup = Backup {
            to: node.parsed("to"),
            every: if is_ended { Some(0) } else { node.parsed("every") },
            keep: node.parsed("keep"),
            recipients: node.get("recipients").map(|_| keys().collect()),
            s3: node.get("s3").and_then(|s3| self.s3(s3)),
        };
        let in_a_bucket = matches!(backup.to, Some(Place::Bucket { .. }));
        let has_keys = node.list("recipients").iter().any(|key| !is_off(key));
        let needs = [
            (
                in_a_bucket && !has_keys,
                "`recipients` for S3, since a backup holds every Secret. `age-keygen` makes a key",
            ),
            (in_a_bucket && node.get("s3").is_none_or(is_off), "`s3`, with the server and the login to it"),
        ];
        for (_, what) in needs.iter().filter(|(is_missing, _)| *is_missing) {
            self.diagnostics.at_mark(node.start, format!("`backup` needs {what}"));
        }
        backup
    }

    fn s3(&mut self, node: &Node) -> Option<S3> {
        let region = node.string("region").unwrap_or("us-east-1".into());
        // A key that was pasted or read from a file may end in a space, which no real one does.
        let mut secret = |key| {
            let text = node.string(key)?.trim().to_owned();
            self.secrets.extend((!text.is_empty()).then(|| text.clone()));
            Some(Secret::new(text))
        };
        Some(S3 {
            access_key: secret("access_key")?,
            secret_key: secret("secret_key")?,
            session_token: secret("session_token").filter(|token| !token.expose().is_empty()),
            endpoint: node.string("endpoint").unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com")),
            ca: node.get("ca").and_then(|path| self.certificate(path)),
            region,
        })
    }
}

/// A master's own entry for the same path wins.
pub fn give_to_masters(listed: &mut [Listed], files: &[HostFile]) {
    for Listed { host, .. } in listed.iter_mut().filter(|one| one.host.role == Role::Master && !files.is_empty()) {
        let Settings { files: own, .. } = Arc::make_mut(&mut host.settings);
        let lacking: Vec<_> =
            files.iter().filter(|file| own.iter().all(|own| own.path != file.path)).cloned().collect();
        own.extend(lacking);
    }
}
