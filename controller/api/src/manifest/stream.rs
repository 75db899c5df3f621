//! Splits a file into objects.
//!
//! The text is parsed twice: once for each document's kind, then straight into that kind's type.
//! With no generic tree in between, errors keep their line and `value: 0755` keeps its spelling.

use std::{cell::RefCell, collections::VecDeque, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, IntoDeserializer, value::Error as ValueError},
};
use serde_saphyr::{Error, Spanned, UserMessageFormatter};

use super::document;
use crate::{Kind, Object};

pub enum Entry {
    Object(Object),
    Skipped(String),
}

/// What is wrong, and on which line.
pub struct Fault(u64, String);

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0, self.1)
    }
}

pub fn entries(text: &str) -> Result<Vec<(u64, Entry)>, Fault> {
    let mut expected = VecDeque::new();
    for head in documents::<Spanned<Head>>(text)? {
        expect(head, &mut expected)?;
    }
    EXPECTED.set(expected);
    Ok(documents::<Body>(text)?.into_iter().flat_map(|body| body.0).collect())
}

fn documents<T: for<'de> Deserialize<'de>>(text: &str) -> Result<Vec<T>, Fault> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_documents: 100_000,
            max_nodes: 4_000_000,
            max_events: 8_000_000,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        Fault(error.location().map_or(1, |location| location.line()), explain(&error))
    })
}

fn explain(error: &Error) -> String {
    use serde_saphyr::MessageFormatter;
    match error {
        Error::SerdeUnknownField { field, expected, .. } => match nearest(field, expected) {
            Some((_, known)) => {
                format!("unknown field `{field}`; the nearest known one is `{known}`")
            }
            None => format!("unknown field `{field}`"),
        },
        other => UserMessageFormatter.format_message(other).into_owned(),
    }
}

/// The closest of `known`, and how many edits away it is.
fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<(usize, &'a str)> {
    let distance = |name: &str| strsim::osa_distance(&word.to_lowercase(), &name.to_lowercase());
    known.iter().map(|name| (distance(name), *name)).min()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    api_version: Option<String>,
    kind: Option<String>,
    items: Option<Vec<Spanned<Head>>>,
}

enum Expected {
    List,
    Object(Kind),
    Other(String),
}

thread_local! {
    /// What the first pass found, in order. `Deserialize` has no other way to be told.
    static EXPECTED: RefCell<VecDeque<(u64, Expected)>> = const { RefCell::new(VecDeque::new()) };
}

fn expect(head: Spanned<Head>, queue: &mut VecDeque<(u64, Expected)>) -> Result<(), Fault> {
    let line = head.referenced.line();
    let Head { api_version, kind, items } = head.value;
    let (Some(version), Some(kind)) = (api_version, kind) else {
        return Err(Fault(line, "the document needs `apiVersion` and `kind`".into()));
    };
    if kind.ends_with("List") && (kind == "List" || items.is_some()) {
        queue.push_back((line, Expected::List));
        return items.into_iter().flatten().try_for_each(|item| expect(item, queue));
    }
    let known: Result<Kind, ValueError> = Kind::deserialize(kind.as_str().into_deserializer());
    let expected = match known {
        Ok(kind) if kind.resource().api_version == version && Kind::DECLARED.contains(&kind) => {
            Expected::Object(kind)
        }
        _ => match mistyped(&version, &kind) {
            Some(meant) => {
                let version = meant.resource().api_version;
                return Err(Fault(
                    line,
                    format!("write `apiVersion: {version}` and `kind: {meant}`"),
                ));
            }
            None => Expected::Other(format!("{kind} ({version})")),
        },
    };
    queue.push_back((line, expected));
    Ok(())
}

/// The kind that a near miss was meant to be. Skipping it as foreign would hide the slip.
fn mistyped(version: &str, kind: &str) -> Option<Kind> {
    let group = version.rsplit_once('/').map_or("", |(group, _)| group);
    let close = |word: &str, to: &str| nearest(word, &[to]).is_some_and(|(edits, _)| edits <= 2);
    Kind::DECLARED.into_iter().find(|ours| {
        let ours = ours.resource();
        close(kind, &ours.kind) && (group.is_empty() || close(group, &ours.group))
    })
}

struct Body(Vec<(u64, Entry)>);

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<Body>>,
        }

        let next = EXPECTED.with_borrow_mut(VecDeque::pop_front);
        let (line, expected) =
            next.ok_or_else(|| serde::de::Error::custom("unexpected document"))?;
        let entry = match expected {
            Expected::List => {
                let items = List::deserialize(deserializer)?.items.into_iter().flatten();
                return Ok(Self(items.flat_map(|item| item.0).collect()));
            }
            Expected::Object(kind) => match document::decode(kind, deserializer)? {
                object if object.is_generated() => Entry::Skipped(format!("a generated {kind}")),
                object => Entry::Object(object),
            },
            Expected::Other(what) => {
                IgnoredAny::deserialize(deserializer)?;
                Entry::Skipped(what)
            }
        };
        Ok(Self(vec![(line, entry)]))
    }
}
