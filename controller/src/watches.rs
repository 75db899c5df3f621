//! All the watches that feed the planner, as one stream.

use futures::{Stream, StreamExt, stream::BoxStream};
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    coordination::v1::Lease,
    core::v1::{Namespace, Node, ResourceQuota, Secret, Service},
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
use nodeboot_api::{Kind, OWNER_LABEL};
use nodeboot_plan::EndpointsKind;

use crate::{
    actions::{TOKEN_LABEL, TOKEN_NAMESPACE},
    cluster::Cluster,
};

pub const KINDS: [Kind; 8] = [
    Kind::Application,
    Kind::NodeConfig,
    Kind::NodeInstance,
    Kind::NodeVolume,
    Kind::Exposure,
    Kind::NodeHost,
    Kind::NodeOperation,
    Kind::NodeNetwork,
];

/// Whether the loss of its definition means that we are being uninstalled.
pub fn is_essential(kind: Kind) -> bool {
    // No VM or data goes with these, and a cluster that has yet to be upgraded lacks them.
    !matches!(kind, Kind::NodeOperation | Kind::NodeNetwork)
}

/// A page is held in memory whole, and each object may be 1.5 MiB.
const PAGE: u32 = 20;

pub const ENDPOINTS_KINDS: [EndpointsKind; 2] =
    [EndpointsKind::Service, EndpointsKind::EndpointSlice];

pub fn resource_of(kind: EndpointsKind) -> ApiResource {
    match kind {
        EndpointsKind::Service => ApiResource::erase::<Service>(&()),
        EndpointsKind::EndpointSlice => ApiResource::erase::<EndpointSlice>(&()),
    }
}

pub enum WatchEvent {
    Ours(Kind, Event<DynamicObject>),
    /// The API server does not know the kind.
    Undefined(Kind),
    /// Only names are watched, so a Secret that no NodeConfig uses is never read.
    Referable(Kind, Event<PartialObjectMeta<DynamicObject>>),
    Namespace(Event<PartialObjectMeta<Namespace>>),
    Lease(Event<PartialObjectMeta<Lease>>),
    Node(Box<Event<Node>>),
    Quota(Box<Event<ResourceQuota>>),
    Revision(Event<PartialObjectMeta<ControllerRevision>>),
    Token(Event<PartialObjectMeta<Secret>>),
    Endpoints(EndpointsKind, Event<PartialObjectMeta<DynamicObject>>),
    Broken(String),
}

pub fn watch(cluster: &Cluster, namespace: &str) -> impl Stream<Item = WatchEvent> + Unpin + use<> {
    let mut streams: Vec<BoxStream<WatchEvent>> = Vec::new();
    for kind in KINDS {
        let events =
            watcher(cluster.api(kind, ""), Config::default().page_size(PAGE)).default_backoff();
        let event = events.map(move |event| match event {
            Ok(event) => WatchEvent::Ours(kind, event),
            Err(Error::InitialListFailed(kube::Error::Api(status))) if status.is_not_found() => {
                WatchEvent::Undefined(kind)
            }
            Err(error) => broken(kind, &error),
        });
        streams.push(event.boxed());
    }
    let (client, all) = (|| cluster.0.clone(), Config::default);
    for kind in [Kind::Secret, Kind::ConfigMap] {
        let api = Api::all_with(client(), &kind.resource());
        streams.push(events_of(kind, api, all(), move |event| WatchEvent::Referable(kind, event)));
    }
    let (label, manager) = EndpointsKind::MANAGED_BY;
    for (kind, which) in
        ENDPOINTS_KINDS.into_iter().zip([all(), all().labels(&format!("{label}={manager}"))])
    {
        let api = Api::all_with(client(), &resource_of(kind));
        streams.push(events_of(format!("{kind:?}"), api, which, move |event| {
            WatchEvent::Endpoints(kind, event)
        }));
    }
    let tokens = Api::namespaced(client(), TOKEN_NAMESPACE);
    streams.extend([
        events_of("Namespace", Api::all(client()), all(), WatchEvent::Namespace),
        events_of("Lease", Api::namespaced(client(), namespace), all(), WatchEvent::Lease),
        events_of("Node", Api::all(client()), all(), |event| WatchEvent::Node(Box::new(event))),
        events_of("ResourceQuota", Api::all(client()), all(), |event| {
            WatchEvent::Quota(Box::new(event))
        }),
        events_of(
            "ControllerRevision",
            Api::all(client()),
            all().labels(OWNER_LABEL),
            WatchEvent::Revision,
        ),
        events_of("bootstrap token", tokens, all().labels(TOKEN_LABEL), WatchEvent::Token),
    ]);
    futures::stream::select_all(streams)
}

fn events_of<
    K: Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + 'static,
>(
    kind: impl std::fmt::Display + Send + 'static,
    api: Api<K>,
    config: Config,
    wrap: impl Fn(Event<K>) -> WatchEvent + Send + 'static,
) -> BoxStream<'static, WatchEvent> {
    let events = watcher(api, config).default_backoff();
    events.map(move |event| event.map_or_else(|error| broken(&kind, &error), &wrap)).boxed()
}

fn broken(kind: impl std::fmt::Display, error: &Error) -> WatchEvent {
    WatchEvent::Broken(format!("cannot watch {kind}s: {error}"))
}
