//! HTTP requests: trust, redirects, ranges, and what each status means.

use std::{
    cell::{Cell, OnceCell},
    io::Read,
    rc::Rc,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use nodeboot_api::{Cause, Credentials, Reason, Span};
use reqwest::{
    Certificate, StatusCode,
    blocking::{Client, RequestBuilder, Response},
    header::{self, HeaderName},
    redirect::Policy,
};
use url::Url;

use super::{
    Answer, Body, ReadMode, Validator, login::RegistryLogin, reach::Reach, read_small, refusal,
};
use crate::{
    FetchOptions, Request,
    failure::{Explain, failed, one_line, root_of, unreachable},
};

/// Far more than any registry's or bucket's error.
const LONGEST_ERROR: u64 = 16 << 10;

pub(super) struct Http<'a> {
    options: &'a FetchOptions,
    /// To keep them out of messages.
    credentials: &'a Credentials,
    /// From the last refusal that gave one.
    pub retry_after: Cell<Option<Duration>>,
    /// Absent for the host's operator, who may reach anything.
    reach: Option<Reach>,
    /// One that goes anywhere, and one held to `reach`. Each is made on first use, because loading
    /// the system's CAs takes longer than a cache hit.
    clients: [OnceCell<Client>; 2],
}

#[derive(Clone)]
pub(super) struct Get {
    pub url: Url,
    /// Sent to the URL's own origin only.
    pub authorization: Option<String>,
    /// In place of `authorization`.
    pub registry: Option<Rc<RegistryLogin>>,
    pub headers: Vec<(HeaderName, String)>,
}

impl Get {
    pub fn new(url: Url) -> Self {
        Self { url, authorization: None, registry: None, headers: Vec::new() }
    }

    pub fn with_login(mut self, credentials: &Credentials) -> Self {
        let token = credentials.get(&["token"]).map(|token| format!("Bearer {token}"));
        self.authorization = token.or_else(|| basic(credentials));
        self
    }

