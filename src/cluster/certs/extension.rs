//! A self-signed CA, issued again with the same key and name, so that all that it has signed stays valid.

use anyhow::{Context, Result};
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use std::time::SystemTime;
use x509_cert::Certificate;
use x509_cert::der::asn1::{Any, BitString, ObjectIdentifier};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{Encode, EncodePem};
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::AlgorithmIdentifierOwned;

const SCHEMES: [(SignatureScheme, ObjectIdentifier); 4] = [
    (SignatureScheme::RSA_PKCS1_SHA256, rfc5912::SHA_256_WITH_RSA_ENCRYPTION),
    (SignatureScheme::ECDSA_NISTP256_SHA256, rfc5912::ECDSA_WITH_SHA_256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, rfc5912::ECDSA_WITH_SHA_384),
    (SignatureScheme::ED25519, rfc8410::ID_ED_25519),
];

/// `pem` with its first certificate lasting until `end`, unless it lasts longer already. The others stay.
pub fn extended(pem: &str, key: &str, end: SystemTime) -> Result<String> {
    let mut all = Certificate::load_pem_chain(pem.trim().as_bytes())?;
    let first = all.first_mut().context("it holds no certificate")?;
    let key = rustls::crypto::ring::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
    let signer = |(scheme, oid): (SignatureScheme, _)| Some((key.choose_scheme(&[scheme])?, oid));
    let (signer, oid) = SCHEMES.into_iter().find_map(signer).context("kbs cannot sign with this kind of key")?;
    let parameters = (oid == rfc5912::SHA_256_WITH_RSA_ENCRYPTION).then(Any::null);
    first.signature_algorithm = AlgorithmIdentifierOwned { oid, parameters };

    let body = &mut first.tbs_certificate;
    body.signature = first.signature_algorithm.clone();
    body.validity.not_after = end.max(body.validity.not_after.to_system_time()).try_into()?;
    // Some clients refuse two certificates with one issuer and one serial number.
    body.serial_number = SerialNumber::from(getrandom::u64()? >> 1);
    first.signature = BitString::from_bytes(&signer.sign(&body.to_der()?)?)?;
    all.iter().map(|certificate| Ok(certificate.to_pem(LineEnding::LF)?)).collect()
}
