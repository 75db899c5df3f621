//! One stream of all that the planner needs to hear of.

use futures::{Stream, StreamExt, stream::BoxStream};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Node, Secret, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject},
    core::PartialObjectMeta,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Error, Event, watcher},
    },
};
use nodeboot_api::Kind;
use nodeboot_plan::Listing;

use crate::{
    chores::{TOKEN_LABEL, TOKEN_NAMESPACE},
    cluster::Cluster,
};

pub const KINDS: [Kind; 6] = [
    Kind::Application,
    Kind::NodeConfig,
    Kind::NodeInstance,
    Kind::NodeVolume,
    Kind::Exposure,
    Kind::NodeHost,
];

/// A page is held in memory whole, and each object may be 1.5 MiB.
const PAGE: u32 = 20;

pub const LISTINGS: [Listing; 2] = [Listing::Service, Listing::EndpointSlice];

pub fn resource_of(kind: Listing) -> ApiResource {
    match kind {
        Listing::Service => ApiResource::erase::<Service>(&()),
        Listing::EndpointSlice => ApiResource::erase::<EndpointSlice>(&()),
    }
}

pub enum News {
    Ours(Kind, Event<DynamicObject>),
    /// The API server does not know the kind.
    Undefined(Kind),
    /// Only names are watched, so a Secret that no NodeConfig uses is never read.
    Referable(Kind, Event<PartialObjectMeta<DynamicObject>>),
    Namespace(Event<PartialObjectMeta<Namespace>>),
    Lease(Event<PartialObjectMeta<Lease>>),
    Node(Box<Event<Node>>),
    Token(Event<PartialObjectMeta<Secret>>),
    Listing(Listing, Event<PartialObjectMeta<DynamicObject>>),
    Broken(String),
}

pub fn watch(cluster: &Cluster, namespace: &str) -> impl Stream<Item = News> + Unpin + use<> {
    let mut streams: Vec<BoxStream<News>> = Vec::new();
    for kind in KINDS {
        let events =
            watcher(cluster.api(kind, ""), Config::default().page_size(PAGE)).default_backoff();
        let news = events.map(move |event| match event {
            Ok(event) => News::Ours(kind, event),
            Err(Error::InitialListFailed(kube::Error::Api(status))) if status.is_not_found() => {
                News::Undefined(kind)
            }
            Err(error) => broken(kind, &error),
        });
        streams.push(news.boxed());
    }
    let (client, all) = (|| cluster.0.clone(), Config::default);
    for kind in [Kind::Secret, Kind::ConfigMap] {
        let api = Api::all_with(client(), &kind.resource());
        streams.push(news_of(kind, api, all(), move |event| News::Referable(kind, event)));
    }
    let (label, manager) = Listing::MANAGED_BY;
    for (kind, which) in
        LISTINGS.into_iter().zip([all(), all().labels(&format!("{label}={manager}"))])
    {
        let api = Api::all_with(client(), &resource_of(kind));
        streams.push(news_of(format!("{kind:?}"), api, which, move |event| {
            News::Listing(kind, event)
        }));
    }
    let tokens = Api::namespaced(client(), TOKEN_NAMESPACE);
    streams.extend([
        news_of("Namespace", Api::all(client()), all(), News::Namespace),
        news_of("Lease", Api::namespaced(client(), namespace), all(), News::Lease),
        news_of("Node", Api::all(client()), all(), |event| News::Node(Box::new(event))),
        news_of("bootstrap token", tokens, all().labels(TOKEN_LABEL), News::Token),
    ]);
    futures::stream::select_all(streams)
}

fn news_of<K: Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + 'static>(
    kind: impl std::fmt::Display + Send + 'static,
    api: Api<K>,
    config: Config,
    as_news: impl Fn(Event<K>) -> News + Send + 'static,
) -> BoxStream<'static, News> {
    let events = watcher(api, config).default_backoff();
    events.map(move |event| event.map_or_else(|error| broken(&kind, &error), &as_news)).boxed()
}

fn broken(kind: impl std::fmt::Display, error: &Error) -> News {
    News::Broken(format!("cannot watch {kind}s: {error}"))
}
