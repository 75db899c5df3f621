//! Wakes workers on libvirt's events.

use std::{sync::Arc, time::Duration};

use nodeboot_machine::{Event, Identity};
use nodeboot_worker::Message;
use tokio::{sync::mpsc, task::spawn_blocking};

use super::Host;
use crate::instance::Wake;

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
