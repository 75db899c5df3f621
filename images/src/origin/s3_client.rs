//! Reads and writes a bucket's objects for backups, with the credentials and the reach that images have.

use std::{io::Read, ops::Range, time::Duration};

use nodeboot_api::{Cause, Credentials, Reason};
use reqwest::{
    StatusCode,
    blocking::{Client, RequestBuilder},
    header::{IF_NONE_MATCH, RANGE},
};
use rusty_s3::{Bucket, S3Action};
use serde::Deserialize;

use super::{buckets::s3_bucket, http::Http};
use crate::{
    FetchOptions,
    failure::{failed, root_of, unreachable},
};

/// It allows for a clock that is somewhat off.
const SIGNED_FOR: Duration = Duration::from_secs(3600);
/// The seconds between tries of a request whose failure may pass.
const PAUSES: [u64; 4] = [0, 1, 2, 4];
/// Twice the largest pack that restic writes. The server may be a tenant's, and send without end.
const LARGEST_ANSWER: u64 = 256 << 20;
/// Of one listing: some 30 TiB of packs.
const MOST_OBJECTS: usize = 2_000_000;

pub struct S3Client {
    bucket: Bucket,
    login: Option<rusty_s3::Credentials>,
    client: Client,
    options: FetchOptions,
    credentials: Credentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Listed>,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
    size: u64,
}

impl S3Client {
    pub fn new(
        options: FetchOptions,
        bucket: &str,
        credentials: Credentials,
        is_a_tenants: bool,
    ) -> Result<Self, Cause> {
        let (bucket, login) = s3_bucket(&options, bucket, &credentials)?;
        let client =
            Http::with(&options, &credentials, is_a_tenants).client(bucket.base_url())?.clone();
        Ok(Self { bucket, login, client, options, credentials })
    }

    /// Absent if there is no such object.
    pub fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>, Cause> {
        let mut request =
            self.client.get(self.bucket.get_object(self.login.as_ref(), key).sign(SIGNED_FOR));
        if let Some(Range { start, end }) = range {
            request = request.header(RANGE, format!("bytes={start}-{}", end.saturating_sub(1)));
        }
        self.send(&request, Some(StatusCode::NOT_FOUND))
    }

    /// With `if_absent`, writes nothing and returns false if it already exists.
    pub fn put(&self, key: &str, bytes: Vec<u8>, if_absent: bool) -> Result<bool, Cause> {
        let mut action = self.bucket.put_object(self.login.as_ref(), key);
        if if_absent {
            action.headers_mut().insert("if-none-match", "*");
        }
        let mut request = self.client.put(action.sign(SIGNED_FOR)).body(bytes);
        if if_absent {
            request = request.header(IF_NONE_MATCH, "*");
        }
        Ok(self.send(&request, if_absent.then_some(StatusCode::PRECONDITION_FAILED))?.is_some())
    }

    pub fn delete(&self, key: &str) -> Result<(), Cause> {
        let url = self.bucket.delete_object(self.login.as_ref(), key).sign(SIGNED_FOR);
        self.send(&self.client.delete(url), Some(StatusCode::NOT_FOUND)).map(drop)
    }

    /// The key and the size of each object whose key starts so.
    pub fn list(&self, prefix: &str) -> Result<Vec<(String, u64)>, Cause> {
        let (mut all, mut token) = (Vec::new(), None);
        loop {
            let mut action = self.bucket.get_object(self.login.as_ref(), "");
            action.query_mut().insert("list-type", "2");
            action.query_mut().insert("prefix", prefix);
            token
                .take()
                .into_iter()
                .for_each(|token: String| action.query_mut().insert("continuation-token", token));
            let xml =
                self.send(&self.client.get(action.sign(SIGNED_FOR)), None)?.unwrap_or_default();
            let page: Page = quick_xml::de::from_reader(&xml[..])
                .map_err(|_| failed("its listing is not S3's\nhint: check the endpoint"))?;
            all.extend(page.contents.into_iter().map(|one| (one.key, one.size)));
            token = page.next_continuation_token.filter(|token| !token.is_empty());
            match token {
                None => return Ok(all),
                Some(_) if all.len() > MOST_OBJECTS => {
                    return Err(failed(format!("it lists more than {MOST_OBJECTS} objects")));
                }
                Some(_) => {}
            }
        }
    }

    /// Gives the answer's body, or nothing if its status is `expected`.
    fn send(
        &self,
        request: &RequestBuilder,
        expected: Option<StatusCode>,
    ) -> Result<Option<Vec<u8>>, Cause> {
        let http = Http::with(&self.options, &self.credentials, false);
        let attempt = || {
            let mut response =
                http.send(request.try_clone().ok_or_else(|| failed("its key cannot be sent"))?)?;
            match response.status() {
                status if Some(status) == expected => return Ok(None),
                status if status.is_success() => {}
                StatusCode::INSUFFICIENT_STORAGE => {
                    return Err(Cause::new(Reason::DiskFull, "the server has no room"));
                }
                // Another conditional write of the key is under way.
                StatusCode::CONFLICT => {
                    return Err(unreachable("the server is busy with the same key"));
                }
                _ => response = http.expect_ok(response)?,
            }
            let mut body = Vec::with_capacity(
                response.content_length().unwrap_or(0).min(LARGEST_ANSWER) as usize,
            );
            response
                .take(LARGEST_ANSWER)
                .read_to_end(&mut body)
                .map_err(|error| unreachable(root_of(&error)))?;
            Ok(Some(body))
        };
        let mut pauses = PAUSES.into_iter();
        loop {
            match (attempt(), pauses.next()) {
                (Err(Cause { reason: Reason::OriginUnreachable, .. }), Some(seconds)) => {
                    std::thread::sleep(Duration::from_secs(seconds))
                }
                (outcome, _) => return outcome,
            }
        }
    }
}
