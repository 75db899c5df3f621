//! The messages of JSON mode.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tokio_tungstenite::tungstenite::Message;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "$type", rename_all_fields = "camelCase")]
pub enum Frame {
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#registered")]
    Registered {
        #[serde(default)]
        subdomain: String,
        #[serde(default)]
        ingress_ref: String,
    },
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#request")]
    Request(RequestFrame),
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#response")]
    Response(ResponseFrame),
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#subscribe")]
    Subscribe(SubscribeFrame),
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#subscriptionCancel")]
    Cancel { subscription_id: String, reason: Option<String> },
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#subscriptionOpen")]
    Open { subscription_id: String },
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#subscriptionEvent")]
    Event { subscription_id: String, message: Value },
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#subscriptionClose")]
    Close { subscription_id: String, code: Option<u16>, reason: Option<String> },
    #[serde(rename = "com.fedproxy.temp.xrpc.subscribe#subscriptionData")]
    Data {
        subscription_id: String,
        #[serde(default, with = "in_base64")]
        data: Bytes,
    },
}

impl Frame {
    /// Nothing for a message that is not a frame we know, which both ends pass over. Frames that
    /// carry somebody else's JSON are read with [`RawFrame`](super::RawFrame).
    pub fn parse(message: &Message) -> Option<Self> {
        let Message::Text(text) = message else { return None };
        serde_json::from_str(text).ok()
    }

    pub fn to_message(&self) -> Message {
        // Strings and JSON values always serialise.
        Message::text(serde_json::to_string(self).unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestFrame {
    pub request_id: String,
    pub method: String,
    pub path: String,
    #[serde(default)]
    pub params: Fields,
    #[serde(default)]
    pub headers: Fields,
    #[serde(default)]
    pub body: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_body: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResponseFrame {
    pub request_id: String,
    pub status: u16,
    /// A string is written as it is, anything else as JSON.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub body: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    #[serde(default)]
    pub headers: Fields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscribeFrame {
    pub subscription_id: String,
    pub nsid: String,
    #[serde(default)]
    pub params: Fields,
    #[serde(default)]
    pub headers: Fields,
}

/// Headers or query parameters, one value to a name.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Fields(pub BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Fields {
    /// Go writes an empty map as null.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(from)?.unwrap_or_default()))
    }
}

impl Fields {
    pub fn of_headers(headers: &HeaderMap) -> Self {
        let joined = |name: &HeaderName| {
            let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
            (name.to_string(), String::from_utf8_lossy(&values.join(&b", "[..])).into_owned())
        };
        Self(headers.keys().map(joined).collect())
    }

    /// Leaves out what HTTP cannot spell.
    pub fn to_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.0 {
            if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse()) {
                // The map has a greatest size, at which `append` would panic.
                let _ = headers.try_append(name, value);
            }
        }
        headers
    }

    pub fn of_query(query: &str) -> Self {
        Self(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn to_query(&self) -> String {
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }
}

pub(super) mod in_base64 {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
        STANDARD.decode(String::deserialize(from)?).map(Bytes::from).map_err(D::Error::custom)
    }
}