    pub fn with(mut self, name: HeaderName, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

pub(super) fn basic(credentials: &Credentials) -> Option<String> {
    let (user, password) = (credentials.get(&["username"])?, credentials.get(&["password"]));
    let pair = format!("{user}:{}", password.unwrap_or_default());
    Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
}

impl<'a> Http<'a> {
    pub fn new(options: &'a FetchOptions, request: &'a Request) -> Self {
        Self::with(options, &request.credentials, request.requester.namespace().is_some())
    }

    pub fn with(
        options: &'a FetchOptions,
        credentials: &'a Credentials,
        is_a_tenants: bool,
    ) -> Self {
        let reach = is_a_tenants.then(|| Reach(options.allowed_addresses.clone()));
        Self {
            options,
            credentials,
            retry_after: Cell::new(None),
            reach,
            clients: Default::default(),
        }
    }

    /// The client to ask for this URL with, if it may be asked for.
    pub fn client(&self, url: &Url) -> Result<&Client, Cause> {
        let reach = self.reach.as_ref().filter(|_| !self.options.names(url));
        reach.map_or(Ok(()), |reach| reach.check(url))?;
        let made = &self.clients[usize::from(reach.is_some())];
        if let Some(client) = made.get() {
            return Ok(client);
        }
        let unusable = |error: reqwest::Error| {
            Cause::new(Reason::HostError, format!("cannot set up TLS: {}", root_of(&error)))
        };
        let mut trusted = Vec::new();
        if let Some(path) = &self.options.ca_file {
            let pem = std::fs::read(path).explain(format!("cannot read {}", path.display()))?;
            trusted = Certificate::from_pem_bundle(&pem).map_err(unusable)?;
            if trusted.is_empty() {
                let message = format!("{} holds no PEM certificate", path.display());
                return Err(Cause::new(Reason::HostError, message));
            }
        }
        // A hash covers the bytes as published, so nothing may be decoded on the way.
        let mut client = Client::builder().no_gzip().no_brotli().no_zstd().no_deflate();
        if let Some(reach) = reach {
            client = client.dns_resolver(std::sync::Arc::new(reach.clone()));
        }
        let client = client
            .user_agent(concat!("nodeboot/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .timeout(self.options.stall_timeout.0)
            .tls_certs_merge(trusted)
            .build()
            .map_err(unusable)?;
        Ok(made.get_or_init(|| client))
    }

    pub fn send(&self, request: RequestBuilder) -> Result<Response, Cause> {
        request.send().map_err(|error| {
            let error = error.without_url();
            let why = root_of(&error);
            if error.is_builder() {
                failed(format!("its URL or credentials cannot be sent: {why}"))
            } else if error.is_timeout() {
                unreachable(format!("no answer within {}", self.options.stall_timeout))
            } else if why.contains("UnknownIssuer") {
                unreachable(format!("{why}\nhint: trust a private CA with --ca-file"))
            } else {
                unreachable(why)
            }
        })
    }

    /// Follows redirects, logs in if a registry asks, and gives the response whatever its status.
    pub fn get(&self, get: &Get) -> Result<Response, Cause> {
        let Some(login) = &get.registry else { return self.follow(get, get.authorization.clone()) };
        let response = self.follow(get, login.authorization())?;
        let is_its_own = response.url().origin() == get.url.origin();
        if response.status() != StatusCode::UNAUTHORIZED || !is_its_own {
            return Ok(response);
        }
        login.renew(self, &response)?;
        self.follow(get, login.authorization())
    }

    /// The body of a manifest, a configuration or a token.
    pub fn read_small(&self, get: &Get) -> Result<Vec<u8>, Cause> {
        read_small(self.expect_ok(self.get(get)?)?, self.options)
    }

    fn follow(&self, get: &Get, authorization: Option<String>) -> Result<Response, Cause> {
        let mut url = get.url.clone();
        for _ in 0..=self.options.max_redirects {
            let mut request = self.client(&url)?.get(url.clone());
            if let Some(login) = authorization.as_ref().filter(|_| url.origin() == get.url.origin())
            {
                request = request.header(header::AUTHORIZATION, login);
            }
            let add = |request: RequestBuilder, (name, value): &(_, _)| request.header(name, value);
            let response = self.send(get.headers.iter().fold(request, add))?;
            let moved = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(header::LOCATION).filter(|_| moved) else {
                return Ok(response);
            };
            url = redirected(&url, &String::from_utf8_lossy(location.as_bytes()))?;
        }
        let most = self.options.max_redirects;
        Err(failed(format!("it redirects more than {most} times\nhint: raise --max-redirects")))
    }

    pub fn open(&self, get: &Get, ask: ReadMode) -> Result<Answer, Cause> {
        let asking = get.clone();
        let response = self.get(&match ask {
            ReadMode::Whole => asking,
            ReadMode::Rest(offset, Validator::Tag(version) | Validator::Date(version)) => asking
                .with(header::RANGE, format!("bytes={offset}-"))
                .with(header::IF_RANGE, version),
            ReadMode::Newer(Validator::Tag(tag)) => asking.with(header::IF_NONE_MATCH, tag),
            // If-Modified-Since would miss a file that was rolled back to an older one.
            ReadMode::Newer(Validator::Date(_)) => asking,
        })?;
        let validator = validator_of(&response);
        let offset = match (ask, response.status()) {
            (ReadMode::Newer(_), StatusCode::NOT_MODIFIED) => return Ok(Answer::Unchanged),
            (ReadMode::Newer(known), StatusCode::OK) if validator.as_ref() == Some(known) => {
                return Ok(Answer::Unchanged);
            }
            // Some servers honour Range and ignore If-Range, so the version is checked here too.
            (ReadMode::Rest(offset, known), StatusCode::PARTIAL_CONTENT)
                if validator.as_ref() == Some(known) && runs_to_the_end(&response, offset) =>
            {
                offset
            }
            (
                ReadMode::Rest(..),
                StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE,
            ) => {
                return self.open(get, ReadMode::Whole);
            }
            _ => 0,
        };
        let response = if offset == 0 { self.expect_ok(response)? } else { response };
        let length = response.content_length();
        Ok(Answer::Body(Body {
            offset,
            total: length.map(|length| length.saturating_add(offset)),
            room: length.unwrap_or_default(),
            validator,
            reader: Box::new(response),
        }))
    }

    pub fn expect_ok(&self, response: Response) -> Result<Response, Cause> {
        let status = response.status();
        if matches!(status.as_u16(), 200 | 203) {
            return Ok(response);
        }
        let region = text(&response, "x-amz-bucket-region").map(|name| one_line(name, 64));
        let wait = text(&response, "retry-after").and_then(|value| {
            refusal::retry_after(value, text(&response, "date"), SystemTime::now())
        });
        // The status says enough where the body breaks off.
        let mut body = Vec::new();
        let _ = response.take(LONGEST_ERROR).read_to_end(&mut body);
        let mut said = format!("the server answered {status}");
        if let Some(message) = refusal::message(&body) {
            let secrets = self.credentials.0.values().map(String::as_str);
            said = format!("{said}: {}", refusal::shown(message, secrets));
        }
        Err(match (status.as_u16(), wait, region) {
            // GitHub, for one, limits rates with 403.
            (403 | 408 | 425 | 429 | 500.., Some(wait), _) => {
                self.retry_after.set(Some(wait));
                unreachable(format!("{said}; it asks to wait {}", Span(wait)))
            }
            (408 | 425 | 429 | 500.., ..) => unreachable(said),
            (301 | 400, _, Some(region)) => {
                failed(format!("{said}\nhint: set the credential `region` to {region}"))
            }
            (401 | 403, ..) => failed(format!("{said}\nhint: check the credentials")),
            _ => failed(said),
        })
    }
}

pub(super) fn text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn redirected(from: &Url, location: &str) -> Result<Url, Cause> {
    let to = from.join(location).map_err(|error| failed(format!("it redirects badly: {error}")))?;
    match (from.scheme(), to.scheme()) {
        (_, "https") | ("http", "http") => Ok(to),
        (from, to) => Err(failed(format!("it redirects from {from} to {to}, which is refused"))),
    }
}

/// A weak tag promises nothing about the bytes.
fn validator_of(response: &Response) -> Option<Validator> {
    let tag = text(response, "etag").filter(|tag| !tag.starts_with("W/"));
    let date = || text(response, "last-modified").map(|date| Validator::Date(date.into()));
    tag.map(|tag| Validator::Tag(tag.into())).or_else(date)
}

fn runs_to_the_end(response: &Response, offset: u64) -> bool {
    let last_and_total = text(response, "content-range")
        .and_then(|range| range.strip_prefix(&format!("bytes {offset}-"))?.split_once('/'));
    let number = |text: &str| text.parse::<u64>().ok();
    last_and_total.is_some_and(|(last, total)| {
        number(last).is_some_and(|last| last.checked_add(1) == number(total))
    })
}
