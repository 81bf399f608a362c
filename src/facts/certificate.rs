//! The parts of an X.509 certificate that decisions need.

use crate::base::sha256;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::collections::BTreeSet;
use std::net::IpAddr;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::parse_x509_pem;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Certificate {
    pub common_name: String,
    /// SHA-256 of the public key, which outlives a renewal.
    pub key_hash: String,
    /// Seconds since 1970.
    pub expires: i64,
    /// DNS names and addresses.
    pub names: Vec<String>,
}

impl Certificate {
    pub fn parse(pem: &str) -> Option<Self> {
        let (_, pem) = parse_x509_pem(pem.as_bytes()).ok()?;
        let parsed = pem.parse_x509().ok()?;
        let common_name = parsed.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        let alternatives = parsed.subject_alternative_name().ok().flatten();
        let names = alternatives.iter().flat_map(|found| &found.value.general_names);
        Some(Self {
            common_name: common_name.unwrap_or("").into(),
            key_hash: sha256(parsed.public_key().raw),
            expires: parsed.validity().not_after.timestamp(),
            names: names.filter_map(Self::name_text).collect(),
        })
    }

    /// Of each certificate in `pem`, however the file is laid out.
    pub fn fingerprints(pem: &str) -> BTreeSet<String> {
        CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().map(sha256).collect()
    }

    /// Whether `pem` is the private half of its key. `None` for a kind of key that kbs cannot read.
    pub fn has_key(&self, pem: &str) -> Option<bool> {
        let key = rustls::crypto::ring::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?);
        Some(sha256(key.ok()?.public_key()?) == self.key_hash)
    }

    pub fn name_text(name: &GeneralName) -> Option<String> {
        match *name {
            GeneralName::DNSName(name) => Some(name.into()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
            }
            _ => None,
        }
    }

    pub fn covers(&self, name: &str) -> bool {
        let name = name.parse::<IpAddr>().map_or_else(|_| name.into(), |address| address.to_string());
        self.names.iter().any(|known| known.eq_ignore_ascii_case(&name))
    }
}
