//! Between HTTP and JSON mode's frames. What would not survive the trip is refused.

use http::{
    Request, Response, StatusCode,
    header::{
        ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, RANGE,
        SET_COOKIE, TRANSFER_ENCODING,
    },
};
use http_body_util::{BodyExt, Limited};
use nodeboot_proxy::{Body, drop_hop_by_hop, full};
use nodeboot_relay::protocol::{Fields, LONGEST_BODY, RawJson, RequestFrame, ResponseFrame};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

/// Some relays decode the path, and these cannot stand in one.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'?').add(b'`');
/// As many as hyper takes from a direct caller.
const MOST_HEADERS: usize = 100;

pub type Refusal = (StatusCode, String);

/// `host` serves where the relay sent none.
pub fn head(
    method: &str,
    path: &str,
    params: &Fields,
    headers: &Fields,
    host: &str,
) -> Result<Request<()>, Refusal> {
    let malformed = |cause: &dyn ToString| (StatusCode::BAD_REQUEST, cause.to_string());
    let mut headers = headers.to_headers();
    let host = headers.remove(HOST).or_else(|| host.parse().ok());
    if !path.starts_with('/') || headers.len() > MOST_HEADERS {
        return Err(malformed(&"the request has no path, or too many headers"));
    }
    headers.extend(host.map(|host| (HOST, host)));
    let query = if params.0.is_empty() { String::new() } else { format!("?{}", params.to_query()) };
    let target = format!("{}{query}", utf8_percent_encode(path, ESCAPED));
    let request = Request::builder().method(method).uri(target).body(());
    let mut request = request.map_err(|cause| malformed(&cause))?;
    *request.headers_mut() = headers;
    Ok(request)
}

pub fn request(
    frame: RequestFrame,
    json: Option<RawJson>,
    host: &str,
) -> Result<Request<Body>, Refusal> {
    let mut request = head(&frame.method, &frame.path, &frame.params, &frame.headers, host)?;
    let is_safe = request.method().is_safe();
    let headers = request.headers_mut();
    let length = headers.get(CONTENT_LENGTH).and_then(|text| text.to_str().ok()?.parse().ok());
    let had_body = length.map_or_else(
        || {
            headers.contains_key(TRANSFER_ENCODING)
                || (headers.contains_key(CONTENT_TYPE) && !is_safe)
        },
        |length: usize| length > 0,
    );
    // Go's JSON writes U+FFFD for each byte that is not UTF-8.
    let is_intact = |raw: &str| length.map_or(!raw.contains('\u{fffd}'), |sent| sent == raw.len());
    // Null is also what a relay sends for a body that it could not parse.
    let body = match (frame.raw_body, json.filter(|json| !json.is_null())) {
        (Some(raw), _) if is_intact(&raw) => raw,
        (None, None) if !had_body => String::new(),
        (None, Some(json)) => json.as_str().to_owned(),
        _ => {
            let cause = "the relay cannot carry this request's body; send JSON".to_owned();
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
        }
    };
    drop_hop_by_hop(headers);
    // A relay that drops Content-Range or Content-Encoding would pass off the result as the whole.
    for name in [ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT, RANGE] {
        headers.remove(name);
    }
    if !body.is_empty() || !is_safe {
        headers.insert(CONTENT_LENGTH, body.len().into());
    }
    Ok(request.map(|()| full(body)))
}

pub fn uncarried(what: &str) -> Refusal {
    (StatusCode::BAD_GATEWAY, format!("this relay's JSON mode cannot carry {what}"))
}

pub async fn response(response: Response<Body>) -> Result<ResponseFrame, Refusal> {
    let (mut head, body) = response.into_parts();
    let text_of = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let content_type = text_of(CONTENT_TYPE).map(str::to_owned);
    if content_type.as_ref().is_some_and(|kind| kind.starts_with("text/event-stream")) {
        return Err(uncarried("a streamed response"));
    }
    if text_of(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(uncarried("a compressed response"));
    }
    if head.headers.get_all(SET_COOKIE).iter().count() > 1 {
        return Err(uncarried("more than one cookie"));
    }
    let body = Limited::new(body, LONGEST_BODY).collect().await;
    let body = body.map_err(|_| uncarried("a response that is cut short or over 8 MiB"))?;
    let text = String::from_utf8(body.to_bytes().into());
    let text = text.map_err(|_| uncarried("a response that is not UTF-8 text"))?;
    head.headers.remove(CONTENT_LENGTH);
    let status = head.status.as_u16();
    let body = if matches!(status, 204 | 205 | 304) { Value::Null } else { text.into() };
    let headers = Fields::of_headers(&head.headers);
    Ok(ResponseFrame { request_id: String::new(), status, body, content_type, headers })
}

pub fn refusal((status, message): Refusal) -> ResponseFrame {
    let error = status.canonical_reason().unwrap_or_default().replace(' ', "");
    ResponseFrame {
        status: status.as_u16(),
        body: json!({"error": error, "message": message}),
        content_type: Some("application/json".into()),
        ..ResponseFrame::default()
    }
}
