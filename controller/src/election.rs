//! Leader election on a Lease. Times are measured here, so the controllers' clocks need not agree.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, sleep, timeout_at};

use crate::cluster::{Cluster, named, with_timeout};

const NAME: &str = "nodeboot-controller";
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A leader that has not renewed for this long stops, well before another may take over.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(15);

pub struct Election {
    api: Api<Lease>,
    me: String,
}

/// The Lease as we last wrote it, and when we began to.
pub struct Lead(Lease, Instant);

impl Election {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        let machine = std::env::var("HOSTNAME").unwrap_or_default();
        let me = format!("{machine}_{}", uuid::Uuid::new_v4());
        Self { api: Api::namespaced(cluster.0.clone(), namespace), me }
    }

    /// Waits until no other controller leads. `on_standby` is called each time that one does.
    pub async fn win(&self, on_standby: impl Fn()) -> kube::Result<Lead> {
        let mut seen = (None, Instant::now());
        loop {
            let found = with_timeout(self.api.get_opt(NAME)).await?;
            let lease = found.unwrap_or_else(|| Lease { metadata: named(NAME), spec: None });
            if seen.0 != lease.metadata.resource_version {
                seen = (lease.metadata.resource_version.clone(), Instant::now());
            }
            let is_free = holder(&lease).is_none_or(|holder| holder == self.me);
            if is_free || seen.1.elapsed() >= TAKE_OVER_AFTER {
                match with_timeout(self.claim(lease)).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    claimed => return claimed,
                }
            }
            on_standby();
            sleep(RENEW_EVERY).await;
        }
    }

    /// Returns, saying why, as soon as we can no longer be sure that we lead.
    pub async fn hold(&self, mut lead: Lead) -> String {
        let mut why = "the API server does not answer".to_owned();
        loop {
            let deadline = lead.1 + GIVE_UP_AFTER;
            let renewal = async {
                sleep(RENEW_EVERY).await;
                self.claim(lead.0.clone()).await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(renewed)) => lead = renewed,
                // Another controller took the Lease, or etcd was restored. Stop leading, so that all is listed again.
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
                    return "its Lease was changed".into();
                }
                Ok(Err(error)) => why = error.to_string(),
                Err(_) => return why,
            }
        }
    }

    /// Lets another take over at once.
    pub async fn resign(&self) -> kube::Result<()> {
        let mut lease = self.api.get(NAME).await?;
        if holder(&lease) == Some(&self.me) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.api.replace(NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    async fn claim(&self, mut lease: Lease) -> kube::Result<Lead> {
        let (began, now, post) =
            (Instant::now(), MicroTime(Timestamp::now()), PostParams::default());
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.me.clone()).as_ref() != Some(&self.me) {
            spec.acquire_time = Some(now.clone());
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(TAKE_OVER_AFTER.as_secs() as i32);
        let written = match lease.metadata.resource_version {
            Some(_) => self.api.replace(NAME, &post, &lease).await?,
            None => self.api.create(&post, &lease).await?,
        };
        Ok(Lead(written, began))
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
