//! Reads a cluster's NodeConfigs, and the Secrets that their URLs need.

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::ListParams, core::DeserializeGuard};
use nodeboot_api::{Cause, Key, NodeConfig, Object, Reason};

/// Also gives what could not be read, which does not stop the rest.
#[tokio::main(flavor = "current_thread")]
pub async fn read() -> anyhow::Result<(Vec<Object>, Vec<Cause>)> {
    let client = Client::try_default().await.context("cannot find the cluster")?;
    let all = Api::<DeserializeGuard<NodeConfig>>::all(client.clone());
    let configs = all.list(&ListParams::default()).await.context("cannot list NodeConfigs")?;
    let (mut objects, mut unreadable) = (Vec::new(), Vec::new());
    for guard in configs {
        let key = Key::of(&guard);
        let failure = |error: &dyn std::fmt::Display| {
            Cause::new(Reason::Invalid, format!("NodeConfig {key}: {error}"))
        };
        let config = match guard.0 {
            Ok(config) => config,
            Err(invalid) => {
                unreadable.push(failure(&invalid.error));
                continue;
            }
        };
        let secrets = Api::<Secret>::namespaced(client.clone(), &key.namespace);
        let containers = config.settings().containers.iter().map(|container| &container.secret_ref);
        for to in
            config.artifacts().map(|artifact| &artifact.secret_ref).chain(containers).flatten()
        {
            match secrets.get_opt(&to.name).await {
                Ok(found) => objects.extend(found.map(Object::from)),
                Err(error) => unreadable.push(failure(&error)),
            }
        }
        objects.push(config.into());
    }
    Ok((objects, unreadable))
}
