//! Wakes workers when libvirt or a guest has something to say.

use std::{
    collections::HashMap,
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::StreamExt;
use inotify::{Inotify, WatchDescriptor, WatchMask, Watches};
use nodeboot_machine::{Event, Identity};
use nodeboot_worker::Message;
use tokio::{sync::mpsc, task::spawn_blocking};

use super::Host;
use crate::instance::{Inbox, Wake};

const RECONNECT_EVERY: Duration = Duration::from_secs(1);

/// Subscribes to libvirt's events, and does so again whenever libvirtd has been away.
pub async fn subscribe(host: &Arc<Host>) -> anyhow::Result<()> {
    let (sender, mut events) = mpsc::unbounded_channel();
    let subscribe = {
        let context = host.context.clone();
        move || {
            let (context, sender) = (context.clone(), sender.clone());
            spawn_blocking(move || {
                context.hypervisor.subscribe(Box::new(move |event| drop(sender.send(event))))
            })
        }
    };
    let (mut subscription, host) = (subscribe().await??, host.clone());
    tokio::spawn(async move {
        while let Some(event) = events.recv().await {
            let about = |domain: String| move |identity: &Identity| identity.domain() == domain;
            match event {
                Event::Changed(domain) => {
                    host.tell(about(domain), || Wake::Changed);
                    continue;
                }
                Event::Rebooted(domain) => {
                    host.tell(about(domain), || Message::Rebooted.into());
                    continue;
                }
                Event::Closed => {}
            }
            tracing::warn!("libvirt has gone away");
            host.context.store.set_reach("libvirt", false);
            drop(subscription);
            subscription = loop {
                match subscribe().await {
                    Ok(Ok(subscription)) => break subscription,
                    _ => tokio::time::sleep(RECONNECT_EVERY).await,
                }
            };
            host.context.store.set_reach("libvirt", true);
            tracing::info!("libvirt is back");
            host.tell(|_| true, || Wake::Changed);
        }
    });
    Ok(())
}

/// Watches the files that guests report to.
pub struct Reports {
    watches: Watches,
    listeners: Arc<Mutex<HashMap<WatchDescriptor, Inbox>>>,
}

impl Reports {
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

    pub fn tell_once(&self, path: &Path, inbox: &Inbox) {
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
