//! Renews the host's Lease, on a task that nothing else can hold up.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::ObjectMeta,
};
use nodeboot_api::{Membership, NodeHost};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout, timeout_at},
};

use super::{FIELD_MANAGER, RETRY, link};
use crate::host::Host;

/// A renewal that takes longer is on a dead connection.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The Lease goes with its NodeHost.
pub type LeaseConfig = Option<(Membership, OwnerReference)>;

pub struct Heartbeat {
    lease: watch::Sender<LeaseConfig>,
    recovered: Arc<Notify>,
}

impl Heartbeat {
    pub fn start(host: Arc<Host>, client: Client) -> Self {
        let heartbeat = Self { lease: watch::Sender::default(), recovered: Arc::default() };
        tokio::spawn(renew_forever(
            host,
            client,
            heartbeat.lease.subscribe(),
            heartbeat.recovered.clone(),
        ));
        heartbeat
    }

    /// It goes on renewing the last Lease while the NodeHost is deleted, as the host's VMs run on too.
    pub fn follow(&self, lease: LeaseConfig) {
        if lease.is_some() {
            self.lease.send_if_modified(|old| std::mem::replace(old, lease) != *old);
        }
    }

    /// Returns when a renewal succeeds after one has failed.
    pub async fn recovered(&self) {
        self.recovered.notified().await;
    }
}

async fn renew_forever(
    host: Arc<Host>,
    client: Client,
    mut lease: watch::Receiver<LeaseConfig>,
    recovered: Arc<Notify>,
) {
    let mut has_failed = false;
    while let Ok(Some((membership, owner))) =
        lease.wait_for(Option::is_some).await.map(|now| now.clone())
    {
        let (began, api) = (Instant::now(), Api::namespaced(client.clone(), &membership.namespace));
        let renewed = timeout(RENEWAL_TIMEOUT, renew(&api, owner))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        host.context.store.set_reach("the cluster", renewed.is_ok());
        link::note(&host, renewed.as_ref().err().map(AsRef::as_ref));
        match (std::mem::replace(&mut has_failed, renewed.is_err()), renewed) {
            (true, Ok(())) => recovered.notify_one(),
            (false, Err(error)) => tracing::warn!("cannot renew the host's Lease: {error}"),
            _ => {}
        }
        let pause = if has_failed { RETRY } else { membership.heartbeat.0 };
        let _ = timeout_at(began + pause, lease.changed()).await;
    }
}

async fn renew(api: &Api<Lease>, owner: OwnerReference) -> anyhow::Result<()> {
    let name = format!("{}{}", NodeHost::LEASE_PREFIX, owner.name);
    let spec = LeaseSpec {
        holder_identity: Some(owner.name.clone()),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..LeaseSpec::default()
    };
    // The owner is left as it is. A cluster may refuse a change of it, as when the NodeHost has been made
    // anew, and the garbage collector then removes the Lease.
    let renewal = Patch::Merge(serde_json::json!({"spec": spec}));
    match api.patch(&name, &PatchParams::default(), &renewal).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {}
        renewed => return Ok(renewed.map(drop)?),
    }
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        owner_references: Some(vec![owner]),
        ..<_>::default()
    };
    let lease = Patch::Apply(Lease { metadata, spec: Some(spec) });
    Ok(api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &lease).await.map(drop)?)
}
