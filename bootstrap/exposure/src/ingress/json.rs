//! JSON mode, which every relay speaks.

use std::{sync::Arc, time::Duration};

use futures::{SinkExt, StreamExt};
use http::StatusCode;
use nodeboot_proxy::{
    serve_http,
    websocket::{self, Socket},
};
use nodeboot_relay::protocol::{
    Frame, KEEPALIVE_PATH, LONGEST_BODY, LONGEST_MESSAGE, MalformedFrame, RawFrame, RawJson,
    RequestFrame, ResponseFrame, SILENCE, SubscribeFrame, Subscriptions, TUNNEL_PATH, bridge, code,
};
use serde_json::Value;
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_tungstenite::{
    client_async_with_config,
    tungstenite::{Error, Message, client::IntoClientRequest},
};

use super::{Shared, status::Loss, translate};

/// A relay drops a subscriber that takes 30 s over one request.
const ANSWER: Duration = Duration::from_secs(25);
/// Each may hold a whole body.
const REQUESTS: u32 = 128;
/// Short, so that a slow relay slows the guests.
const QUEUE: usize = 8;
/// Between the WebSocket client and the frontend, both in this process.
const PIPE: usize = 64 << 10;

/// Outlives a link: an answer goes out on the new socket if the old one is gone.
pub struct Outbox {
    sender: mpsc::Sender<Message>,
    queue: mpsc::Receiver<Message>,
    requests: Arc<Semaphore>,
}

impl Default for Outbox {
    fn default() -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        Self { sender, queue, requests: Arc::new(Semaphore::new(REQUESTS as usize)) }
    }
}

/// A message, or the end of the link.
pub fn heard(next: Option<Result<Message, Error>>) -> Result<Message, Loss> {
    match next {
        Some(Ok(Message::Close(Some(frame)))) => {
            Err(Loss::closed(frame.code.into(), &frame.reason))
        }
        None | Some(Ok(Message::Close(None))) => Err(Loss::closed(code::LOST, "no reason given")),
        Some(Err(cause)) => Err(Loss::closed(code::LOST, &cause.to_string())),
        Some(Ok(message)) => Ok(message),
    }
}

fn reply(request_id: &str, frame: ResponseFrame) -> Message {
    Frame::Response(ResponseFrame { request_id: request_id.to_owned(), ..frame }).to_message()
}

fn close(subscription_id: String, code: u16, reason: &str) -> Message {
    let (code, reason) = websocket::sendable(code, reason);
    Frame::Close { subscription_id, code: Some(code), reason: Some(reason.into()) }.to_message()
}

pub async fn serve(shared: &Arc<Shared>, socket: Socket, outbox: &mut Outbox) -> Loss {
    let Outbox { sender, queue, requests } = outbox;
    let (mut sink, mut stream) = socket.split();
    // Keepalives and refusals go ahead of the queue.
    let (urgent, mut urgent_queue) = mpsc::channel(QUEUE);
    let subscriptions = Subscriptions::default();
    let writing = async {
        loop {
            let message = tokio::select! {
                biased;
                Some(message) = urgent_queue.recv() => message,
                Some(message) = queue.recv() => message,
            };
            let is_last = message.is_close();
            if let Err(cause) = sink.send(message).await {
                return Loss::closed(code::LOST, &cause.to_string());
            }
            if is_last {
                return Loss::closed(code::NORMAL, "the frontend is closed");
            }
        }
    };
    let take = async |RawFrame { frame, payload }| match frame {
        Frame::Request(request) if request.path == KEEPALIVE_PATH => {
            let alive = ResponseFrame { status: 200, body: "".into(), ..ResponseFrame::default() };
            Some(reply(&request.request_id, alive))
        }
        Frame::Request(request) => {
            let Ok(permit) = requests.clone().try_acquire_owned() else {
                let busy = (StatusCode::SERVICE_UNAVAILABLE, "the service takes no more".into());
                return Some(reply(&request.request_id, translate::refusal(busy)));
            };
            let (own, sender) = (shared.clone(), sender.clone());
            shared.tasks.spawn(async move {
                let _ = sender.send(answer(own, request, payload).await).await;
                drop(permit);
            });
            None
        }
        Frame::Subscribe(frame) => {
            let Some(inbox) = subscriptions.open(&frame.subscription_id) else {
                return Some(close(frame.subscription_id, code::FAILED, "too many WebSockets"));
            };
            shared.tasks.spawn(subscription(shared.clone(), frame, inbox, sender.clone()));
            None
        }
        Frame::Data { subscription_id, data } => {
            // The relay does not say which kind the caller sent.
            let message = data.clone().try_into().map_or(Message::Binary(data), Message::Text);
            subscriptions.deliver(&subscription_id, message).await;
            None
        }
        Frame::Cancel { subscription_id, .. } => {
            subscriptions.deliver(&subscription_id, websocket::close(code::NORMAL, "")).await;
            None
        }
        _ => None,
    };
    // A relay drops a subscriber that leaves any request unanswered.
    let reject = async |frame| match frame {
        MalformedFrame::Request { request_id, cause } => {
            let cause = format!("the relay sent a malformed request: {cause}");
            Some(reply(&request_id, translate::refusal((StatusCode::BAD_REQUEST, cause))))
        }
        MalformedFrame::Subscription { subscription_id } => {
            let cause = "the relay sent a malformed frame";
            subscriptions.deliver(&subscription_id, websocket::close(code::FAILED, cause)).await;
            Some(close(subscription_id, code::FAILED, cause))
        }
        MalformedFrame::Response { .. } => None,
    };
    let reading = async {
        loop {
            let step = async {
                let frame = RawFrame::parse(&heard(stream.next().await)?);
                let reply = match frame {
                    Some(Ok(frame)) => take(frame).await,
                    Some(Err(malformed)) => reject(malformed).await,
                    None => None,
                };
                if let Some(message) = reply {
                    let _ = urgent.send(message).await;
                }
                Ok(())
            };
            match timeout(SILENCE, step).await {
                Ok(Ok(())) => {}
                Ok(Err(loss)) => return loss,
                Err(_) => return Loss::closed(code::LOST, "the relay has gone silent"),
            }
        }
    };
    let leaving = async {
        shared.tasks.closing().await;
        let _all_answered = requests.acquire_many(REQUESTS).await;
        let _ = sender.send(websocket::close(code::NORMAL, "")).await;
        std::future::pending().await
    };
    tokio::select! {
        loss = reading => loss,
        loss = writing => loss,
        loss = leaving => loss,
    }
}

