//! The objects that one field selects.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    core::DeserializeGuard,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use nodeboot_api::Key;
use serde::de::DeserializeOwned;

/// Keeps a watch that always fails from listing without pause.
const PAUSE_BEFORE_LISTING: Duration = Duration::from_secs(1);

pub struct Reflector<K> {
    api: Api<DeserializeGuard<K>>,
    fields: String,
    events: BoxStream<'static, watcher::Result<Event<DeserializeGuard<K>>>>,
    /// Absent until they have been listed.
    pub objects: Option<BTreeMap<Key, DeserializeGuard<K>>>,
    /// Present from the start of a watch to the end of its list.
    listing: Option<BTreeMap<Key, DeserializeGuard<K>>>,
}

impl<K> Reflector<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    pub fn new(client: Client, fields: String) -> Self {
        let events = futures::stream::empty().boxed();
        let mut reflector =
            Self { api: Api::all(client), fields, events, objects: None, listing: None };
        reflector.start(Duration::ZERO);
        reflector
    }

    /// False until the first list, and while one is under way.
    pub fn is_current(&self) -> bool {
        self.listing.is_none()
    }

    pub fn list_again(&mut self) {
        self.start(PAUSE_BEFORE_LISTING);
    }

    fn start(&mut self, pause: Duration) {
        let events = watcher(self.api.clone(), watcher::Config::default().fields(&self.fields));
        let later = async move { (tokio::time::sleep(pause).await, events.default_backoff()).1 };
        (self.events, self.listing) =
            (futures::stream::once(later).flatten().boxed(), Some(BTreeMap::new()));
    }

    /// Takes in the next event.
    pub async fn handle_next(&mut self) -> watcher::Result<()> {
        let Some(event) = self.events.next().await else {
            self.list_again();
            return Ok(());
        };
        match event {
            Ok(Event::Init) => self.listing = Some(BTreeMap::new()),
            Ok(Event::InitApply(one)) => {
                _ = self.listing.get_or_insert_default().insert(Key::of(&one), one)
            }
            Ok(Event::InitDone) => self.objects = self.listing.take(),
            Ok(Event::Apply(one)) => {
                _ = self.objects.get_or_insert_default().insert(Key::of(&one), one)
            }
            Ok(Event::Delete(one)) => {
                _ = self.objects.get_or_insert_default().remove(&Key::of(&one))
            }
            Err(error) => {
                tracing::warn!("cannot watch the cluster: {error}");
                // The server that comes back may have older objects than the watch would resume from.
                if self.listing.is_none() {
                    self.list_again();
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// For when their definition is gone, whether or not a watch has told of each deletion.
    pub fn forget_all(&mut self) {
        self.objects = Some(BTreeMap::new());
    }

    /// Takes in what a write of ours was answered with.
    pub fn store(&mut self, object: K) {
        self.objects.get_or_insert_default().insert(Key::of(&object), DeserializeGuard(Ok(object)));
    }

    pub fn decoded(&self) -> impl Iterator<Item = &K> {
        self.objects.iter().flatten().filter_map(|(_, object)| object.0.as_ref().ok())
    }
}
