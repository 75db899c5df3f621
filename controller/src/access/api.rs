//! Authorises each request, and joins a session to its instance's host.

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};
use nodeboot_access::{API_GROUP, API_VERSION, SessionLimiter, Subresource};
use nodeboot_api::Key;
use nodeboot_proxy::{Body, websocket};
use nodeboot_trust::SigningKey;
use serde_json::{Value, json};

use super::hosts;
use crate::cluster::{Cluster, with_timeout};

/// For each replica. A session holds about 200 KiB.
static SESSIONS: SessionLimiter = SessionLimiter::new(512, 128);

pub struct AccessApi {
    pub cluster: Cluster,
    pub key: SigningKey,
}

pub struct Refusal(pub StatusCode, pub String);

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the controller cannot ask the API server: {error}"),
        )
    }
}

impl AccessApi {
    pub async fn answer(
        self: Arc<Self>,
        user: Option<SubjectAccessReviewSpec>,
        request: Request<Body>,
    ) -> Response<Body> {
        self.route(user, request).await.unwrap_or_else(|Refusal(code, message)| {
            let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
            let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
            nodeboot_proxy::json(code, &status)
        })
    }

    async fn route(
        &self,
        user: Option<SubjectAccessReviewSpec>,
        request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let mut review = user
            .ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "the request names no user".into()))?;
        let path = request.uri().path();
        if let Some((instance, subresource)) = Subresource::of_path(path) {
            let Subresource { name, verb } = subresource;
            review.resource_attributes = Some(ResourceAttributes {
                group: Some(API_GROUP.into()),
                version: Some(API_VERSION.into()),
                resource: Some("nodeinstances".into()),
                subresource: Some(name.into()),
                namespace: Some(instance.namespace.clone()),
                name: Some(instance.name.clone()),
                verb: Some(verb.into()),
                ..<_>::default()
            });
            self.authorise(
                review,
                &format!(
                    "{verb} nodeinstances/{name} of {API_GROUP} in namespace {}",
                    instance.namespace
                ),
            )
            .await?;
            return self.open(instance, &subresource, request).await;
        }
        let document = description(path).ok_or_else(|| {
            Refusal(StatusCode::NOT_FOUND, format!("the controller does not serve {path}"))
        })?;
        review.non_resource_attributes =
            Some(NonResourceAttributes { path: Some(path.into()), verb: Some("get".into()) });
        self.authorise(review, &format!("get {path}")).await?;
        Ok(nodeboot_proxy::json(StatusCode::OK, &document))
    }

    async fn authorise(&self, spec: SubjectAccessReviewSpec, what: &str) -> Result<(), Refusal> {
        let refusal = format!("user {:?} may not {what}", spec.user.as_deref().unwrap_or_default());
        let (reviews, review) =
            (Api::all(self.cluster.0.clone()), SubjectAccessReview { spec, ..<_>::default() });
        let answer = with_timeout(reviews.create(&PostParams::default(), &review)).await?;
        answer
            .status
            .is_some_and(|status| status.allowed)
            .then_some(())
            .ok_or(Refusal(StatusCode::FORBIDDEN, refusal))
    }

    async fn open(
        &self,
        instance: Key,
        subresource: &Subresource,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let bad = |why: &str| Refusal(StatusCode::BAD_REQUEST, why.into());
        let asked = subresource.request(request.uri().query().unwrap_or_default()).map_err(bad)?;
        let (response, upgrade) = websocket::agree(&mut request)
            .ok_or_else(|| bad("it is a WebSocket; use `kubectl nodeboot`"))?;
        let permit = SESSIONS
            .acquire(&instance.namespace)
            .map_err(|why| Refusal(StatusCode::TOO_MANY_REQUESTS, why))?;
        let host = hosts::open(&self.cluster, &self.key, instance, asked).await?;
        tokio::spawn(async move {
            let _permit = permit;
            hosts::carry(TokioIo::new(upgrade.await.ok()?), host).await.ok()
        });
        Ok(response)
    }
}

/// What the API server asks of every aggregated API.
fn description(path: &str) -> Option<Value> {
    let version = format!("{API_GROUP}/{API_VERSION}");
    let resources = Subresource::ALL.map(|Subresource { name, verb }| {
        json!({"name": format!("nodeinstances/{name}"), "singularName": "", "namespaced": true, "kind": "Session", "verbs": [verb]})
    });
    match path {
        "/openapi/v2" => Some(json!({"swagger": "2.0", "info": {"title": API_GROUP, "version": API_VERSION}, "paths": {}})),
        "/openapi/v3" => Some(json!({"paths": {}})),
        _ => (path.strip_prefix("/apis/")? == version).then(|| json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": resources})),
    }
}
