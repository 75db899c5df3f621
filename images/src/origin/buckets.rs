//! S3 and Google Cloud Storage. Credentials are given, never looked for.

use std::time::Duration;

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use nodeboot_api::{Cause, Credentials};
use reqwest::header::ACCEPT_ENCODING;
use rusty_s3::{Bucket, S3Action, UrlStyle};
use serde::Deserialize;
use url::Url;

use super::{
    http::{Get, Http},
    read_small,
};
use crate::{FetchOptions, failure::failed};

/// A resumed download reuses its signed URL, so this outlasts any download.
const SIGNED_FOR: Duration = Duration::from_secs(12 * 3600);

pub(super) fn s3(
    options: &FetchOptions,
    bucket: &str,
    object: &str,
    credentials: &Credentials,
) -> Result<Get, Cause> {
    let (bucket, login) = s3_bucket(options, bucket, credentials)?;
    Ok(Get::new(bucket.get_object(login.as_ref(), object).sign(SIGNED_FOR)))
}

pub(super) fn s3_bucket(
    options: &FetchOptions,
    bucket: &str,
    credentials: &Credentials,
) -> Result<(Bucket, Option<rusty_s3::Credentials>), Cause> {
    let region = credentials.get(&["region", "AWS_REGION", "AWS_DEFAULT_REGION"]);
    let (endpoint, style) = match endpoint(credentials, &options.s3_endpoint)? {
        Some(endpoint) => (endpoint, UrlStyle::Path),
        None => {
            let region = region.map(|region| format!("{region}.")).unwrap_or_default();
            // A name with dots does not match AWS's wildcard certificate.
            let style = if bucket.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost };
            (format!("https://s3.{region}amazonaws.com").parse().map_err(failed)?, style)
        }
    };
    let region = region.unwrap_or("us-east-1").to_owned();
    let bucket = Bucket::new(endpoint, style, bucket.to_owned(), region).map_err(failed)?;
    let login = match (
        credentials.get(&["accessKeyId", "AWS_ACCESS_KEY_ID"]),
        credentials.get(&["secretAccessKey", "secretKey", "AWS_SECRET_ACCESS_KEY"]),
        credentials.get(&["sessionToken", "AWS_SESSION_TOKEN"]),
    ) {
        (None, None, _) => None,
        (Some(id), Some(key), None) => Some(rusty_s3::Credentials::new(id, key)),
        (Some(id), Some(key), Some(token)) => {
            Some(rusty_s3::Credentials::new_with_token(id, key, token))
        }
        _ => {
            return Err(failed("S3 needs both of the credentials accessKeyId and secretAccessKey"));
        }
    };
    Ok((bucket, login))
}

pub(super) fn gcs(
    http: &Http,
    options: &FetchOptions,
    bucket: &str,
    object: &str,
    credentials: &Credentials,
) -> Result<Get, Cause> {
    let mut url = match endpoint(credentials, &options.gs_endpoint)? {
        Some(endpoint) => endpoint,
        None => "https://storage.googleapis.com".parse().map_err(failed)?,
    };
    let mut segments = url.path_segments_mut().map_err(|()| failed("the endpoint is no URL"))?;
    segments.pop_if_empty().push(bucket).extend(object.split('/'));
    drop(segments);
    // Without this header, Google unpacks an object that was stored with gzip encoding.
    let mut get = Get::new(url).with(ACCEPT_ENCODING, "gzip").with_login(credentials);
    if let Some(account) = credentials.get(&["serviceAccount", "credentials.json", "key.json"]) {
        let token = access_token(http, options, account);
        let token = token.map_err(|cause| cause.about("cannot log in with the service account"))?;
        get.authorization = Some(format!("Bearer {token}"));
    }
    Ok(get)
}

fn endpoint(credentials: &Credentials, default: &Option<Url>) -> Result<Option<Url>, Cause> {
    let own = credentials.get(&["endpoint", "AWS_ENDPOINT_URL"]).map(Url::parse).transpose();
    let own =
        own.map_err(|error| failed(format!("the credential `endpoint` is no URL: {error}")))?;
    Ok(own.or(default.clone()).map(|mut url| {
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        url
    }))
}

fn access_token(http: &Http, options: &FetchOptions, account: &str) -> Result<String, Cause> {
    #[derive(Deserialize)]
    struct Account {
        client_email: String,
        private_key: String,
        token_uri: Url,
    }
    #[derive(Deserialize)]
    struct Grant {
        access_token: String,
    }
    // The parser's own message could quote the key.
    let account: Account = serde_json::from_str(account)
        .map_err(|_| failed("it is not JSON with client_email, private_key and token_uri"))?;
    let now = jiff::Timestamp::now().as_second();
    let claims = serde_json::json!({
        "iss": account.client_email,
        "scope": "https://www.googleapis.com/auth/devstorage.read_only",
        "aud": account.token_uri,
        "iat": now,
        "exp": now + 3600,
    });
    let key = EncodingKey::from_rsa_pem(account.private_key.as_bytes()).map_err(failed)?;
    let jwt =
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key).map_err(failed)?;
    let form = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &jwt)];
    let request = http.client(&account.token_uri)?.post(account.token_uri).form(&form);
    let response = http.expect_ok(http.send(request)?)?;
    let grant = serde_json::from_slice::<Grant>(&read_small(response, options)?);
    Ok(grant.map_err(|_| failed("the answer holds no token"))?.access_token)
}
