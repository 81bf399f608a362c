//! Text that must never be shown, and the filter that all output passes through.

mod mask;
mod name;
mod private_key;
mod redact;

pub use mask::masked;
pub use name::{holds_a_secret, is_harmless, may_hold_a_secret, names_a_secret, sounds_secret};
pub use private_key::holds_a_private_key;
pub use redact::{LineFilter, Redactor, pattern};

use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, Serializer};
use std::fmt;

pub const REDACTED: &str = "[redacted]";

/// Prints and serialises as `[redacted]`.
#[derive(Clone, Default)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(REDACTED)
    }
}
