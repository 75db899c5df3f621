//! Bodies, and the answers that a proxy gives by itself.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::body::{Body as _, Incoming};
use serde_json::Value;

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// Most requests have no body, and for those this allocates nothing.
pub fn boxed(body: Incoming) -> Body {
    if body.is_end_stream() { Body::default() } else { body.boxed_unsync() }
}

/// Keeps `held` until the body has been sent or given up.
pub fn holding<B>(body: B, held: impl Send + 'static) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error = hyper::Error> + Send + 'static,
{
    let keep = move |error| {
        let _held = &held;
        error
    };
    body.map_err(keep).boxed_unsync()
}

pub fn json(status: StatusCode, value: &Value) -> Response<Body> {
    let mut response = Response::new(full(value.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// In the shape of an XRPC error.
pub fn refusal(status: StatusCode, message: impl ToString) -> Response<Body> {
    let error = status.canonical_reason().unwrap_or_default().replace(' ', "");
    json(status, &serde_json::json!({"error": error, "message": message.to_string()}))
}
