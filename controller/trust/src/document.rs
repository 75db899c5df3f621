//! Finds the signing key in the document of a did:web or did:plc.

use serde::Deserialize;

use crate::{Did, KeyError, PublicKey};

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("it is not a DID document: {0}")]
    Malformed(serde_json::Error),
    #[error("the document is about another DID")]
    OtherDid,
    #[error("the document has neither an #atproto key nor a single one, in publicKeyMultibase")]
    NoKey,
    #[error("the document's key cannot be used: {0}")]
    Key(KeyError),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    id: String,
    #[serde(default)]
    verification_method: Vec<Method>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Method {
    id: String,
    public_key_multibase: Option<String>,
}

/// The `#atproto` key, or else the only one.
pub fn document_key(did: &Did, json: &[u8]) -> Result<PublicKey, DocumentError> {
    let document: Document = serde_json::from_slice(json).map_err(DocumentError::Malformed)?;
    if document.id != did.as_str() {
        return Err(DocumentError::OtherDid);
    }
    let is_atproto = |id: &str| id.strip_prefix(did.as_str()).unwrap_or(id) == "#atproto";
    let method = match document.verification_method.as_slice() {
        [only] => Some(only),
        several => several.iter().find(|method| is_atproto(&method.id)),
    };
    let key = method.and_then(|method| method.public_key_multibase.as_deref());
    PublicKey::from_multibase(key.ok_or(DocumentError::NoKey)?).map_err(DocumentError::Key)
}
