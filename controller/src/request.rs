//! One request that a plan asks for, from sending it to its outcome.

use kube::{api::DynamicObject, runtime::events::Recorder};
use nodeboot_api::{Key, Kind};
use nodeboot_plan::{Chore, Notice, Write};

use crate::{
    chores,
    cluster::{Cluster, announce, in_time},
    unreadable::StatusUpdate,
    watches::News,
};

pub enum Request {
    /// With the Events to record if it succeeds.
    Write(Write, Vec<Notice>),
    Chore(Chore),
    Unreadable(StatusUpdate),
}

pub struct Outcome {
    pub result: Result<(), Failure>,
    /// What the request has shown of the cluster, whether or not it succeeded.
    pub learned: Option<Learned>,
}

pub enum Failure {
    /// It was planned from an old view, and a watch is about to say so.
    Conflict,
    Refused(String),
}

pub enum Learned {
    Stored(Kind, Box<DynamicObject>),
    /// The object with this UID is gone.
    Gone(Kind, Key, Option<String>),
    News(Box<News>),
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
        let learned = match self {
            Self::Write(write, notices) => {
                let outcome = send_write(cluster, &write).await;
                let object = write.object();
                for notice in notices.into_iter().filter(|_| outcome.result.is_ok()) {
                    announce(recorder, object.kind(), object.metadata(), notice);
                }
                return outcome;
            }
            Self::Chore(chore) => in_time(chores::carry_out(cluster, &chore))
                .await
                .map(|news| Learned::News(news.into())),
            Self::Unreadable(update) => {
                let kind = update.kind;
                in_time(update.send(cluster, recorder))
                    .await
                    .map(|one| Learned::Stored(kind, one.into()))
            }
        };
        Outcome { result: learned.as_ref().map(drop).map_err(Failure::from), learned: learned.ok() }
    }
}

async fn send_write(cluster: &Cluster, write: &Write) -> Outcome {
    let (kind, key, metadata) =
        (write.object().kind(), write.object().key(), write.object().metadata());
    let learned = |found: Option<DynamicObject>| match found {
        Some(object) => Learned::Stored(kind, object.into()),
        None => Learned::Gone(kind, key.clone(), metadata.uid.clone()),
    };
    match in_time(cluster.write(write)).await {
        Ok(Some(object)) if object.metadata.resource_version == metadata.resource_version => {
            let why = "the cluster dropped its fields\nhint: run `nodeboot-controller crds | kubectl apply -f -`";
            Outcome { result: Err(Failure::Refused(why.into())), learned: None }
        }
        Ok(found) => Outcome { result: Ok(()), learned: Some(learned(found)) },
        Err(error) => {
            let code = if let kube::Error::Api(status) = &error { status.code } else { 500 };
            // It may have been made all the same, and the room that it takes must be counted.
            let is_in_doubt = code >= 500 || code == 409 && matches!(write, Write::Create(_));
            let found =
                if is_in_doubt { in_time(cluster.get(kind, &key)).await.ok() } else { None };
            Outcome { result: Err(Failure::from(&error)), learned: found.map(learned) }
        }
    }
}
