//! Answers the commands, over a socket that is open to root and the `libvirt` group.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use kube::ResourceExt;
use nodeboot_api::{Key, Kind, NodeInstance, Object, Phase, REPLACE_ANNOTATION, State};
use nodeboot_machine::{Identity, Log};
use nodeboot_plan::{Effect, Snapshot};
use nodeboot_worker::Command;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    task::spawn_blocking,
};

use super::{
    backups, bakes, cluster,
    logs::LogReader,
    names, purge,
    standalone::{IfUnsaved, Standalone},
    store,
};
use crate::{
    host::Host,
    protocol::{Reply, Request, SocketPath},
    status_store::Authority,
};

const LARGEST_REQUEST: u64 = 256 << 20;

pub fn bind(data_dir: &Path) -> io::Result<UnixListener> {
    let socket = SocketPath::of(data_dir)?;
    // Under another name until it has its group, so that no member is refused meanwhile.
    // `ss` goes on showing that name, so it holds the real one.
    let new = socket.path().with_extension("sock.new");
    let _ = fs::remove_file(&new);
    let listener = UnixListener::bind(&new)?;
    // Where the group is missing or not ours to give, the socket stays its owner's alone.
    let group =
        nix::unistd::Group::from_name("libvirt").ok().flatten().map(|group| group.gid.as_raw());
    let is_shared = group.is_some() && std::os::unix::fs::chown(&new, None, group).is_ok();
    fs::set_permissions(&new, fs::Permissions::from_mode(if is_shared { 0o660 } else { 0o600 }))?;
    fs::rename(new, socket.path())?;
    Ok(listener)
}

pub async fn run(
    listener: UnixListener,
    host: Arc<Host>,
    standalone: Arc<Standalone>,
    cluster: Option<kube::Client>,
) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let mut call = Call {
            stream: BufReader::new(stream),
            host: host.clone(),
            standalone: standalone.clone(),
            cluster: cluster.clone(),
        };
        tokio::spawn(async move {
            let last = call
                .answer()
                .await
                .map_or_else(|error| Reply::Failed(format!("{error:#}")), |()| Reply::Done);
            let _ = call.reply(last).await;
        });
    }
}

struct Call {
    stream: BufReader<UnixStream>,
    host: Arc<Host>,
    standalone: Arc<Standalone>,
    cluster: Option<kube::Client>,
}

impl Call {
    async fn reply(&mut self, reply: Reply) -> anyhow::Result<()> {
        let mut line = serde_json::to_vec(&reply)?;
        line.push(b'\n');
        Ok(self.stream.write_all(&line).await?)
    }

    fn find(&self, name: &str) -> anyhow::Result<Identity> {
        self.host.context.store.read(|now| names::instance(now, name))
    }

