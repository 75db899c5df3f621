//! Watches the NodeNetworks that the host's NodeHost names, and no others.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::select_all;
use kube::{Client, Resource, core::ObjectMeta, runtime::watcher};
use nodeboot_api::{Cause, NetworkId, NodeNetwork, NodeNetworkStatus, Reason};
use serde::Deserialize;

use super::reflector::Reflector;
use crate::{host::Host, status_store::Authority};

/// Without the spec, which may have fields of a later release.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeNetwork)]
struct NetworkStatus {
    metadata: ObjectMeta,
    status: Option<NodeNetworkStatus>,
}

pub struct NetworkSync {
    host: Arc<Host>,
    client: Client,
    watches: BTreeMap<NetworkId, Watch>,
}

struct Watch {
    reflector: Reflector<NetworkStatus>,
    is_forbidden: bool,
}

impl NetworkSync {
    pub fn new(host: Arc<Host>, client: Client) -> Self {
        Self { host, client, watches: BTreeMap::new() }
    }

    pub fn follow(&mut self, wanted: &[NetworkId]) {
        if self.watches.keys().eq(wanted) {
            return;
        }
        self.watches.retain(|id, _| wanted.contains(id));
        for id @ NetworkId { key, .. } in wanted {
            self.watches.entry(id.clone()).or_insert_with(|| {
                let fields =
                    format!("metadata.namespace={},metadata.name={}", key.namespace, key.name);
                Watch {
                    reflector: Reflector::new(self.client.clone(), fields),
                    is_forbidden: false,
                }
            });
        }
        self.hand_over();
    }

    pub fn list_again(&mut self) {
        self.watches.values_mut().for_each(|watch| watch.reflector.list_again());
    }

    /// Safe to cancel.
    pub async fn handle_next(&mut self) {
        if self.watches.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.watches.values_mut().map(|watch| Box::pin(watch.handle_next()))).await;
        self.hand_over();
    }

    fn hand_over(&self) {
        let told = self.watches.iter().filter_map(|(id, watch)| {
            let status = match watch.reflector.decoded().next() {
                Some(network) => Ok(network.status.clone()?),
                None if watch.is_forbidden => {
                    let name = &self.host.context.identity.name;
                    let message = format!(
                        "its host may not read NodeNetworks\nhint: run `nodeboot-controller enroll {name}` again"
                    );
                    Err(Cause::new(Reason::NetworkUnavailable, message))
                }
                None => return None,
            };
            Some((id.clone(), status))
        });
        self.host.connect(Authority::Cluster, told.collect());
    }
}

impl Watch {
    async fn handle_next(&mut self) {
        if let Err(error) = self.reflector.handle_next().await {
            self.is_forbidden = matches!(
                error,
                watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 403
            );
        }
    }
}