async fn answer(shared: Arc<Shared>, frame: RequestFrame, body: Option<RawJson>) -> Message {
    let id = frame.request_id.clone();
    let exchange = async {
        let request = translate::request(frame, body, &shared.ingress.host())?;
        translate::response(shared.answer(request, false).await).await
    };
    let late = |_| Err(translate::uncarried("a response that takes over 25 s"));
    let outcome = timeout(ANSWER, exchange).await.unwrap_or_else(late);
    let message = reply(&id, outcome.unwrap_or_else(translate::refusal));
    if message.len() > 2 * LONGEST_BODY {
        return reply(&id, translate::refusal(translate::uncarried("a frame over 16 MiB")));
    }
    message
}

/// Plays the caller against our own frontend, so that guard and routing are those of any request.
async fn subscription(
    shared: Arc<Shared>,
    frame: SubscribeFrame,
    inbox: mpsc::Receiver<Message>,
    outbox: mpsc::Sender<Message>,
) {
    let SubscribeFrame { subscription_id: id, nsid, params, headers } = frame;
    let (path, host, limits) =
        (format!("/xrpc/{nsid}"), shared.ingress.host(), shared.settings.limits);
    let (near, far) = tokio::io::duplex(PIPE);
    let frontend = shared.clone();
    shared.tasks.spawn(async move {
        serve_http(far, None, limits, &frontend.tasks, |request| {
            frontend.clone().answer(request, false)
        })
        .await;
    });
    let opening = async {
        let head =
            translate::head("GET", &path, &params, &headers, &host).map_err(|(_, why)| why)?;
        let url = format!("ws://{host}{}", head.uri());
        let mut request = url.into_client_request().map_err(|cause| cause.to_string())?;
        for (name, value) in head.headers() {
            // The relay has made the handshake with the caller; ours is another.
            if !name.as_str().starts_with("sec-websocket-") && name != "connection" {
                request.headers_mut().insert(name, value.clone());
            }
        }
        let config = Some(websocket::config(LONGEST_MESSAGE));
        client_async_with_config(request, near, config).await.map_err(|cause| cause.to_string())
    };
    let (code, reason) = match timeout(ANSWER, opening).await {
        Err(_) => (code::FAILED, "the service did not answer".into()),
        Ok(Err(cause)) => (code::FAILED, cause),
        Ok(Ok((socket, _))) => {
            let _ = outbox.send(Frame::Open { subscription_id: id.clone() }.to_message()).await;
            let to_frame = |message: Message| {
                let payload = match &message {
                    Message::Text(text) if path != TUNNEL_PATH => RawJson::parse(text),
                    _ => None,
                };
                let subscription_id = id.clone();
                let frame = match payload {
                    Some(_) => Frame::Event { subscription_id, message: Value::Null },
                    None => Frame::Data { subscription_id, data: message.into_data() },
                };
                RawFrame { frame, payload }
            };
            bridge(socket, inbox, &outbox, limits.idle, to_frame).await
        }
    };
    let _ = outbox.send(close(id, code, &reason)).await;
}
