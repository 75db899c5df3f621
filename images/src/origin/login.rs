//! Answers a registry's challenges. Its tokens may last only a minute, so any request can meet one.

use std::cell::RefCell;

use nodeboot_api::Cause;
use reqwest::blocking::Response;
use serde::Deserialize;
use url::Url;

use super::http::{self, Get, Http};
use crate::failure::failed;

/// Shared by all requests to one repository.
pub(super) struct RegistryLogin {
    /// The user's name and password, as a header.
    basic: Option<String>,
    /// What the registry was last seen to want.
    current: RefCell<Option<String>>,
}

impl RegistryLogin {
    pub fn new(basic: Option<String>, token: Option<&str>) -> Self {
        Self { basic, current: token.map(|token| format!("Bearer {token}")).into() }
    }

    pub fn authorization(&self) -> Option<String> {
        self.current.borrow().clone()
    }

    /// Takes a 401 from the registry itself, and gets what it asks for.
    pub fn renew(&self, http: &Http, refusal: &Response) -> Result<(), Cause> {
        self.current.replace(self.answer(http, refusal)?);
        Ok(())
    }

    fn answer(&self, http: &Http, refusal: &Response) -> Result<Option<String>, Cause> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let header = http::text(refusal, "www-authenticate").unwrap_or_default();
        let challenges = http_auth::parse_challenges(header).unwrap_or_default();
        let Some(bearer) = challenges.iter().find(|c| c.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(self.basic.clone());
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").unwrap_or_default();
        let mut url: Url = http::redirected(refusal.url(), &realm)?;
        for name in ["service", "scope"] {
            url.query_pairs_mut().extend_pairs(parameter(name).map(|value| (name, value)));
        }
        let body = http.read_small(&Get { authorization: self.basic.clone(), ..Get::new(url) });
        let body = body.map_err(|cause| cause.about("its token server"))?;
        let grant = serde_json::from_slice::<Grant>(&body);
        let token = grant.ok().and_then(|grant| grant.token.or(grant.access_token));
        Ok(Some(format!("Bearer {}", token.ok_or_else(|| failed("the registry gave no token"))?)))
    }
}
