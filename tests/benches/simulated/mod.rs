//! Simulated hosts, for a cluster that is larger than this machine could run.

mod host;

use std::{sync::mpsc, time::Duration};

use kube::{
    Api, Client, Config,
    api::{ListParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use nodeboot_api::{ConditionType, NodeConfig};
use nodeboot_tests::{Cluster, Site};
use tokio::runtime::Handle;

/// The hosts end when it is dropped.
pub struct Fleet {
    runtime: Handle,
    client: Client,
    _alive: mpsc::Sender<()>,
}

impl Fleet {
    /// Each host writes so many `statuses` for an instance, up to four.
    pub fn start(site: &Site, cluster: &Cluster, hosts: u8, statuses: usize) -> Self {
        let (kubeconfig, (_alive, end)) =
            (Kubeconfig::read_from(&cluster.kubeconfig).unwrap(), mpsc::channel());
        // On a thread of its own, so that measuring does not hold the heartbeats up.
        let runtime = site.on_network(|| {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let handle = runtime.handle().clone();
            std::thread::spawn(move || {
                runtime.block_on(runtime.spawn_blocking(move || end.recv()))
            });
            handle
        });
        let set_up = async move {
            let options = KubeConfigOptions::default();
            let config = Config::from_custom_kubeconfig(kubeconfig, &options).await.unwrap();
            let client = Client::try_from(config).unwrap();
            for number in 0..hosts {
                host::start(client.clone(), number, statuses).await;
            }
            client
        };
        let client = runtime.block_on(runtime.spawn(set_up)).unwrap();
        cluster.wait_for_hosts(hosts.into());
        Self { runtime, client, _alive }
    }

    /// Returns once all are Ready.
    pub fn declare(&self, configs: Vec<NodeConfig>) {
        self.run(|api| async move {
            for config in &configs {
                api.create(&PostParams::default(), config).await.unwrap();
            }
            while !api.list(&ListParams::default()).await.unwrap().iter().all(is_ready) {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        });
    }

    /// Runs a task to its end on the thread that can reach the API server.
    pub fn run<Task>(&self, task: impl FnOnce(Api<NodeConfig>) -> Task)
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        let api = Api::namespaced(self.client.clone(), "default");
        self.runtime.block_on(self.runtime.spawn(task(api))).unwrap();
    }
}

pub fn is_ready(config: &NodeConfig) -> bool {
    config.status.as_ref().is_some_and(|now| now.conditions.holds(ConditionType::Ready))
}
