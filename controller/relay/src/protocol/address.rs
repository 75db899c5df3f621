//! Where a relay is, and the names that follow from that.

use std::str::FromStr;

use nodeboot_proxy::{DialError, Target, host_and_port};

/// A relay's `HOST[:PORT]`. It speaks TLS when there is no port, or 443.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelayAddress(Target);

impl FromStr for RelayAddress {
    type Err = DialError;

    fn from_str(text: &str) -> Result<Self, DialError> {
        let name = host_and_port(&text.to_ascii_lowercase())?;
        let is_secure = name.port_u16().is_none_or(|port| port == 443);
        Ok(Self(Target::new(name, is_secure)))
    }
}

impl RelayAddress {
    /// Connects to this `HOST[:PORT]` instead.
    pub fn dialling(self, address: &str) -> Result<Self, DialError> {
        self.0.dialling(address).map(Self)
    }

    pub fn host(&self) -> &str {
        self.0.name.host()
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.0.is_secure { "https" } else { "http" }, self.0.name)
    }

    /// Of the tokens that subscribers bring.
    pub fn audience(&self) -> String {
        format!("did:web:{}", self.host())
    }

    pub fn target(&self) -> &Target {
        &self.0
    }
}
