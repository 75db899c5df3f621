//! Runs the planner over the host's own objects, as the controller does over a cluster's.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use nodeboot_api::{Key, NodeHost, NodeHostSpec, Object};
use nodeboot_plan::{Snapshot, reconcile};
use nodeboot_trust::SystemCrypto;
use tokio::sync::{Notify, watch};

use super::store;
use crate::{
    durable,
    host::{Host, identity},
    status_store::Authority,
};

/// Planning settles within a few rounds. This keeps a fault in it from hanging the daemon.
const MOST_ROUNDS: usize = 50;
const SAVE_AGAIN: Duration = Duration::from_secs(5);

pub struct Standalone {
    host: Arc<Host>,
    /// What is on disk. Whoever holds it may change the snapshot.
    saved: Mutex<Vec<Object>>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    wake_at: Mutex<Option<Timestamp>>,
    changed: Notify,
}

/// What to do with a change that cannot be written to disk.
#[derive(Clone, Copy, PartialEq)]
pub enum IfUnsaved {
    Refuse,
    /// For a removal, which may be what makes room, and for what the host itself reports.
    CarryOn,
}

impl Standalone {
    pub async fn start(
        host: Arc<Host>,
        mut snapshot: Snapshot,
        labels: BTreeMap<String, String>,
    ) -> anyhow::Result<Arc<Self>> {
        let saved = Mutex::new(store::lasting(&snapshot));
        let planning = &host.context.settings.options.planning;
        snapshot.settings.application_image = planning.application_image(&std::env::current_dir()?);
        snapshot.settings.own_key = Some(host.context.identity.signing_key.clone());
        snapshot.settings.relays = planning.relays();
        snapshot.settings.overlay_pool = Some(planning.overlay_pool());
        let mut own = NodeHost::new(&host.context.identity.name, NodeHostSpec::default());
        own.metadata.labels = Some(labels);
        store::stamped(|stamp| snapshot.objects.declare(own.into(), stamp));
        let snapshot = watch::Sender::new(Arc::new(snapshot));
        let standalone = Arc::new(Self {
            host,
            saved,
            snapshot,
            wake_at: Mutex::default(),
            changed: Notify::new(),
        });
        let changes = standalone.host.context.store.subscribe();
        standalone.change(IfUnsaved::CarryOn, |_| Ok(())).await?;
        tokio::spawn(standalone.clone().follow(changes));
        Ok(standalone)
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshot.subscribe()
    }

    async fn follow(self: Arc<Self>, mut changes: watch::Receiver<crate::status_store::HostState>) {
        loop {
            let wake_at = *self.wake_at.lock().unwrap_or_else(PoisonError::into_inner);
            let wait = wake_at
                .map(|time| Timestamp::now().duration_until(time).try_into().unwrap_or_default());
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                () = self.changed.notified() => continue,
            }
            let _ = self.change(IfUnsaved::CarryOn, |_| Ok(())).await;
        }
    }

    /// Changes the objects, plans until nothing is left to write, and hands the result to the host.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        if_unsaved: IfUnsaved,
        change: impl FnOnce(&mut Snapshot) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut saved = this.saved.lock().unwrap_or_else(PoisonError::into_inner);
            let mut snapshot = Snapshot::clone(&this.snapshot.borrow());
            this.take_in_statuses(&mut snapshot);
            snapshot.settings.own_bridges = crate::host::bridges();
            let result = change(&mut snapshot)?;
            let mut wake_at = settle(&mut snapshot);

            let lasting = store::lasting(&snapshot);
            if lasting != *saved {
                match durable::write(&store::path(&this.host.context.data_dir), &lasting) {
                    Ok(()) => *saved = lasting,
                    Err(error) if if_unsaved == IfUnsaved::Refuse => return Err(error.into()),
                    Err(error) => {
                        tracing::warn!("{error}");
                        wake_at = Some(Timestamp::now() + SAVE_AGAIN);
                    }
                }
            }
            this.hand_over(&snapshot);
            this.snapshot
                .send_if_modified(|old| *std::mem::replace(old, Arc::new(snapshot)) != **old);
            if std::mem::replace(
                &mut *this.wake_at.lock().unwrap_or_else(PoisonError::into_inner),
                wake_at,
            ) != wake_at
            {
                this.changed.notify_one();
            }
            Ok(result)
        })
        .await?
    }

    fn take_in_statuses(&self, snapshot: &mut Snapshot) {
        let context = &self.host.context;
        context.store.read(|now| {
            for instance in snapshot.objects.instances.values_mut() {
                let report = now.reports.get(&identity(instance));
                if let Some(status) = report.and_then(|report| report.status_for(instance)) {
                    instance.status = Some(status.clone());
                }
            }
            for host in snapshot.objects.hosts.values_mut() {
                host.status = Some(context.status(Authority::Standalone, now));
            }
        });
    }

    fn hand_over(&self, snapshot: &Snapshot) {
        self.host.assign(Authority::Standalone, snapshot.objects.instances.values(), |_| false);
        if let Some(own) =
            snapshot.objects.hosts.get(&Key::global(&self.host.context.identity.name))
        {
            self.host.serve(Authority::Standalone, &own.spec.routes);
            self.host.prewarm(Authority::Standalone, &own.spec.prewarm);
            let told = own.spec.networks.iter().filter_map(|id| {
                Some((id.clone(), Ok(snapshot.objects.networks.get(&id.key)?.status.clone()?)))
            });
            self.host.connect(Authority::Standalone, told.collect());
            self.host.discard(Authority::Standalone, &own.spec.discards);
        }
    }
}

fn settle(snapshot: &mut Snapshot) -> Option<Timestamp> {
    for _ in 0..MOST_ROUNDS {
        let plan = reconcile(snapshot, Timestamp::now(), &SystemCrypto);
        if plan.writes.is_empty() {
            return plan.wake_at;
        }
        store::stamped(|stamp| {
            plan.writes.into_iter().for_each(|write| snapshot.objects.apply(write, stamp))
        });
    }
    tracing::warn!("planning does not settle");
    Some(Timestamp::now() + SAVE_AGAIN)
}
