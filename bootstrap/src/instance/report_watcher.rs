//! Wakes a worker when its guest writes to its report file.

use std::{
    collections::HashMap,
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use futures::StreamExt;
use inotify::{Inotify, WatchDescriptor, WatchMask, Watches};

use super::{Inbox, Wake};

#[derive(Clone)]
pub struct ReportWatcher {
    watches: Watches,
    listeners: Arc<Mutex<HashMap<WatchDescriptor, Inbox>>>,
}

impl ReportWatcher {
    pub fn new() -> io::Result<Self> {
        let mut events = Inotify::init()?.into_event_stream([0; 1024])?;
        let reports = Self { watches: events.watches(), listeners: Arc::default() };
        let listeners = reports.listeners.clone();
        tokio::spawn(async move {
            while let Some(Ok(event)) = events.next().await {
                if let Some(inbox) =
                    listeners.lock().unwrap_or_else(PoisonError::into_inner).remove(&event.wd)
                {
                    inbox.send(Wake::Reported);
                }
            }
        });
        Ok(reports)
    }

    pub fn wake_once(&self, path: &Path, inbox: &Inbox) {
        let mut listeners = self.listeners.lock().unwrap_or_else(PoisonError::into_inner);
        match self
            .watches
            .clone()
            .add(path, WatchMask::MODIFY | WatchMask::MOVE_SELF | WatchMask::ONESHOT)
        {
            Ok(watch) => _ = listeners.insert(watch, inbox.clone()),
            Err(error) => tracing::warn!("cannot watch {}: {error}", path.display()),
        }
    }
}