    async fn answer(&mut self) -> anyhow::Result<()> {
        let mut line = Vec::new();
        (&mut self.stream).take(LARGEST_REQUEST).read_until(b'\n', &mut line).await?;
        let unknown = "the daemon does not understand the request\nhint: restart it, if nodeboot was upgraded";
        let request = serde_json::from_slice(&line).ok().context(unknown)?;
        drop(line);
        let only_reads = matches!(
            request,
            Request::Check { .. }
                | Request::Get
                | Request::Cluster
                | Request::OtherHosts
                | Request::Locate { .. }
                | Request::Logs { .. }
                | Request::Backups { .. }
                | Request::BakedImage { .. }
                | Request::Usage
        );
        if matches!(
            request,
            Request::Apply { .. } | Request::Check { .. } | Request::Get | Request::Purge { .. }
        ) {
            self.find_copied_volumes().await?;
        }
        match request {
            Request::Apply { objects, may_replace } => self.apply(objects, may_replace).await,
            Request::Check { objects } => {
                let snapshot = self.standalone.subscribe().borrow().clone();
                let (_, changes) = store::declare(&snapshot, objects)?;
                self.reply(self.planned(changes, false)).await
            }
            Request::Delete { objects } => {
                let deleted = self
                    .standalone
                    .change(IfUnsaved::CarryOn, |snapshot| store::delete(snapshot, objects))
                    .await?;
                self.reply(Reply::Deleted(deleted)).await?;
                self.watch().await
            }
            Request::Get => {
                let snapshot = self.standalone.subscribe().borrow().clone();
                self.reply(Reply::Objects(
                    shown(&snapshot).chain(self.clusters_instances()).collect(),
                ))
                .await
            }
            Request::Cluster => {
                let link = self.host.context.store.read(|now| now.cluster.clone());
                self.reply(Reply::Cluster(link)).await
            }
            Request::OtherHosts => {
                let client = self.cluster.clone().context("it is in no cluster")?;
                let blocked = cluster::check_other_hosts(&self.host.context, client).await?;
                self.reply(Reply::Blocked(blocked)).await
            }
            Request::Locate { instance } => {
                let (identity, uri) =
                    (self.find(&instance)?, self.host.context.settings.options.connect.clone());
                self.reply(Reply::Located { identity, uri }).await
            }
            Request::Logs { instance, console, previous, follow } => {
                let log = if console { Log::Console } else { Log::Init };
                self.logs(LogReader { identity: self.find(&instance)?, log, previous, follow })
                    .await
                    .context(instance)
            }
            Request::Stop { instance } => {
                self.host.command(&self.find(&instance)?, Command::Stop).await.context(instance)
            }
            Request::Start { instance } => {
                self.host.command(&self.find(&instance)?, Command::Start).await.context(instance)
            }
            Request::Restart { instance } => {
                self.host.command(&self.find(&instance)?, Command::Restart).await.context(instance)
            }
            Request::Replace { instance } => {
                self.replace(self.find(&instance)?).await.context(instance)
            }
            Request::Operate(spec) => {
                let name = spec.instance.clone();
                let operation =
                    backups::operate(&self.host, &self.standalone, self.find(&name)?, spec).await;
                self.reply(Reply::Text(operation.context(name)?.to_string())).await?;
                self.watch().await
            }
            Request::Backups { name } => {
                let host = self.host.clone();
                let found =
                    spawn_blocking(move || backups::list(&host.context, &name).context(name))
                        .await??;
                self.reply(Reply::Backups(found)).await
            }
            Request::BakedImage { config } => {
                let (host, snapshot) =
                    (self.host.clone(), self.standalone.subscribe().borrow().clone());
                let entry = spawn_blocking(move || bakes::open(&host.context, &snapshot, &config))
                    .await??;
                let file = tokio::fs::File::open(entry.path()).await?;
                let (digest, length) = (entry.digest.clone(), file.metadata().await?.len());
                self.reply(Reply::File { digest, length }).await?;
                let mut file = BufReader::with_capacity(1 << 20, file);
                Ok(tokio::io::copy_buf(&mut file, &mut self.stream).await.map(drop)?)
            }
            Request::Usage => {
                let host = self.host.clone();
                let all = spawn_blocking(move || host.context.usage()).await??;
                self.reply(Reply::Usage(all.iter().map(|(_, usage)| usage.clone()).collect())).await
            }
            Request::Purge { name } => {
                purge::run(&self.host, &self.standalone, &name).await.context(name)
            }
        }?;
        if only_reads {
            return Ok(());
        }
        // So that a `get` which follows shows the effect.
        self.standalone.change(IfUnsaved::CarryOn, |_| Ok(())).await
    }

    /// No event tells of files that an operator has copied into a pool.
    async fn find_copied_volumes(&self) -> anyhow::Result<()> {
        let host = self.host.context.clone();
        if spawn_blocking(move || host.volumes.publish(&host.store)).await? {
            self.standalone.change(IfUnsaved::CarryOn, |_| Ok(())).await?;
        }
        Ok(())
    }

    fn planned(&self, changes: Vec<nodeboot_plan::Change>, applied: bool) -> Reply {
        let context = &self.host.context;
        let why = context.hypervisor.platform().ok().and_then(|platform| platform.why_emulated);
        let note = why.map(|why| format!("VMs are emulated, which is slow, because {why}"));
        Reply::Planned { changes, applied, options: context.settings.options.fingerprint(), note }
    }

    async fn apply(&mut self, objects: Vec<Object>, may_replace: bool) -> anyhow::Result<()> {
        let declare = move |snapshot: &mut Snapshot| {
            let named = Vec::from_iter(objects.iter().map(|one| (one.kind(), one.key())));
            let (after, changes) = store::declare(snapshot, objects)?;
            let applied =
                may_replace || changes.iter().all(|change| change.effect != Effect::Replace);
            if applied {
                *snapshot = after;
                bakes::retry_failed(snapshot, &named);
            }
            Ok((changes, applied))
        };
        let (changes, applied) = self.standalone.change(IfUnsaved::Refuse, declare).await?;
        let instances: Vec<Key> = changes.iter().map(|change| change.instance.clone()).collect();
        self.reply(self.planned(changes, applied)).await?;
        if applied {
            self.retry_failed(instances).await?;
            self.watch().await?;
        }
        Ok(())
    }

