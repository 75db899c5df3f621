//! `nodeboot daemon`

mod backups;
mod bakes;
mod cluster;
#[cfg(target_env = "gnu")]
mod heap;
mod logs;
mod monitor;
mod names;
mod purge;
mod server;
mod sessions;
mod standalone;
mod store;

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use sd_notify::NotifyState;
use tokio::{
    runtime::{self, Handle, Runtime},
    signal::unix::{Signal, SignalKind, signal},
};

use crate::{
    context::{CapacityPolicy, HostContext, HostSettings},
    durable,
    host::Host,
    options::{HostOptions, MoveSettings, pair},
};

pub use store::{check_without_daemon, is_of};

/// What a daemon that lost the race for the data folder says.
pub const ALREADY_RUNS: &str = "a daemon already runs";

#[derive(clap::Args)]
pub struct Daemon {
    /// Join the cluster that this file names
    #[arg(long, env = "NODEBOOT_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// This host's name [default: the one that it was enrolled under, or the machine's]
    #[arg(long, env = "NODEBOOT_NAME", value_name = "HOST")]
    name: Option<String>,
    /// A label for hostSelector to match
    #[arg(long = "label", env = "NODEBOOT_LABEL", value_name = "K=V", value_delimiter = ',', value_parser = pair)]
    labels: Vec<(String, String)>,
    /// A folder whose files the cluster's NodeConfigs may name
    #[arg(
        long = "file-root",
        env = "NODEBOOT_FILE_ROOT",
        value_name = "DIR",
        value_delimiter = ','
    )]
    file_roots: Vec<PathBuf>,
    /// A folder for the cluster's backups. Each namespace's repositories go in a folder of its name
    #[arg(long, env = "NODEBOOT_BACKUP_ROOT", value_name = "DIR")]
    backup_root: Option<PathBuf>,
    /// Where other hosts of the cluster fetch cached images, and send callers and VMs. 0 takes any free port
    #[arg(long, env = "NODEBOOT_PEER_PORT", value_name = "PORT", default_value = "19443")]
    peer_port: u16,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "NODEBOOT_METRICS_ADDRESS", value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,
    /// For `up`: leave its session, and print a line when requests are taken
    #[arg(long, hide = true)]
    detach: bool,
    #[command(flatten)]
    capacity: CapacityPolicy,
    #[command(flatten)]
    moves: MoveSettings,
    #[command(flatten)]
    options: HostOptions,
}

impl Daemon {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        #[cfg(target_env = "gnu")]
        heap::use_one_arena();
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false)
            .init();
        if self.detach {
            rustix::process::setsid()?;
        }
        // QEMU runs as a user of its own, who must be able to enter the data folder.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        nodeboot_proxy::raise_descriptor_limit();
        let unusable = || format!("cannot use {}", data_dir.display());
        let data_dir = durable::create_dir_all(data_dir)
            .and_then(|()| data_dir.canonicalize())
            .with_context(unusable)?;
        let _lock = lock(&data_dir)?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        // Apart, so that no load of callers delays a heartbeat, and no plan delays a caller.
        let proxy = runtime::Builder::new_multi_thread()
            .worker_threads(self.options.proxy_threads())
            .thread_name("proxy")
            .enable_all()
            .build()?;
        let outcome = runtime.block_on(self.serve(&data_dir, proxy.handle()));
        // Any step may be cut short, so none is waited for.
        [runtime, proxy].into_iter().for_each(Runtime::shutdown_background);
        outcome
    }

    async fn serve(self, data_dir: &Path, proxy: &Handle) -> anyhow::Result<()> {
        let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        // First, so that a command which comes while libvirt is still starting waits for its answer.
        let socket = server::bind(data_dir).context("cannot open the daemon's socket")?;
        let labels: BTreeMap<_, _> = self.labels.into_iter().collect();
        let (config, enrolled) = match &self.kubeconfig {
            Some(path) => Some(
                cluster::config(path)
                    .await
                    .with_context(|| format!("cannot use {}", path.display()))?,
            ),
            None => None,
        }
        .unzip();
        let of_the_machine = || rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let name = self.name.or(enrolled.flatten()).unwrap_or_else(of_the_machine);
        let toward = config
            .as_ref()
            .and_then(|config| config.cluster_url.host()?.trim_matches(['[', ']']).parse().ok());
        let settings = HostSettings {
            options: self.options,
            file_roots: self.file_roots,
            backup_root: self.backup_root.map(std::path::absolute).transpose()?,
            capacity: self.capacity,
            moves: self.moves,
        };
        let context = HostContext::open(data_dir, name, settings, toward)?;
        let stored = store::load(data_dir, &context.identity.site, &context.identity.name)?;
        if let Some(why) = context.hypervisor.platform()?.why_emulated {
            tracing::warn!("VMs are emulated, which is slow, because {why}");
        }

        let host = Host::start(context, cluster::recall_maintenance(data_dir)?).await?;
        #[cfg(target_env = "gnu")]
        tokio::spawn(heap::trim_after(host.context.store.subscribe()));
        cluster::serve_stored_routes(&host)?;
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let serving = host.start_proxy(proxy, async { _ = stopped.await })?;
        let standalone =
            standalone::Standalone::start(host.clone(), stored, labels.clone()).await?;
        let client = config.map(kube::Client::try_from).transpose()?;
        if let Some(client) = client.clone() {
            sessions::start(&host.context);
            let peer_port = cluster::serve_peers(&host, self.peer_port, proxy).await;
            tokio::spawn(cluster::run(host.clone(), client, labels, peer_port));
        }
        if let Some(address) = self.metrics_address {
            let served = nodeboot_metrics::serve(address, host.clone()).await;
            served.with_context(|| format!("cannot listen on {address}"))?;
        }
        tracing::info!(
            "host {} is up, at {}",
            host.context.identity.name,
            host.context.identity.address
        );
        if self.detach {
            let _ = writeln!(std::io::stdout(), "ready");
        }
        tokio::spawn(server::run(socket, host, standalone, client));
        sd_notify::notify(&[NotifyState::Ready]).context("cannot notify systemd")?;
        either(&mut signals).await;
        tracing::info!("letting open connections finish; a second signal ends them");
        drop(stop);
        tokio::select! {
            _ = serving => {}
            () = either(&mut signals) => {}
        }
        Ok(())
    }
}

async fn either([one, other]: &mut [Signal; 2]) {
    tokio::select! {
        _ = one.recv() => {}
        _ = other.recv() => {}
    }
}

fn lock(data_dir: &Path) -> anyhow::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let path = data_dir.join("daemon.lock");
    let file = File::options().append(true).create(true).mode(0o600).open(&path);
    let file = file.with_context(|| format!("cannot write to {}", data_dir.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("{ALREADY_RUNS} for {}", data_dir.display()),
        locked => locked?,
    }
    file.set_len(0)?;
    // Only a convenience, which a full disk must not turn into a failure.
    let _ = writeln!(&file, "{}", std::process::id());
    Ok(file)
}
