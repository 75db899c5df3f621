//! A link in JSON mode, for subscribers that are not ours.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::{SinkExt, StreamExt};
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use nodeboot_proxy::{
    Body, Permit, drop_hop_by_hop, full, holding, lock, refusal,
    websocket::{self, Socket},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::{Error, Message, protocol::Role};

use super::{
    Shared,
    link::{self, CloseReason, RegisteredLink},
};
use crate::protocol::{
    Fields, Frame, KEEPALIVE, KEEPALIVE_PATH, LONGEST_BODY, LONGEST_MESSAGE, MalformedFrame,
    RawFrame, RawJson, RequestFrame, ResponseFrame, SILENCE, SubscribeFrame, Subscriptions, bridge,
    code,
};

/// As long as the other relays wait.
const ANSWER: Duration = Duration::from_secs(30);
/// Short, so that a keepalive never waits behind much.
const OUTBOX: usize = 8;

/// A response and its body.
type Answer = (ResponseFrame, Option<RawJson>);

pub struct Carrier {
    outbox: mpsc::Sender<Message>,
    waiting: Mutex<HashMap<String, oneshot::Sender<Answer>>>,
    subscriptions: Subscriptions,
    /// Starts from the time: a subscriber may answer a lost link's requests on this one.
    next_id: AtomicU64,
}

impl Carrier {
    fn new_id(&self) -> String {
        self.next_id.fetch_add(1, Relaxed).to_string()
    }

    async fn exchange(
        &self,
        frame: RequestFrame,
        payload: Option<RawJson>,
        within: Duration,
    ) -> Option<Answer> {
        let (request_id, (answer, answered)) = (self.new_id(), oneshot::channel());
        {
            let mut waiting = lock(&self.waiting);
            waiting.retain(|_, caller| !caller.is_closed());
            waiting.insert(request_id.clone(), answer);
        }
        let frame = Frame::Request(RequestFrame { request_id, ..frame });
        let message = RawFrame { frame, payload }.to_message();
        let exchange = async {
            self.outbox.send(message).await.ok()?;
            answered.await.ok()
        };
        timeout(within, exchange).await.ok()?
    }

    pub(super) async fn request(&self, request: Request<Body>, permit: Permit) -> Response<Body> {
        let (head, body) = request.into_parts();
        let Ok(body) = Limited::new(body, LONGEST_BODY).collect().await else {
            let cause = format!("this subscriber takes whole bodies of up to {LONGEST_BODY} bytes");
            return refusal(StatusCode::PAYLOAD_TOO_LARGE, cause);
        };
        let Ok(text) = String::from_utf8(body.to_bytes().into()) else {
            return refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "this subscriber takes only text");
        };
        let payload = RawJson::parse(&text);
        let frame = RequestFrame {
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            params: Fields::of_query(head.uri.query().unwrap_or_default()),
            headers: Fields::of_headers(&head.headers),
            raw_body: Some(text),
            ..RequestFrame::default()
        };
        match self.exchange(frame, payload, ANSWER).await.and_then(to_response) {
            Some(response) => response.map(|body| holding(body, permit)),
            None => refusal(StatusCode::BAD_GATEWAY, "the subscriber gave no usable answer"),
        }
    }

    pub(super) fn subscribe(
        &self,
        relay: &Shared,
        mut request: Request<Body>,
        permit: Permit,
    ) -> Response<Body> {
        let nsid = request.uri().path().strip_prefix("/xrpc/").map(str::to_owned);
        let (Some(nsid), Some((response, upgrade))) = (nsid, websocket::agree(&mut request)) else {
            return refusal(
                StatusCode::BAD_GATEWAY,
                "this subscriber has WebSockets only in /xrpc/",
            );
        };
        let id = self.new_id();
        let Some(inbox) = self.subscriptions.open(&id) else {
            return refusal(StatusCode::SERVICE_UNAVAILABLE, "too many WebSockets at once");
        };
        let opening = Frame::Subscribe(SubscribeFrame {
            subscription_id: id.clone(),
            nsid,
            params: Fields::of_query(request.uri().query().unwrap_or_default()),
            headers: Fields::of_headers(request.headers()),
        });
        let (outbox, idle) = (self.outbox.clone(), relay.settings.limits.idle);
        relay.caller_tasks.spawn(async move {
            let (Ok(connection), _permit) = (upgrade.await, permit) else { return };
            let socket = websocket::open(connection, Role::Server, LONGEST_MESSAGE).await;
            let _ = outbox.send(opening.to_message()).await;
            let to_frame = |message: Message| Frame::Data {
                subscription_id: id.clone(),
                data: message.into_data(),
            };
            let (_, reason) = bridge(socket, inbox, &outbox, idle, to_frame).await;
            let cancel = Frame::Cancel { subscription_id: id, reason: Some(reason) };
            let _ = outbox.send(cancel.to_message()).await;
        });
        response
    }

    async fn receive(&self, RawFrame { frame, payload }: RawFrame) {
        let (id, message) = match frame {
            Frame::Response(response) => {
                let caller = lock(&self.waiting).remove(&response.request_id);
                if let Some(caller) = caller {
                    let _ = caller.send((response, payload));
                }
                return;
            }
            Frame::Data { subscription_id, data } => (subscription_id, Message::Binary(data)),
            Frame::Event { subscription_id, .. } => {
                (subscription_id, Message::text(payload.as_ref().map_or("null", RawJson::as_str)))
            }
            Frame::Close { subscription_id, code, reason } => {
                let (code, reason) = (code.unwrap_or(code::NORMAL), reason.unwrap_or_default());
                (subscription_id, websocket::close(code, &reason))
            }
            _ => return,
        };
        self.subscriptions.deliver(&id, message).await;
    }

    /// Fails what the frame belongs to, so that its caller does not wait for it.
    async fn reject(&self, frame: MalformedFrame) {
        match frame {
            MalformedFrame::Response { request_id } => {
                drop(lock(&self.waiting).remove(&request_id))
            }
            MalformedFrame::Subscription { subscription_id } => {
                let close = websocket::close(code::FAILED, "the subscriber sent a malformed frame");
                self.subscriptions.deliver(&subscription_id, close).await;
            }
            MalformedFrame::Request { .. } => {}
        }
    }

    async fn keep_alive(&self) -> CloseReason {
        let ping = RequestFrame {
            method: "GET".into(),
            path: KEEPALIVE_PATH.into(),
            ..RequestFrame::default()
        };
        loop {
            sleep(KEEPALIVE).await;
            if self.exchange(ping.clone(), None, SILENCE - KEEPALIVE).await.is_none() {
                return (code::FAILED, "the subscriber is unresponsive");
            }
        }
    }
}

