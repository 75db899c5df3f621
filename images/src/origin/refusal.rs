//! What a server's error response says: when to try again, and why it refused.

use std::time::{Duration, SystemTime};

use serde::Deserialize;

use crate::failure::one_line;

/// Keeps a server that always says 0 from being asked in a tight loop.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// Longer than any quota's window.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
const LONGEST_MESSAGE: usize = 300;

/// Reads `Retry-After`. A date counts from the response's own `Date`, as clocks differ.
pub(super) fn retry_after(value: &str, date: Option<&str>, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    let wait = if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        value.parse().unwrap_or(u64::MAX)
    } else {
        let now = date.and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or(now);
        httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default().as_secs()
    };
    Some(Duration::from_secs(wait).clamp(SHORTEST_WAIT, LONGEST_WAIT))
}

/// The error in a registry's, a token server's or a bucket's own format.
///
/// No other body is shown, since a tenant may name a server that only the host can reach.
pub(super) fn message(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Json {
        Registry { errors: Vec<RegistryError> },
        TokenServer { details: String },
        OAuth { error_description: String },
    }
    #[derive(Deserialize)]
    struct RegistryError {
        code: String,
        #[serde(default)]
        message: String,
    }
    /// Its other elements repeat the request, signature included.
    #[derive(Deserialize)]
    struct BucketError {
        #[serde(rename = "Code")]
        code: String,
    }
    let said = match serde_json::from_slice(body) {
        Ok(Json::Registry { errors }) => {
            let each = errors.iter().map(|one| format!("{} {}", one.code, one.message));
            each.collect::<Vec<_>>().join("; ")
        }
        Ok(Json::TokenServer { details: text } | Json::OAuth { error_description: text }) => text,
        Err(_) => quick_xml::de::from_reader::<_, BucketError>(body).ok()?.code,
    };
    Some(said).filter(|said| !said.trim().is_empty())
}

/// Fit to show: bounded, and without any of `secrets` that the server repeated.
pub(super) fn shown<'a>(message: String, secrets: impl Iterator<Item = &'a str>) -> String {
    let secrets = secrets.map(str::trim).filter(|secret| !secret.is_empty());
    one_line(&secrets.fold(message, |text, secret| text.replace(secret, "***")), LONGEST_MESSAGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date_and_has_bounds() {
        let noon = "Tue, 02 Jan 2024 12:00:00 GMT";
        let now = httpdate::parse_http_date(noon).unwrap() + Duration::from_secs(10);
        let wait = |value, date| retry_after(value, date, now).map(|wait| wait.as_secs());
        assert_eq!(wait(" 120", None), Some(120));
        assert_eq!(wait("Tue, 02 Jan 2024 12:01:00 GMT", Some(noon)), Some(60));
        assert_eq!(wait("Tuesday, 02-Jan-24 12:01:00 GMT", None), Some(50));
        assert_eq!([wait("0", None), wait(noon, None)], [Some(1); 2]);
        assert_eq!(wait("99999999999999999999999", None), Some(24 * 3600));
        assert_eq!([wait("soon", None), wait("-5", None), wait("", None)], [None; 3]);
    }
}
