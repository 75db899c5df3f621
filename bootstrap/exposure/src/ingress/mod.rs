//! A frontend that is reached through a relay.

mod binary;
mod json;
mod register;
mod status;
mod translate;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use http::{HeaderValue, Request, Response, StatusCode};
use nodeboot_proxy::{Body, Drain, FORWARDED_FOR, FORWARDED_PROTO, Tasks, host_of, lock, refusal};
use nodeboot_relay::RelayAddress;
use nodeboot_trust::DidKey;
use tokio::{sync::Notify, time::sleep};

use self::{register::Link, status::History};
use crate::{
    Settings, path,
    service::{Origin, Service},
};

pub use status::{SubscriberState, SubscriberStatus};

#[derive(Clone, Debug, PartialEq)]
pub struct Ingress {
    pub relay: RelayAddress,
    /// Decides the public host name. Other relays take secp256k1 and P-256 only.
    pub key: DidKey,
}

impl Ingress {
    /// Under the relay's own domain.
    fn host(&self) -> String {
        format!("{}.{}", self.key.did().label(), self.relay.host())
    }
}

struct Shared {
    ingress: Ingress,
    settings: Arc<Settings>,
    service: Mutex<Arc<Service>>,
    history: Mutex<History>,
    news: Arc<Notify>,
    tasks: Tasks,
}

pub struct Subscriber {
    pub ingress: Ingress,
    shared: Arc<Shared>,
    drain: Drain,
}

impl Subscriber {
    pub fn start(
        ingress: &Ingress,
        service: &Arc<Service>,
        settings: &Arc<Settings>,
        news: &Arc<Notify>,
    ) -> Self {
        let drain = Drain::default();
        let shared = Arc::new(Shared {
            ingress: ingress.clone(),
            settings: settings.clone(),
            service: Mutex::new(service.clone()),
            history: Mutex::default(),
            news: news.clone(),
            tasks: drain.tasks().clone(),
        });
        drain.tasks().spawn(stay_registered(shared.clone()));
        Self { ingress: ingress.clone(), shared, drain }
    }

    pub fn set(&self, service: Arc<Service>) {
        *lock(&self.shared.service) = service;
    }

    pub fn status(&self) -> SubscriberStatus {
        lock(&self.shared.history).status.clone()
    }

    pub fn close(self, limit: Duration) -> impl Future<Output = ()> {
        self.drain.finish(limit)
    }
}

async fn stay_registered(shared: Arc<Shared>) -> Option<()> {
    let mut outbox = json::Outbox::default();
    loop {
        let loss = match shared.unless_closing(register::register(&shared)).await? {
            Err(loss) => loss,
            Ok((link, version)) => {
                shared.record(|history| history.registered(SystemTime::now(), version));
                match link {
                    Link::Binary(connection) => binary::serve(&shared, connection).await,
                    Link::Json(socket) => json::serve(&shared, *socket, &mut outbox).await,
                }
            }
        };
        let note = async { shared.record(|history| history.lost(&loss, SystemTime::now())) };
        let pause = shared.unless_closing(note).await?;
        shared.unless_closing(sleep(pause)).await?;
    }
}

impl Shared {
    async fn unless_closing<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.tasks.closing() => None,
            outcome = work => Some(outcome),
        }
    }

    fn record<T>(&self, change: impl FnOnce(&mut History) -> T) -> T {
        let mut history = lock(&self.history);
        let before = history.status.clone();
        let outcome = change(&mut history);
        if history.status != before {
            self.news.notify_one();
        }
        outcome
    }

    /// Only our relay is known to overwrite what a caller says of its own address.
    async fn answer(self: Arc<Self>, request: Request<Body>, is_ours: bool) -> Response<Body> {
        let service = lock(&self.service).clone();
        let only = std::iter::once((service.frontend.prefix(), ()));
        if let Err(miss) = path::choose(only, request.uri().path()) {
            return miss.to_response();
        }
        let Some((host, _)) = host_of(&request) else {
            return refusal(StatusCode::BAD_REQUEST, "the request must name one host");
        };
        let [address, scheme] = [FORWARDED_FOR, FORWARDED_PROTO]
            .map(|name| request.headers().get(name).filter(|_| is_ours).cloned());
        let scheme = scheme.unwrap_or(HeaderValue::from_static("https"));
        let origin = Origin { host, address, scheme, is_certified: false };
        service.answer(request, origin).await
    }
}