fn to_response((frame, body): Answer) -> Option<Response<Body>> {
    let body = body.filter(|_| !matches!(frame.status, 204 | 205 | 304));
    let text = body.as_ref().and_then(RawJson::unquote);
    let is_json = body.is_some() && text.is_none();
    let text = text.or_else(|| body.map(|json| json.as_str().to_owned()));
    let mut response = Response::new(text.map(full).unwrap_or_default());
    *response.status_mut() =
        StatusCode::from_u16(frame.status).ok().filter(|_| frame.status >= 200)?;
    let mut headers = frame.headers.to_headers();
    drop_hop_by_hop(&mut headers);
    headers.remove(CONTENT_LENGTH);
    if let Some(kind) = frame.content_type {
        headers.try_insert(CONTENT_TYPE, kind.parse().ok()?).ok()?;
    } else if is_json && !headers.contains_key(CONTENT_TYPE) {
        headers.try_insert(CONTENT_TYPE, HeaderValue::from_static("application/json")).ok()?;
    }
    *response.headers_mut() = headers;
    Some(response)
}

pub async fn run(relay: &Shared, label: String, socket: &mut Socket) -> CloseReason {
    let (outbox, mut outgoing) = mpsc::channel(OUTBOX);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let carrier = Arc::new(Carrier {
        outbox,
        waiting: Mutex::default(),
        subscriptions: Subscriptions::default(),
        next_id: AtomicU64::new(now.as_nanos() as u64),
    });
    let ingress_ref = format!("did:web:{label}.{}", relay.settings.domain);
    let registered = Frame::Registered { subdomain: label.clone(), ingress_ref };
    let listing = RegisteredLink::new(relay, label, link::Carrier::Json(carrier.clone()));
    let (mut sink, mut stream) = socket.split();
    let writing = async {
        let mut next = Some(registered.to_message());
        while let Some(message) = next
            && sink.send(message).await.is_ok()
        {
            next = outgoing.recv().await;
        }
        (code::FAILED, "cannot write to the subscriber")
    };
    let reading = async {
        loop {
            match stream.next().await {
                Some(Err(Error::Capacity(_))) => return (code::TOO_BIG, "the frame is too long"),
                None | Some(Err(_) | Ok(Message::Close(_))) => return (code::NORMAL, ""),
                Some(Ok(message)) => match RawFrame::parse(&message) {
                    Some(Ok(frame)) => carrier.receive(frame).await,
                    Some(Err(malformed)) => carrier.reject(malformed).await,
                    None => {}
                },
            }
        }
    };
    let ending = tokio::select! {
        ending = writing => ending,
        ending = reading => ending,
        ending = carrier.keep_alive() => ending,
        ending = listing.dismissed() => ending,
    };
    lock(&carrier.waiting).clear();
    carrier.subscriptions.end_all();
    ending
}
