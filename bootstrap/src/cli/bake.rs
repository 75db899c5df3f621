//! `bake`

use std::{
    fs::Permissions,
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::ArgMatches;
use nodeboot_api::{
    ConditionType, Count, InitFormat, Key, Kind, NodeConfig, Object, OnHostLoss, Span, shortened,
};
use tempfile::NamedTempFile;

use super::{
    client::Client, down, launch, outcome::Wait, print, read_manifests, wait::WaitOptions,
};
use crate::{
    options::HostOptions,
    protocol::{Reply, Request},
};

#[derive(clap::Args)]
pub struct Bake {
    /// The NodeConfig, if the files have several with a `bake`
    #[arg(value_name = "NAME")]
    name: Option<String>,
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long, env = "NODEBOOT_FILENAME", value_name = "FILE", num_args = 1.., required = true)]
    filename: Vec<PathBuf>,
    /// Where to write the image, as qcow2
    #[arg(short, long, env = "NODEBOOT_OUTPUT_DISK", value_name = "DISK")]
    output: PathBuf,
    #[command(flatten)]
    options: HostOptions,
}

impl Bake {
    pub fn run(self, data_dir: &Path, matches: &ArgMatches) -> anyhow::Result<()> {
        let objects = read_manifests(&self.filename)?;
        let config = choose(&objects, self.name.as_deref())?;
        // First, so that no bake is waited for in vain.
        self.create()?;
        let client =
            Client::connect(data_dir)?.map_or_else(|| launch::launch(data_dir, matches), Ok)?;
        let Reply::Objects(declared) = client.send(&Request::Get)?.next()? else {
            bail!("the daemon gave no list")
        };
        if declared.iter().any(|one| has_baked(one, config)) {
            return self.write(data_dir, &Key::of(config));
        }

        let (key, objects) = without_replicas(config, &objects, &declared)?;
        let named = Vec::from_iter(objects.iter().map(|one| (one.kind(), one.key())));
        let mut client = Client::ask(data_dir, &Request::Apply { objects, may_replace: false })?;
        client.next()?;
        // `bake.timeout` bounds it.
        let wait_options = WaitOptions { wait: Wait::Ready, timeout: Span(Duration::MAX) };
        wait_options
            .watch(data_dir, client, &named)
            .and_then(|_| self.write(data_dir, &key))
            .map_err(|error| anyhow!("{error:#}\nhint: run this again to retry, or clear up with `nodeboot down {key}`"))?;
        down::remove(data_dir, named).map(drop)
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}", self.output.display())
    }

    fn create(&self) -> anyhow::Result<NamedTempFile> {
        beside(&self.output).with_context(|| self.unwritable())
    }

    fn write(&self, data_dir: &Path, config: &Key) -> anyhow::Result<()> {
        let mut client = Client::ask(data_dir, &Request::BakedImage { config: config.clone() })?;
        let Reply::File { digest, length } = client.next()? else {
            bail!("the daemon sent no image")
        };
        let (mut file, unwritable) = (self.create()?, || self.unwritable());
        io::copy(&mut client.bytes(length), &mut file)
            .and_then(|_| file.as_file().sync_all())
            .with_context(unwritable)?;
        ensure!(
            nodeboot_machine::sha256_of(file.path())? == digest.hex(),
            "what the daemon sent is not {digest}\nhint: run `nodeboot-images verify`"
        );
        file.persist(&self.output).with_context(unwritable)?;
        print(&format!("{}  {}", digest.hex(), self.output.display()))
    }
}

fn choose<'a>(objects: &'a [Object], name: Option<&str>) -> anyhow::Result<&'a NodeConfig> {
    let is_meant = |key: Key| name.is_none_or(|name| key.name == name || key == Key::parse(name));
    let with_a_bake = objects.iter().filter_map(|object| match object {
        Object::NodeConfig(config)
            if config.settings().bake.is_some() && is_meant(object.key()) =>
        {
            Some(&**config)
        }
        _ => None,
    });
    match Vec::from_iter(with_a_bake)[..] {
        [one] => Ok(one),
        [] => bail!(
            "the files have no NodeConfig {}with spec.bake",
            name.map(|name| format!("{name} ")).unwrap_or_default()
        ),
        [one, other, ..] => {
            bail!("both {} and {} have a bake\nhint: name one", Key::of(one), Key::of(other))
        }
    }
}

/// A file that can be renamed to `path`, so that no half of an image ever has that name.
fn beside(path: &Path) -> anyhow::Result<NamedTempFile> {
    ensure!(path.is_file() || !path.exists(), "it is not a regular file");
    let folder = std::path::absolute(path)?.with_file_name("");
    Ok(tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?)
}

/// Whether this is the same NodeConfig, already up here with an image of the same inputs.
fn has_baked(declared: &Object, wanted: &NodeConfig) -> bool {
    let Object::NodeConfig(declared) = declared else { return false };
    let inputs = |one: &NodeConfig| {
        (
            Key::of(one),
            one.spec.os_image.clone(),
            one.settings().bake.as_ref().map(|bake| bake.program()),
        )
    };
    inputs(declared) == inputs(wanted)
        && declared.status.iter().any(|status| status.conditions.holds(ConditionType::Baked))
}

/// A NodeConfig of another name that only bakes, with what it needs and the daemon does not have.
fn without_replicas(
    config: &NodeConfig,
    objects: &[Object],
    declared: &[Object],
) -> anyhow::Result<(Key, Vec<Object>)> {
    let key = Key::of(config).sibling(format!("{}.to-disk", shortened(&Key::of(config).name, 200)));
    let mut bare = config.bake_config(key.name.clone()).context("it has no bake")?;
    let settings = &mut bare.spec.settings;
    (settings.bake, settings.prewarm, settings.replicas) =
        (config.settings().bake.clone(), true, Count(0));
    (settings.init_format, settings.on_host_loss) = (InitFormat::Auto, OnHostLoss::Wait);
    (settings.host_selector, bare.spec.init_file) = (None, None);

    let find = |among: &[Object], kind, name: &str| {
        among.iter().find(|one| one.kind() == kind && one.key() == key.sibling(name)).cloned()
    };
    let mut needed = Vec::new();
    for (name, _) in bare
        .settings()
        .node_networks()
        .filter(|(name, _)| find(declared, Kind::NodeNetwork, name).is_none())
    {
        needed.extend(find(objects, Kind::NodeNetwork, name));
    }
    // Under another name, so that a Secret which running VMs use is neither changed nor removed.
    if let Some(reference) = bare.spec.os_image.as_mut().and_then(|image| image.secret_ref.as_mut())
        && let Some(Object::Secret(mut secret)) = find(objects, Kind::Secret, &reference.name)
    {
        (reference.name, secret.metadata.name) = (key.name.clone(), Some(key.name.clone()));
        needed.push(Object::Secret(secret));
    }
    needed.push(bare.into());
    Ok((key, needed))
}
