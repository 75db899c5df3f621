//! Knows the API server by its client certificate, and only then believes the user that it names.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use futures::StreamExt;
use http::HeaderMap;
use k8s_openapi::api::{authorization::v1::SubjectAccessReviewSpec, core::v1::ConfigMap};
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nodeboot_proxy::Io;
use nodeboot_trust::Certificate;
use percent_encoding::percent_decode_str;
use rustls::{RootCertStore, server::WebPkiClientVerifier};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::cluster::{Cluster, with_timeout};

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// In `kube-system`. The API server writes it.
const CONFIG_MAP: &str = "extension-apiserver-authentication";

pub struct FrontProxy {
    acceptor: TlsAcceptor,
    /// Empty allows any.
    allowed_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

/// Follows a change of its CA.
pub async fn watch(
    cluster: &Cluster,
    own: Certificate,
) -> anyhow::Result<watch::Receiver<Arc<FrontProxy>>> {
    let api = Api::<ConfigMap>::namespaced(cluster.0.clone(), "kube-system");
    let (sender, receiver) =
        watch::channel(FrontProxy::new(with_timeout(api.get(CONFIG_MAP)).await?, &own)?.into());
    tokio::spawn(watch_object(api, CONFIG_MAP).default_backoff().for_each(move |change| {
        match change.ok().flatten().map(|map| FrontProxy::new(map, &own)) {
            Some(Ok(new)) => _ = sender.send(new.into()),
            Some(Err(error)) => tracing::warn!("cannot use ConfigMap {CONFIG_MAP}: {error:#}"),
            None => {}
        }
        std::future::ready(())
    }));
    Ok(receiver)
}

impl FrontProxy {
    fn new(map: ConfigMap, own: &Certificate) -> anyhow::Result<Self> {
        let data = map.data.unwrap_or_default();
        let list = |name| {
            data.get(&format!("requestheader-{name}"))
                .map_or(Ok(Vec::new()), |json| serde_json::from_str(json))
        };
        let authorities = data.get("requestheader-client-ca-file").context(
            "the API server has no aggregation layer\nhint: give it --requestheader-client-ca-file, or the chart access.enabled=false",
        )?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(nodeboot_proxy::certificates(authorities)?);
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), nodeboot_proxy::provider())
                .build()?;
        Ok(Self {
            acceptor: nodeboot_proxy::server_config(own, clients, true)?.into(),
            allowed_names: list("allowed-names")?,
            username_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    /// Absent for any other caller.
    pub async fn accept<S: Io>(&self, socket: S) -> Option<impl Io + use<S>> {
        let stream = self.acceptor.accept(socket).await.ok()?;
        let (_, leaf) =
            x509_parser::parse_x509_certificate(stream.get_ref().1.peer_certificates()?.first()?)
                .ok()?;
        // The last, as for Kubernetes.
        let name = leaf.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let is_allowed = self.allowed_names.is_empty()
            || self.allowed_names.iter().any(|one| Some(one.as_str()) == name);
        is_allowed.then_some(stream)
    }

    /// A review that has only its subject.
    pub fn user(&self, headers: &HeaderMap) -> Option<SubjectAccessReviewSpec> {
        let text =
            |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| {
            Vec::from_iter(names.iter().flat_map(|name| headers.get_all(name)).map(text))
        };
        let mut extra = BTreeMap::<String, Vec<String>>::new();
        for prefix in self.extra_prefixes.iter().map(|prefix| prefix.to_lowercase()) {
            for (key, value) in headers
                .iter()
                .filter_map(|(name, value)| Some((name.as_str().strip_prefix(&prefix)?, value)))
            {
                extra
                    .entry(percent_decode_str(key).decode_utf8_lossy().into())
                    .or_default()
                    .push(text(value));
            }
        }
        // As any API server adds it. The aggregator's own requests have no group.
        let mut groups = values(&self.group_headers);
        if !groups.iter().any(|group| group == "system:unauthenticated") {
            groups.push("system:authenticated".into());
        }
        Some(SubjectAccessReviewSpec {
            user: Some(values(&self.username_headers).into_iter().find(|name| !name.is_empty())?),
            uid: values(&self.uid_headers).into_iter().next(),
            groups: Some(groups),
            extra: Some(extra),
            ..<_>::default()
        })
    }
}
