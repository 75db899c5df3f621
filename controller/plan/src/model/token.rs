//! Bootstrap tokens.

use nodeboot_api::{Join, digest_of};
use nodeboot_trust::SigningKey;

/// A bootstrap token. It works only while the controller keeps a Secret for it.
#[derive(Clone, PartialEq)]
pub struct Token {
    pub id: String,
    pub secret: String,
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id)
    }
}

impl Token {
    pub fn secret_name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }

    /// Derived, so that it can be sealed long before it is made to work and need not be stored.
    pub(crate) fn of(key: &SigningKey, join: &Join) -> Self {
        let bytes = key.derive(&digest_of(["bootstrap token", &join.node, &join.nonce]));
        let mut number = u128::from_be_bytes(std::array::from_fn(|index| bytes[index]));
        let mut digits = std::iter::from_fn(|| {
            let digit = char::from_digit((number % 36) as u32, 36);
            number /= 36;
            digit
        });
        Self { id: digits.by_ref().take(6).collect(), secret: digits.take(16).collect() }
    }
}
