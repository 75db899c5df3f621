//! Splits a file into objects.
//!
//! The text is parsed twice: once for each document's kind, then straight into that kind's type.
//! With no generic tree in between, errors keep their line and `value: 0755` keeps its spelling.

use std::{cell::RefCell, collections::VecDeque, fmt};

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_saphyr::Spanned;

use super::{
    document,
    explain::{explain, nearest, pasted_text_near},
    fields::{FieldPath, Step, Tracked},
};
use crate::{Kind, Object, abbreviate};

pub enum Entry {
    Object(Object),
    Skipped(String),
    Refused(String),
}

/// What is wrong, and on which line.
pub struct Fault(u64, String);

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0, self.1)
    }
}

pub fn entries(text: &str) -> Result<Vec<(u64, Entry)>, Fault> {
    parse_twice(text).map_err(|Fault(line, cause)| match pasted_text_near(text, line) {
        Some(found) => Fault(line, format!("{found} ({cause})")),
        None => Fault(line, cause),
    })
}

fn parse_twice(text: &str) -> Result<Vec<(u64, Entry)>, Fault> {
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
        let (kind, path) = FAILED_AT.take();
        Fault(error.location().map_or(1, |location| location.line()), explain(&error, kind, &path))
    })
}

/// Notes in `FAILED_AT` where `read` fails.
fn tracked<D, T, E>(
    kind: Option<Kind>,
    input: D,
    read: impl FnOnce(Tracked<D>) -> Result<T, E>,
) -> Result<T, E> {
    let path = RefCell::default();
    read(Tracked::new(input, &path)).inspect_err(|_| FAILED_AT.set((kind, path.take())))
}

/// For a field of a [`Head`], which cannot be tracked whole, as `Spanned` speaks to the parser itself.
fn named<'de, D: Deserializer<'de>>(name: &str, input: D) -> Result<Option<String>, D::Error> {
    let path = || FieldPath(vec![Step::Key(name.into())]);
    Option::deserialize(input).inspect_err(|_| FAILED_AT.set((None, path())))
}

fn api_version<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    named("apiVersion", input)
}

fn kind<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    named("kind", input)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    #[serde(default, deserialize_with = "api_version")]
    api_version: Option<String>,
    #[serde(default, deserialize_with = "kind")]
    kind: Option<String>,
    items: Option<Vec<Spanned<Head>>>,
}

enum Expected {
    List,
    Object(Kind),
    /// Of another group, with the name of one of our kinds or nearly.
    Namesake(Kind, String),
    Other(String),
}

thread_local! {
    /// What the first pass found, in order. `Deserialize` has no other way to be told.
    static EXPECTED: RefCell<VecDeque<(u64, Expected)>> = const { RefCell::new(VecDeque::new()) };
    /// The kind and the field of an error. The parser's error has no room for them.
    static FAILED_AT: RefCell<(Option<Kind>, FieldPath)> = RefCell::default();
}

fn expect(head: Spanned<Head>, queue: &mut VecDeque<(u64, Expected)>) -> Result<(), Fault> {
    let line = head.referenced.line();
    let Head { api_version, kind, items } = head.value;
    let (Some(version), Some(kind)) = (api_version, kind) else {
        return Err(Fault(line, "the document needs `apiVersion` and `kind`".into()));
    };
    // A look-alike letter would otherwise have one of ours skipped as foreign.
    for (field, value) in [("apiVersion", &version), ("kind", &kind)] {
        if let Some(letter) = value.chars().find(|letter| !letter.is_ascii()) {
            let cause =
                format!("{field}: it takes only ASCII, and has U+{:04X}", u32::from(letter));
            return Err(Fault(line, cause));
        }
    }
    if kind.ends_with("List") && (kind == "List" || items.is_some()) {
        queue.push_back((line, Expected::List));
        return items.into_iter().flatten().try_for_each(|item| expect(item, queue));
    }
    let is_exactly =
        |ours: &Kind| ours.to_string() == kind && ours.resource().api_version == version;
    let other = || format!("{} ({})", abbreviate(&kind, 100), abbreviate(&version, 100));
    let expected = match (Kind::declared().find(is_exactly), resembled(&kind)) {
        (Some(ours), _) => Expected::Object(ours),
        (None, Some(meant)) if is_mistyped(&version, &kind, meant) => {
            return Err(Fault(line, correction(meant)));
        }
        (None, Some(meant)) => Expected::Namesake(meant, other()),
        (None, None) => Expected::Other(other()),
    };
    queue.push_back((line, expected));
    Ok(())
}

fn is_close(word: &str, to: &str) -> bool {
    nearest(word, &[to]).is_some_and(|(edits, _)| edits <= 2)
}

fn resembled(kind: &str) -> Option<Kind> {
    Kind::declared().find(|ours| is_close(kind, &ours.to_string()))
}

/// Whether it can only have been meant as ours. Skipping it as foreign would hide the slip.
fn is_mistyped(version: &str, kind: &str, meant: Kind) -> bool {
    let group = version.rsplit_once('/').map_or("", |(group, _)| group);
    let is_ours_alone = matches!(
        meant,
        Kind::NodeConfig | Kind::Exposure | Kind::NodeOperation | Kind::NodeNetwork
    );
    group.is_empty()
        || is_close(group, &meant.resource().group)
        || is_ours_alone && kind.eq_ignore_ascii_case(&meant.to_string())
}

fn correction(meant: Kind) -> String {
    format!("write `apiVersion: {}` and `kind: {meant}`", meant.resource().api_version)
}

/// Other projects have an Application or a Secret too, so the fields tell whose it is.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Namesake {
    os_image: Option<IgnoredAny>,
    data: Option<IgnoredAny>,
    string_data: Option<IgnoredAny>,
    spec: Option<NamesakeSpec>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamesakeSpec {
    services: Option<IgnoredAny>,
    service_ref: Option<IgnoredAny>,
    instance: Option<IgnoredAny>,
}

impl Namesake {
    fn has_the_fields_of(self, kind: Kind) -> bool {
        let spec = self.spec.unwrap_or_default();
        let telling = match kind {
            Kind::NodeConfig => self.os_image,
            Kind::Application => spec.services,
            Kind::Exposure => spec.service_ref,
            Kind::NodeOperation => spec.instance,
            Kind::NodeNetwork => None,
            _ => self.data.or(self.string_data),
        };
        telling.is_some()
    }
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
            Expected::Object(kind) => match tracked(Some(kind), deserializer, |input| {
                document::decode(kind, input)
            })? {
                object if object.is_generated() => Entry::Skipped(format!("a generated {kind}")),
                object => Entry::Object(object),
            },
            Expected::Namesake(kind, what) => {
                match Namesake::deserialize(deserializer)?.has_the_fields_of(kind) {
                    true => Entry::Refused(correction(kind)),
                    false => Entry::Skipped(what),
                }
            }
            Expected::Other(what) => {
                IgnoredAny::deserialize(deserializer)?;
                Entry::Skipped(what)
            }
        };
        Ok(Self(vec![(line, entry)]))
    }
}
