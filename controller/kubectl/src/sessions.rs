//! Opens sessions through the API server.

use anyhow::{Context, anyhow};
use http::{Request, StatusCode, header};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use kube::{client::Body, core::Status};
use nodeboot_access::{API_GROUP, SessionRequest, session::Session};
use nodeboot_api::Key;
use serde::de::DeserializeOwned;
use tokio::io::{empty, sink};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;

use crate::cluster::{Cluster, explain};

impl Cluster {
    pub async fn open(
        &self,
        instance: &Key,
        request: &SessionRequest,
    ) -> anyhow::Result<Session<TokioIo<Upgraded>>> {
        let request = Request::get(request.url(instance))
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, 13)
            .header(header::SEC_WEBSOCKET_KEY, generate_key())
            .body(Body::empty())
            .context("the command is too long")?;
        let response = self.client.send(request).await.map_err(explain)?;
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => {
                Ok(Session::new(TokioIo::new(hyper::upgrade::on(response).await?)).await)
            }
            code => {
                Err(refusal(code, &response.into_body().collect_bytes().await.map_err(explain)?))
            }
        }
    }

    /// For a session whose output is JSON.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        instance: &Key,
        request: &SessionRequest,
    ) -> anyhow::Result<T> {
        let mut answer = Vec::new();
        self.open(instance, request).await?.run(empty(), &mut answer, sink()).await?;
        serde_json::from_slice(&answer).context("its host's answer makes no sense")
    }
}

fn refusal(code: StatusCode, body: &[u8]) -> anyhow::Error {
    let status =
        serde_json::from_slice::<Status>(body).ok().filter(|status| !status.message.is_empty());
    match (status, code) {
        (Some(status), StatusCode::FORBIDDEN) => {
            anyhow!("{}\nhint: the ClusterRole nodeboot-tenant grants it", status.message)
        }
        (Some(status), _) if !status.message.contains("could not find the requested resource") => {
            anyhow!(status.message)
        }
        (_, StatusCode::NOT_FOUND) => anyhow!(
            "the cluster does not serve {API_GROUP}\nhint: nodeboot's chart needs access.enabled=true"
        ),
        _ => anyhow!(
            "the API server cannot reach {API_GROUP}: {code}\nhint: `kubectl get apiservice` says why; nodeboot's controller may be down"
        ),
    }
}
