//! The parts of an X.509 certificate that decisions need.

use crate::base::sha256;
use regex::regex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::collections::BTreeSet;
use std::net::IpAddr;
use x509_parser::extensions::GeneralName;
use x509_parser::prelude::{FromDer, ParsedExtension, X509CertificationRequest, parse_x509_pem};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Certificate {
    pub common_name: String,
    /// SHA-256 of the public key, which outlives a renewal.
    pub key_hash: String,
    pub fingerprint: String,
    pub is_ca: bool,
    pub is_self_signed: bool,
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
            fingerprint: sha256(&pem.contents),
            is_ca: parsed.is_ca(),
            is_self_signed: parsed.subject() == parsed.issuer(),
            expires: parsed.validity().not_after.timestamp(),
            names: names.filter_map(Self::name_text).collect(),
        })
    }

    /// The controller manager signs only with a CA that is alone in its file.
    pub fn first_of(pem: &str) -> &str {
        let rest = regex!(r"-----END (CERTIFICATE|PUBLIC KEY)-----\s*").find(pem);
        rest.map_or(pem, |end| &pem[..end.end()])
    }

    /// Why `answer` is not what `request` asks of the authority `ca`.
    pub fn mismatch(request: &str, answer: &str, ca: &str) -> Option<&'static str> {
        let pems = [request, answer, ca].map(|text| parse_x509_pem(text.as_bytes()).ok().map(|(_, pem)| pem));
        let [Some(request), Some(answer), Some(ca)] = &pems else { return Some("cannot be read") };
        let parsed = (X509CertificationRequest::from_der(&request.contents), answer.parse_x509(), ca.parse_x509());
        let (Ok((_, request)), Ok(answer), Ok(ca)) = parsed else { return Some("cannot be read") };
        let given = answer.subject_alternative_name().ok().flatten().map(|names| &names.value.general_names[..]);
        let lacks_a_name = request.requested_extensions().into_iter().flatten().any(|extension| {
            let ParsedExtension::SubjectAlternativeName(asked) = extension else { return false };
            asked.general_names.iter().any(|name| !given.unwrap_or_default().contains(name))
        });
        let asked = &request.certification_request_info;
        let flaws = [
            (asked.subject_pki.raw != answer.public_key().raw, "is for another key than its request"),
            (asked.subject.to_string() != answer.subject().to_string(), "has another subject than its request"),
            (lacks_a_name, "lacks names that its request has"),
            (
                answer.verify_signature(Some(ca.public_key())).is_err(),
                "is not signed by the CA that the cluster trusts",
            ),
        ];
        flaws.into_iter().find_map(|(is_so, flaw)| is_so.then_some(flaw))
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
