//! Frames whose JSON payload, a `body` or an event's `message`, passes as the text that it is.
//!
//! A payload is a caller's or a guest's. Parsing it into a `Value` would round its numbers and sort
//! its keys, and would fail on valid JSON that is deeply nested or has a lone surrogate. Nor will
//! serde_json's `RawValue` do: it refuses any JSON that has its own private name as a key.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use tokio_tungstenite::tungstenite::Message;

use super::{Frame, SUBSCRIBE};

/// Bounds an error, which may quote the frame.
const LONGEST_CAUSE: usize = 200;

/// A JSON object's members, each value as its text.
type Members<'a> = BTreeMap<String, &'a str>;

/// The text of exactly one JSON value.
#[derive(Clone, Debug)]
pub struct RawJson(String);

impl RawJson {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str::<de::IgnoredAny>(text).ok().map(|_| Self(text.trim().to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_null(&self) -> bool {
        self.as_str() == "null"
    }

    /// The content, if it is a string. A lone surrogate becomes U+FFFD, as in JavaScript's UTF-8.
    pub fn unquote(&self) -> Option<String> {
        let is_string = self.as_str().starts_with('"');
        is_string.then(|| serde_json::from_str(self.as_str()).ok().map(|LossyString(text)| text))?
    }
}

#[derive(Debug)]
pub struct RawFrame {
    /// Its own `body` or `message` counts only if there is no `payload`.
    pub frame: Frame,
    pub payload: Option<RawJson>,
}

/// A frame of a known kind that cannot be read. Somebody is waiting on what it belongs to.
#[derive(Debug, PartialEq)]
pub enum MalformedFrame {
    Request { request_id: String, cause: String },
    Response { request_id: String },
    Subscription { subscription_id: String },
}

impl RawFrame {
    /// Nothing for a message that is not a frame we know, which both ends pass over.
    pub fn parse(message: &Message) -> Option<Result<Self, MalformedFrame>> {
        let Message::Text(text) = message else { return None };
        let mut members = split_object(text)?;
        let kind = string(&members, "$type")?;
        let kind = kind.strip_prefix(SUBSCRIBE)?.strip_prefix('#')?;
        let name = if kind == "subscriptionEvent" { "message" } else { "body" };
        let payload = members.get_mut(name).map(|value| std::mem::replace(value, "null"));
        let frame = match payload {
            Some(_) => serde_json::from_str(&join_object(&members)),
            None => serde_json::from_str(text),
        };
        let mut cause = match frame {
            Ok(frame) => {
                let payload = payload.map(|json| RawJson(json.to_owned()));
                return Some(Ok(Self { frame, payload }));
            }
            Err(cause) => cause.to_string(),
        };
        cause.truncate(cause.floor_char_boundary(LONGEST_CAUSE));
        Some(Err(match kind {
            "request" => {
                MalformedFrame::Request { request_id: string(&members, "requestId")?, cause }
            }
            "response" => MalformedFrame::Response { request_id: string(&members, "requestId")? },
            "subscribe" | "subscriptionData" | "subscriptionEvent" | "subscriptionCancel"
            | "subscriptionClose" => MalformedFrame::Subscription {
                subscription_id: string(&members, "subscriptionId")?,
            },
            _ => return None,
        }))
    }

    pub fn to_message(&self) -> Message {
        let message = self.frame.to_message();
        let Some(RawJson(payload)) = &self.payload else { return message };
        let name = if matches!(self.frame, Frame::Event { .. }) { "message" } else { "body" };
        // A frame is always a JSON object.
        let mut members = message.to_text().ok().and_then(split_object).unwrap_or_default();
        members.insert(name.into(), payload);
        Message::text(join_object(&members))
    }
}

impl From<Frame> for RawFrame {
    fn from(frame: Frame) -> Self {
        Self { frame, payload: None }
    }
}

fn split_object(text: &str) -> Option<Members<'_>> {
    let (mut members, mut rest) = (Members::new(), text.trim_start().strip_prefix('{')?);
    loop {
        let (name, after) = split_value(rest)?;
        let (value, after) = split_value(after.strip_prefix(':')?)?;
        members.insert(serde_json::from_str(name).ok()?, value);
        match after.strip_prefix(',') {
            Some(more) => rest = more,
            None => return (after.trim_end() == "}").then_some(members),
        }
    }
}

/// The JSON value that `text` starts with, and what follows it. Skipping one takes no stack.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<de::IgnoredAny>();
    values.next()?.ok()?;
    let (value, rest) = text.split_at_checked(values.byte_offset())?;
    Some((value.trim_start(), rest.trim_start()))
}

fn join_object(members: &Members) -> String {
    let member = |(name, value): (&String, &&str)| format!("{}:{value}", serde_json::json!(name));
    format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(","))
}

fn string(members: &Members, name: &str) -> Option<String> {
    serde_json::from_str(members.get(name)?).ok()
}

/// serde_json gives a string with lone surrogates only as bytes, in WTF-8.
struct LossyString(String);

impl<'de> Deserialize<'de> for LossyString {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_bytes(Self(String::new()))
    }
}

impl de::Visitor<'_> for LossyString {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(mut self, bytes: &[u8]) -> Result<Self, E> {
        for chunk in bytes.utf8_chunks() {
            self.0.push_str(chunk.valid());
            // A surrogate is three invalid chunks, of which this is the first.
            if chunk.invalid() == [0xed] {
                self.0.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(self)
    }
}
