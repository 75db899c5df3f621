//! One stream of all that the planner needs to hear of.

use futures::{Stream, StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api,
    api::DynamicObject,
    core::PartialObjectMeta,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Error, Event, watcher},
    },
};
use nodeboot_api::Kind;

use crate::cluster::Cluster;

pub const KINDS: [Kind; 5] =
    [Kind::NodeConfig, Kind::NodeInstance, Kind::NodeVolume, Kind::Exposure, Kind::NodeHost];

pub enum News {
    Ours(Kind, Event<DynamicObject>),
    /// The API server does not know the kind.
    Undefined(Kind),
    /// Only names are watched, so a Secret that no NodeConfig uses is never read.
    Referable(Kind, Event<PartialObjectMeta<DynamicObject>>),
    Namespace(Event<PartialObjectMeta<Namespace>>),
    Broken(String),
}

pub fn watch(cluster: &Cluster) -> impl Stream<Item = News> + Unpin + use<> {
    let mut streams: Vec<BoxStream<News>> = Vec::new();
    for kind in KINDS {
        let events = watcher(cluster.api(kind, ""), Config::default()).default_backoff();
        let news = events.map(move |event| match event {
            Ok(event) => News::Ours(kind, event),
            Err(Error::InitialListFailed(kube::Error::Api(status))) if status.is_not_found() => {
                News::Undefined(kind)
            }
            Err(error) => broken(kind, &error),
        });
        streams.push(news.boxed());
    }
    for kind in [Kind::Secret, Kind::ConfigMap] {
        let api = Api::all_with(cluster.0.clone(), &kind.resource());
        let events = watcher(api, Config::default()).default_backoff();
        let news = events.map(move |event| {
            event.map_or_else(|error| broken(kind, &error), |event| News::Referable(kind, event))
        });
        streams.push(news.boxed());
    }
    let events = watcher(Api::all(cluster.0.clone()), Config::default()).default_backoff();
    let news =
        events.map(|event| event.map_or_else(|error| broken("Namespace", &error), News::Namespace));
    streams.push(news.boxed());
    futures::stream::select_all(streams)
}

fn broken(kind: impl std::fmt::Display, error: &Error) -> News {
    News::Broken(format!("cannot watch {kind}s: {error}"))
}
