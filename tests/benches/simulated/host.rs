//! A host that has no VMs, and that watches and writes as a daemon does.

use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use nodeboot_api::*;
use serde_json::json;
use tokio::sync::Semaphore;

const HEARTBEAT: Duration = Duration::from_secs(10);
/// The hosts share two cores with the API server, and must not crowd the controller out.
static WRITERS: Semaphore = Semaphore::const_new(48);

/// Returns once it is registered, and goes on in the background.
pub async fn start(client: Client, number: u8, statuses: usize) {
    let (name, hosts) = (format!("host-{number}"), Api::<NodeHost>::all(client.clone()));
    let mut host =
        hosts.create(&PostParams::default(), &NodeHost::new(&name, <_>::default())).await.unwrap();
    let mut status = NodeHostStatus {
        public_key: nodeboot_trust::HostKey::generate().public_key(),
        address: Some([10, 78, 0, number].into()),
        architecture: "x86_64".into(),
        capacity: Resources { cpus: 16, memory: Size::gib(64) },
        room: Some(Allocatable {
            cpus: 64,
            disk: Size::gib(2000),
            networks: vec!["default".into()],
            ..<_>::default()
        }),
        peer: Some(PeerPort {
            port: Some(19443),
            key: nodeboot_trust::SigningKey::generate().unwrap().public_key(),
        }),
        features: vec![Feature::Doors, Feature::NodeNetworks],
        ..NodeHostStatus::default()
    };
    status.conditions.set(ConditionType::Ready, true, Reason::Ready, Timestamp::now());
    (host.status, host.metadata.resource_version) = (Some(status), None);
    hosts
        .patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": host.status})))
        .await
        .unwrap();

    let only = |field| watcher::Config::default().fields(&format!("{field}={name}"));
    let own = watcher(hosts.clone(), only("metadata.name")).default_backoff().applied_objects();
    tokio::spawn(
        own.filter_map(async |one| one.ok()).for_each(move |one| report_routes(hosts.clone(), one)),
    );
    let instances =
        watcher(Api::<NodeInstance>::all(client.clone()), only("spec.host")).default_backoff();
    tokio::spawn(beat(client.clone(), name));
    let mut seen = std::collections::BTreeSet::new();
    tokio::spawn(instances.applied_objects().for_each(move |instance| {
        if let Some(new) =
            instance.ok().filter(|one| seen.insert((one.uid(), one.metadata.generation)))
        {
            match new.spec.next {
                None => tokio::spawn(boot(client.clone(), new, statuses, seen.len() == 1)),
                Some(_) => tokio::spawn(fetch_next(client.clone(), new)),
            };
        }
        async {}
    }));
}

async fn report_routes(api: Api<NodeHost>, host: NodeHost) {
    let report = |route: &Route| RouteStatus {
        exposure: route.exposure.clone(),
        port: route.port,
        listening: true,
        fault: None,
        generation: route.door.as_ref().and_then(|door| door.generation),
        subscriber: None,
    };
    let routes = Vec::from_iter(host.spec.routes.iter().map(report));
    if host.status.as_ref().is_some_and(|status| status.routes != routes) {
        let _turn = WRITERS.acquire().await;
        let patch = json!({"metadata": {"resourceVersion": host.resource_version()}, "status": {"routes": routes}});
        // One from an old version is refused, and the watch then brings the new one.
        let _ =
            api.patch_status(&host.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
    }
}

async fn fetch_next(client: Client, instance: NodeInstance) {
    let api = Api::<NodeInstance>::namespaced(client, &instance.namespace().unwrap());
    let status = json!({"status": {"observedGeneration": instance.metadata.generation, "next": {"ready": true}}});
    api.patch_status(&instance.name_any(), &PatchParams::default(), &Patch::Merge(status))
        .await
        .unwrap();
}

async fn beat(client: Client, host: String) {
    let (leases, name) =
        (Api::<Lease>::namespaced(client, "nodeboot-system"), format!("host.{host}"));
    loop {
        let spec = json!({"holderIdentity": host, "renewTime": format!("{:.6}", Timestamp::now())});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
        leases.patch(&name, &PatchParams::apply("nodeboot"), &Patch::Apply(lease)).await.unwrap();
        tokio::time::sleep(HEARTBEAT).await;
    }
}

/// Writes the last `statuses` of the four of a VM that is slow to fetch and to boot.
async fn boot(client: Client, mut instance: NodeInstance, statuses: usize, is_first: bool) {
    let _turn = WRITERS.acquire().await;
    let (api, vm) = (
        Api::namespaced(client.clone(), &instance.namespace().unwrap()),
        instance.spec.vm.clone().unwrap(),
    );
    let digest = vm.image.known_digest();
    let mut status =
        NodeInstanceStatus { observed_generation: instance.metadata.generation, ..<_>::default() };
    let booting = (Phase::Initializing, Reason::Initializing);
    let steps =
        [(Phase::Fetching, Reason::Fetching), booting, booting, (Phase::Ready, Reason::Ready)];
    for (step, (phase, reason)) in steps.into_iter().enumerate().skip(steps.len() - statuses) {
        let (revision, shape) = (vm.revision.clone(), vm.shape.clone());
        let domain = format!("nodeboot-{}-0123456789", instance.name_any());
        status.phase = phase;
        status.vm = (step > 0).then(|| VmStatus {
            domain,
            incarnation: instance.spec.incarnation,
            revision,
            shape,
            leases: vm.leases().cloned().collect(),
            ..<_>::default()
        });
        status.image = (step > 0).then(|| ArtifactStatus {
            digest: digest.clone(),
            verified: true,
            progress: None,
        });
        status.addresses = Vec::from_iter((step > 1).then_some([192, 168, 122, 2].into()));
        status.init = (step > 2)
            .then(|| InitStatus { exit_code: Some(0), log_tail: "a line of output\n".repeat(20) });
        for kind in [ConditionType::Running, ConditionType::Serving, ConditionType::Ready] {
            status.conditions.set(kind, phase == Phase::Ready, reason, Timestamp::now());
        }
        instance.status = Some(status.clone());
        instance = api
            .replace_status(&instance.name_any(), &PostParams::default(), &instance)
            .await
            .unwrap();
    }
    if is_first {
        let cached = Patch::Merge(json!({"status": {"images": [{"digest": digest}]}}));
        Api::<NodeHost>::all(client)
            .patch_status(&instance.spec.host, &PatchParams::default(), &cached)
            .await
            .unwrap();
    }
}
