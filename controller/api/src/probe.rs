//! How a host checks that a service is alive.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Count, Span, is_default, validate::Problems};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// An HTTP GET of this path must give a status from 200 to 399. Default: a TCP connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), pattern(r"^/[!-~]*$"))]
    pub path: Option<String>,
    /// At least 1s. Default: 10s, and as often as 1s for a service that is new or has just failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    /// How many must fail in a row before the service counts as down. Default: 3.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 100))]
    pub failures: Count<3>,
}

impl Probe {
    pub(crate) fn check(&self, field: &str, problems: &mut Problems) {
        let is_path = |path: &String| {
            path.starts_with('/')
                && path.len() <= 256
                && path.parse::<http::uri::PathAndQuery>().is_ok()
        };
        problems.require(
            self.path.as_ref().is_none_or(is_path),
            format_args!("{field}.path"),
            "give up to 256 characters that start with /, percent-encoded",
        );
        let is_slow_enough = self.every.is_none_or(|every| every >= Span::seconds(1));
        problems.require(is_slow_enough, format_args!("{field}.every"), "the least is 1s");
        let is_in_range = (1..=100).contains(&self.failures.0);
        problems.require(is_in_range, format_args!("{field}.failures"), "give 1 to 100");
    }
}

/// A service's probe, as its host is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortProbe {
    #[schemars(with = "i32")]
    pub port: u16,
    pub probe: Probe,
}
