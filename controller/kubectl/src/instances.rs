//! The commands for one VM, in a cluster.

use std::{io, net::Shutdown, os::unix::net::UnixStream, sync::Arc};

use anyhow::Context;
use futures::{StreamExt, stream};
use kube::{
    ResourceExt,
    api::{ListParams, PostParams},
};
use nodeboot_access::{
    LogOptions, SessionRequest, Usage,
    commands::{Instances, Progress, attach},
};
use nodeboot_api::{Backup, Key, NodeInstance, NodeOperation, NodeOperationSpec, shortened};
use tokio::io::{empty, sink, stderr, stdout};

use crate::cluster::{Cluster, explain};

/// Well within a namespace's share of a host's sessions.
const PARALLEL_SESSIONS: usize = 16;

/// A reader that has seen enough, as `head` does, is no error.
pub fn unless_closed(result: anyhow::Result<u8>) -> anyhow::Result<u8> {
    result.or_else(|error| match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(0),
        _ => Err(error),
    })
}

impl Cluster {
    fn print(&self, name: String, request: &SessionRequest) -> anyhow::Result<u8> {
        self.runtime.block_on(async {
            let instance = self.instance(&name).await?;
            let session = async {
                self.open(&instance, request).await?.run(empty(), stdout(), stderr()).await
            };
            unless_closed(session.await).context(name)
        })
    }
}

impl Instances for Cluster {
    fn logs(&self, instance: String, options: LogOptions) -> anyhow::Result<()> {
        self.print(instance, &SessionRequest::Log(options)).map(drop)
    }

    fn exec(&self, instance: String, command: Vec<String>) -> anyhow::Result<u8> {
        self.print(instance, &SessionRequest::Exec(command))
    }

    fn console(&self, name: String) -> anyhow::Result<()> {
        let instance = self.runtime.block_on(self.instance(&name))?;
        let console = async {
            let mut session = self.open(&instance, &SessionRequest::Console).await?;
            session.opened().await?;
            let (terminal, own) = UnixStream::pair()?;
            own.set_nonblocking(true)?;
            let terminal = Arc::new(terminal);
            let attached = tokio::task::spawn_blocking(move || {
                let left = attach(&instance.name, terminal.clone());
                let _ = terminal.shutdown(Shutdown::Write);
                left
            });
            let (typed, shown) = tokio::net::UnixStream::from_std(own)?.into_split();
            let ended = session.run(typed, shown, sink()).await;
            // It puts the terminal back as it was.
            let left = attached.await?;
            unless_closed(ended).and(left)
        };
        self.runtime.block_on(console).context(name)
    }

    fn operate(&self, mut spec: NodeOperationSpec, progress: &Progress) -> anyhow::Result<String> {
        self.runtime.block_on(async {
            spec.instance = self.instance(&spec.instance).await?.name;
            let verb = spec.action().context("it is no operation")?.as_str().to_lowercase();
            let stem = format!("{}-{verb}-", shortened(&spec.instance, 48));
            let mut operation = NodeOperation::new("", spec);
            (operation.metadata.name, operation.metadata.generate_name) = (None, Some(stem));
            let created =
                self.api().create(&PostParams::default(), &operation).await.map_err(explain)?;
            self.watch(&created.name_any(), |operation| progress.show(operation)).await
        })
    }

    fn backups(&self, name: String) -> anyhow::Result<Vec<Backup>> {
        self.runtime.block_on(async {
            let first = self.instances(&name).await?.remove(0);
            let all_replicas = first != self.key(&name)?;
            self.ask(&first, &SessionRequest::Backups { all_replicas }).await.context(name)
        })
    }

    /// Fails only if no host answers.
    fn usage(&self) -> anyhow::Result<Vec<Usage>> {
        self.runtime.block_on(async {
            let all =
                self.api::<NodeInstance>().list(&ListParams::default()).await.map_err(explain)?;
            let ask = async |key: Key| {
                self.ask::<Option<Usage>>(&key, &SessionRequest::Usage).await.context(key.name)
            };
            let with_a_vm = all.iter().filter(|one| one.built().is_some()).map(Key::of);
            let mut answers: Vec<_> =
                stream::iter(with_a_vm).map(ask).buffered(PARALLEL_SESSIONS).collect().await;
            if answers.iter().all(Result::is_err) {
                answers.pop().transpose()?;
            }
            let noted = answers
                .into_iter()
                .filter_map(|answer| answer.inspect_err(|why| eprintln!("note: {why:#}")).ok()?);
            Ok(noted
                .map(|usage| Usage { instance: Key::global(usage.instance.name), ..usage })
                .collect())
        })
    }
}
