//! One request that a plan asks for, from sending it to its outcome.

use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::DynamicObject,
    runtime::{events::Recorder, watcher::Event},
};
use nodeboot_api::{Key, Kind};
use nodeboot_plan::{ClusterAction, PlannedEvent, Write};

use crate::{
    actions,
    cluster::{Cluster, record_event, with_timeout},
    unreadable::StatusUpdate,
    watches::WatchEvent,
};

pub enum Request {
    /// With the Events to record if it succeeds.
    Write(Write, Vec<PlannedEvent>),
    Action(ClusterAction),
    Unreadable(Box<StatusUpdate>),
}

pub struct Outcome {
    pub result: Result<(), Failure>,
    /// What the request has shown of the cluster, whether or not it succeeded.
    pub response: Option<Response>,
}

pub enum Failure {
    /// It was planned from an old view, and a watch is about to say so.
    Conflict,
    Refused(String),
}

pub enum Response {
    Stored(Kind, Box<DynamicObject>),
    /// The object with this UID is gone.
    Gone(Kind, Key, Option<String>),
    WatchEvent(Box<WatchEvent>),
}

impl From<&kube::Error> for Failure {
    fn from(error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Conflict,
            kube::Error::Api(status) => Self::Refused(status.message.clone()),
            other => Self::Refused(other.to_string()),
        }
    }
}

impl Request {
    pub fn write(&self) -> Option<&Write> {
        if let Self::Write(write, _) = self { Some(write) } else { None }
    }

    pub async fn send(self, cluster: &Cluster, recorder: &Recorder) -> Outcome {
        let response = match self {
            Self::Write(write, events) => {
                let outcome = send_write(cluster, &write).await;
                let object = write.object();
                for event in events.into_iter().filter(|_| outcome.result.is_ok()) {
                    record_event(recorder, object.kind(), object.metadata(), event);
                }
                return outcome;
            }
            Self::Action(action) => return send_action(cluster, &action).await,
            Self::Unreadable(update) => {
                let kind = update.kind;
                with_timeout(update.send(cluster, recorder))
                    .await
                    .map(|one| Response::Stored(kind, one.into()))
            }
        };
        Outcome {
            result: response.as_ref().map(drop).map_err(Failure::from),
            response: response.ok(),
        }
    }
}

async fn send_action(cluster: &Cluster, action: &ClusterAction) -> Outcome {
    let carried_out = with_timeout(actions::carry_out(cluster, action)).await;
    let result = carried_out.as_ref().map(drop).map_err(Failure::from);
    let event = match (carried_out, action) {
        // It may have been made all the same, and a Node that takes pods must not pass for drained.
        (Err(_), ClusterAction::Uncordon { node }) => {
            let read = with_timeout(Api::<Node>::all(cluster.0.clone()).get(node)).await;
            read.map(|node| WatchEvent::Node(Event::Apply(node).into()))
        }
        (carried_out, _) => carried_out,
    };
    Outcome { result, response: event.ok().map(|event| Response::WatchEvent(event.into())) }
}

async fn send_write(cluster: &Cluster, write: &Write) -> Outcome {
    let (kind, key, metadata) =
        (write.object().kind(), write.object().key(), write.object().metadata());
    let response = |found: Option<DynamicObject>| match found {
        Some(object) => Response::Stored(kind, object.into()),
        None => Response::Gone(kind, key.clone(), metadata.uid.clone()),
    };
    match with_timeout(cluster.write(write)).await {
        Ok(Some(object)) if object.metadata.resource_version == metadata.resource_version => {
            let why = "the cluster dropped its fields\nhint: run `nodeboot-controller crds | kubectl apply -f -`";
            Outcome { result: Err(Failure::Refused(why.into())), response: None }
        }
        Ok(found) => Outcome { result: Ok(()), response: Some(response(found)) },
        Err(error) => {
            let code = if let kube::Error::Api(status) = &error { status.code } else { 500 };
            // It may have been made all the same, and the room that it takes must be counted.
            let is_in_doubt = code >= 500 || code == 409 && matches!(write, Write::Create(_));
            let found =
                if is_in_doubt { with_timeout(cluster.get(kind, &key)).await.ok() } else { None };
            Outcome { result: Err(Failure::from(&error)), response: found.map(response) }
        }
    }
}
