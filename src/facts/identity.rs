//! Which cluster an inventory means.

use super::{Certificate, FRONT_PROXY_CA, HostFacts, Key};

/// By their keys, which outlive a renewal.
pub fn is_same_authority(one: &str, other: &str) -> bool {
    let key = |pem| Certificate::parse(pem).map(|certificate| certificate.key_hash);
    one == other || key(one).is_some_and(|own| Some(own) == key(other))
}

/// A cluster is its ID, the UID of `kube-system`. Its CA may be shared or replaced, and counts where an ID is not known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub ca: String,
    pub id: Option<String>,
}

impl Identity {
    pub fn of(host: &HostFacts) -> Option<Self> {
        let ca = host.ca.as_deref().or(host.record.get(Key::ClusterCa)).filter(|_| host.has_cluster_state())?;
        Some(Self { ca: ca.into(), id: host.record.cluster_id().map(Into::into) })
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.id.as_ref().zip(other.id.as_ref()).map_or(self.ca == other.ca, |(a, b)| a == b)
    }

    pub fn is_that_of(&self, host: &HostFacts) -> bool {
        Self::of(host).is_some_and(|own| own.agrees_with(self))
    }

    /// The cluster of most masters, and of the earliest among equals. An `init` that never finished
    /// made no cluster, unless another host has joined it since.
    pub fn chosen(masters: &[&HostFacts], everyone: &[&HostFacts]) -> Option<Self> {
        let settled = || everyone.iter().filter(|host| !host.record.is_starting_or_leaving());
        let vouched = |identity: &Self| settled().any(|host| identity.is_that_of(host));
        let claims = masters.iter().filter(|host| host.is_control_plane() || host.record.has(Key::Role, "master"));
        let claims = claims.filter_map(|host| Some((Self::of(host).filter(vouched)?, host.text(FRONT_PROXY_CA))));
        let claims: Vec<_> = claims.collect();
        let support = |(identity, own): &&(Self, Option<&str>)| {
            let agreeing = claims.iter().filter(|(other, _)| other.agrees_with(identity));
            let alike = agreeing.filter(|(_, other)| own.zip(*other).is_none_or(|(a, b)| is_same_authority(a, b)));
            (alike.count(), identity.id.is_some())
        };
        claims.iter().rev().max_by_key(support).map(|(identity, _)| identity.clone())
    }
}
