//! The keys for Secrets at `init`. Only the host can tell whether the data there needs any, so it gets both ways to start.

use super::keys;
use crate::base::items;
use crate::facts::ENCRYPTION_FLAG;
use crate::model::World;
use crate::model::spec::{api_flag, has_own_keys};
use crate::remote::{Script, script};
use base64::prelude::*;
use serde_json::json;

/// What `kubeadm init` is run with, and what is noted after it.
pub struct Start {
    pub config: String,
    pub settings: String,
    pub applied: String,
}

/// The functions that init.sh calls. `start` is asked for the world in which encryption is the other way round.
pub fn library(world: &World, restoring: bool, start: impl Fn(&World) -> Start) -> Script {
    let (spec, config) = (&world.spec, &world.spec.config);
    let own_keys = has_own_keys(world.inventory) || api_flag(config, ENCRYPTION_FLAG).is_some() && !spec.encrypts();
    let other = spec.encrypting(!spec.encrypts());
    let other = start(&World::with_spec(world.inventory, world.facts, other, world.setting));

    let etcd = &config["etcd"]["external"];
    let urls = items(&etcd["endpoints"]).filter_map(|url| url.as_str()).filter(|_| !restoring && !own_keys);
    let file = |key: &str| etcd[key].as_str().unwrap_or("");
    let prefix = format!("/{}", api_flag(config, "etcd-prefix").unwrap_or("registry").trim_matches('/'));
    let bound = |end| BASE64_STANDARD.encode(format!("{prefix}/secrets{end}"));
    script!("cluster/security/first-keys")
        .flag("restoring", restoring)
        .flag("own_keys", own_keys)
        .flag("planned_keys", spec.encrypts())
        .flag("asked_keys", world.inventory.security.encrypt_secrets == Some(true))
        .var("first_keys", keys::first("@KEY@"))
        .var("other_config", other.config)
        .var("other_settings", other.settings)
        .var("other_applied", other.applied)
        .list("etcd_urls", urls)
        .var("etcd_ca", file("caFile"))
        .var("etcd_cert", file("certFile"))
        .var("etcd_key", file("keyFile"))
        .var("etcd_question", json!({"key": bound('/'), "range_end": bound('0'), "limit": 20}))
        .var("etcd_prefix", &prefix)
}