    /// Running `up` again is how a user says that the cause has been mended.
    async fn retry_failed(&self, instances: Vec<Key>) -> anyhow::Result<()> {
        let context = &self.host.context;
        let identities = instances.into_iter().map(|Key { namespace, name }| Identity {
            site: context.identity.site.clone(),
            namespace,
            name,
        });
        let failed: Vec<Identity> = context.store.read(|now| {
            let has_failed = |report: &nodeboot_worker::Report| {
                let status = &report.status;
                matches!(status.phase, Phase::Failed | Phase::Fetching)
                    || status.next.as_ref().is_some_and(|next| next.failure.is_some())
            };
            identities
                .filter(|identity| now.reports.get(identity).is_some_and(has_failed))
                .collect()
        });
        if !failed.is_empty() {
            futures::future::join_all(
                failed.iter().map(|identity| self.host.command(identity, Command::Retry)),
            )
            .await;
            self.standalone.change(IfUnsaved::CarryOn, |_| Ok(())).await?;
        }
        Ok(())
    }

    async fn watch(&mut self) -> anyhow::Result<()> {
        let mut snapshots = self.standalone.subscribe();
        loop {
            let objects = shown(&snapshots.borrow_and_update()).collect();
            self.reply(Reply::Objects(objects)).await?;
            tokio::select! {
                changed = snapshots.changed() => changed?,
                _hung_up = self.stream.read_u8() => return Ok(()),
            }
        }
    }

    fn clusters_instances(&self) -> Vec<Object> {
        let context = &self.host.context;
        context.store.read(|now| {
            let theirs = now
                .reports
                .iter()
                .filter(|(identity, _)| context.authority(&identity.site) == Authority::Cluster);
            let with_status = |report: &nodeboot_worker::Report| {
                Some(
                    NodeInstance {
                        status: Some(report.status.clone()),
                        ..NodeInstance::clone(report.instance.as_ref()?)
                    }
                    .into(),
                )
            };
            theirs.filter_map(|(_, report)| with_status(report)).collect()
        })
    }

    async fn logs(&mut self, reading: LogReader) -> anyhow::Result<()> {
        let ((sender, mut texts), host) = (tokio::sync::mpsc::channel(2), self.host.clone());
        let reader = spawn_blocking(move || reading.run(&host.context, &sender));
        loop {
            let text = tokio::select! {
                text = texts.recv() => text,
                _hung_up = self.stream.read_u8() => return Ok(()),
            };
            let Some(text) = text else { return reader.await? };
            self.reply(Reply::Text(text)).await?;
        }
    }

    async fn replace(&mut self, identity: Identity) -> anyhow::Result<()> {
        let key = Key::new(&identity.namespace, &identity.name);
        if self.host.context.authority(&identity.site) == Authority::Cluster {
            bail!(
                "it is the cluster's\nhint: run `kubectl delete nodeinstance -n {} {}`",
                key.namespace,
                key.name
            );
        }
        let ask = move |snapshot: &mut Snapshot| {
            let present = snapshot
                .objects
                .instances
                .get_mut(&key)
                .filter(|instance| instance.spec.state == State::Present);
            let instance = present.context("no NodeConfig declares it")?;
            let incarnation = instance.spec.incarnation.to_string();
            instance.annotations_mut().insert(REPLACE_ANNOTATION.into(), incarnation);
            Ok(key.sibling(&instance.spec.config))
        };
        let config = self.standalone.change(IfUnsaved::Refuse, ask).await?;
        self.retry_failed(vec![Key::new(&identity.namespace, &identity.name)]).await?;
        self.reply(Reply::Text(config.to_string())).await?;
        self.watch().await
    }
}

/// Secrets and ConfigMaps go in and never come out.
fn shown(snapshot: &Snapshot) -> impl Iterator<Item = Object> {
    snapshot.objects.all().filter(|object| !matches!(object.kind(), Kind::Secret | Kind::ConfigMap))
}
