//! `up`, `check` and `replace`

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{anyhow, bail, ensure};
use clap::{ArgMatches, builder::FalseyValueParser};
use nodeboot_api::{ConditionType, Key, Kind, Object, Phase, Span};
use nodeboot_plan::{Change, Effect};

use super::{
    client::Client,
    launch,
    outcome::{Outcome, Scene, Wait, ssh_command},
    print,
    progress::Progress,
    read_manifests, table,
};
use crate::{
    daemon::check_without_daemon,
    instance::init::check_inline,
    options::HostOptions,
    protocol::{Reply, Request},
};

/// An init often ends by starting a service that needs a moment to listen.
const SERVICE_GRACE: Duration = Duration::from_secs(15);
/// How many instances are named in one list. The rest are counted.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Up {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long, env = "NODEBOOT_FILENAME", value_name = "FILE", num_args = 1.., required = true)]
    filename: Vec<PathBuf>,
    /// Allow changes that replace a VM, and so lose its root disk
    #[arg(long, env = "NODEBOOT_REPLACE", value_parser = FalseyValueParser::new())]
    replace: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    options: HostOptions,
}

#[derive(clap::Args)]
struct Patience {
    /// What to wait for
    #[arg(long, env = "NODEBOOT_WAIT", default_value = "ready")]
    wait: Wait,
    /// How long to wait. The daemon carries on afterwards
    #[arg(long, env = "NODEBOOT_TIMEOUT", value_name = "TIME", default_value = "15m")]
    timeout: Span,
}

impl Up {
    pub fn run(self, data_dir: &Path, matches: &ArgMatches) -> anyhow::Result<()> {
        let objects = read_manifests(&self.filename)?;
        let named: Vec<(Kind, Key)> = objects.iter().map(|one| (one.kind(), one.key())).collect();
        let client =
            Client::connect(data_dir)?.map_or_else(|| launch::launch(data_dir, matches), Ok)?;
        let mut client = client.send(&Request::Apply { objects, may_replace: self.replace })?;
        let Reply::Planned { changes, applied, options, note } = client.next()? else {
            bail!("the daemon gave no plan");
        };
        describe_all(&changes).iter().for_each(|line| eprintln!("{line}"));
        ensure!(
            applied,
            "nothing was changed, as replacing a VM loses its root disk\nhint: add --replace; volumes are kept"
        );
        if options != self.options.fingerprint() && !launch::given_options(matches).is_empty() {
            eprintln!(
                "note: the daemon that runs was started with other host and fetching options, and keeps them"
            );
        }
        if let Some(note) =
            note.filter(|_| changes.iter().any(|change| change.effect == Effect::Create))
        {
            eprintln!("note: {note}");
        }
        self.patience.wait_for(data_dir, client, &named)?;
        ensure_none_refused(&changes)
    }
}

fn ensure_none_refused(changes: &[Change]) -> anyhow::Result<()> {
    let refused = describe_all(changes.iter().filter(|change| change.effect == Effect::Refuse));
    ensure!(refused.is_empty(), refused.join("\n"));
    Ok(())
}

impl Patience {
    fn wait_for(
        &self,
        data_dir: &Path,
        mut client: Client,
        named: &[(Kind, Key)],
    ) -> anyhow::Result<()> {
        let deadline = Instant::now().checked_add(self.timeout.0);
        let (mut progress, mut scene, mut grace) = (Progress::default(), Scene::default(), None);
        let mut outcome = Outcome::Waiting("the daemon has not answered".into());
        while let Some(Reply::Objects(objects)) =
            client.next_by(grace.into_iter().chain(deadline).min())?
        {
            let mut awaited = named.iter().filter(|(kind, _)| {
                matches!(kind, Kind::NodeConfig | Kind::Application | Kind::NodeOperation)
            });
            if let Some((kind, key)) = awaited.find(|(kind, key)| {
                !objects.iter().any(|one| one.kind() == *kind && one.key() == *key)
            }) {
                bail!("{kind} {key} was removed meanwhile");
            }
            scene = Scene::of(objects, named);
            progress.show(&scene.instances);
            outcome = scene.outcome(self.wait);
            grace = match outcome {
                Outcome::Waiting(_) => None,
                Outcome::Settling => grace.or(Some(Instant::now() + SERVICE_GRACE)),
                Outcome::Done | Outcome::Failed(_) => break,
            };
        }
        drop(progress);
        match outcome {
            Outcome::Failed(why) => bail!(why),
            Outcome::Waiting(why) => {
                let clue = last_words(data_dir, &scene).unwrap_or_default();
                bail!(
                    "still waiting after {}, and the daemon carries on: {why}{clue}",
                    self.timeout
                )
            }
            Outcome::Settling | Outcome::Done => self.summarise(&scene),
        }
    }

    fn summarise(&self, scene: &Scene) -> anyhow::Result<()> {
        for operation in &scene.operations {
            print(&format!("NodeOperation {} succeeded", Key::of(operation)))?;
        }
        for network in scene.networks.iter().filter(|_| scene.configs.is_empty()) {
            let prefix = network.segment().map(|segment| segment.prefix.to_string());
            print(&format!("NodeNetwork {} has {}", Key::of(network), prefix.unwrap_or_default()))?;
        }
        let unverified = scene.instances.iter().filter(|instance| {
            instance.status.iter().flat_map(|status| &status.image).any(|image| !image.verified)
        });
        for key in unverified.take(LISTED).map(Key::of) {
            eprintln!("note: the image of {key} is unverified, as no hash was given");
        }
        let has_ssh = scene.instances.iter().any(|instance| ssh_command(instance).is_some());
        let instances = scene.instances.iter().take(LISTED).map(|instance| {
            let status = instance.status.clone().unwrap_or_default();
            let addresses: Vec<String> = status.addresses.iter().map(ToString::to_string).collect();
            let row =
                [Key::of(instance).to_string(), format!("{:?}", status.phase), addresses.join(",")];
            row.into_iter().chain(ssh_command(instance)).collect()
        });
        let header = ["INSTANCE", "PHASE", "ADDRESS", "SSH"];
        let mut text = table(&header[..if has_ssh { 4 } else { 3 }], instances);
        if scene.instances.len() > LISTED {
            text += &format!("\nand {} more; see `nodeboot get`", scene.instances.len() - LISTED);
        }
        let services =
            scene.exposures.iter().filter(|_| self.wait == Wait::Ready).filter_map(|exposure| {
                let (status, (config, service)) =
                    (exposure.status.as_ref()?, exposure.spec.service()?);
                if let Some(cause) =
                    status.conditions.cause(ConditionType::Ready).filter(|_| !status.ready)
                {
                    eprintln!("note: service {config}/{service} is not ready: {cause}");
                }
                if !status.audience.is_empty() {
                    eprintln!(
                        "note: tokens for {config}/{service} need the audience {}",
                        status.audience
                    );
                }
                Some(vec![format!("{config}/{service}"), status.address.clone()])
            });
        let services: Vec<_> = services.collect();
        if !services.is_empty() {
            text = format!("{text}\n\n{}", table(&["SERVICE", "ADDRESS"], services));
        }
        if scene.configs.is_empty() { Ok(()) } else { print(&text) }
    }
}

/// The end of the console of a guest that has not reported, as `up` may give up before the host does.
fn last_words(data_dir: &Path, scene: &Scene) -> Option<String> {
    let instance = Key::of(scene.instances.iter().find(|one| one.phase() == Phase::Initializing)?);
    let request = Request::Logs {
        instance: instance.to_string(),
        console: true,
        previous: false,
        follow: false,
    };
    let (mut client, mut text) = (Client::ask(data_dir, &request).ok()?, String::new());
    while let Reply::Text(more) = client.next().ok()? {
        text += &more;
    }

    Some(format!(
        "\nthe console of {instance} ends:{}\nhint: a guest reports only if it has cloud-init with NoCloud, or Ignition; `nodeboot logs {instance}` shows an init that has begun",
        crate::excerpt::last_lines(text.lines())
    ))
}

#[derive(clap::Args)]
pub struct Check {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long, env = "NODEBOOT_FILENAME", value_name = "FILE", num_args = 1.., required = true)]
    filename: Vec<PathBuf>,
}

impl Check {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let objects = read_manifests(&self.filename)?;
        for object in &objects {
            if let Object::NodeConfig(config) = object {
                check_inline(config)
                    .map_err(|cause| anyhow!("NodeConfig {}: {cause}", object.key()))?;
            }
        }
        let changes = match Client::connect(data_dir)? {
            None => check_without_daemon(data_dir, objects)?,
            Some(client) => match client.send(&Request::Check { objects })?.next()? {
                Reply::Planned { changes, .. } => changes,
                _ => bail!("the daemon gave no plan"),
            },
        };
        let lines = describe_all(&changes);
        print(&if lines.is_empty() { "no VM is affected".into() } else { lines.join("\n") })?;
        ensure_none_refused(&changes)
    }
}

#[derive(clap::Args)]
pub struct Replace {
    instance: String,
    #[command(flatten)]
    patience: Patience,
}

impl Replace {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let mut client = Client::ask(data_dir, &Request::Replace { instance: self.instance })?;
        let Reply::Text(config) = client.next()? else { bail!("the daemon named no NodeConfig") };
        self.patience.wait_for(data_dir, client, &[(Kind::NodeConfig, Key::parse(&config))])
    }
}

/// Each effect is listed up to its own limit, so that many harmless changes hide no deletion.
fn describe_all<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<String> {
    let (mut lines, mut counts) = (Vec::new(), BTreeMap::<&str, usize>::new());
    for change in changes {
        let count = counts.entry(words_for(change.effect)).or_default();
        *count += 1;
        if *count <= LISTED {
            lines.push(describe(change));
        }
    }
    let unlisted = counts.into_iter().filter(|(_, count)| *count > LISTED);
    lines.extend(unlisted.map(|(what, count)| format!("and {} more: {what}", count - LISTED)));
    lines
}

fn describe(Change { instance, effect, because }: &Change) -> String {
    let what = words_for(*effect);
    match because.join(", ") {
        because if because.is_empty() => format!("{instance}: {what}"),
        because if *effect == Effect::Refuse => format!("{instance}: {what}: {because}"),
        because if *effect == Effect::Keep => format!("{instance}: {what} (stale: {because})"),
        because => format!("{instance}: {what} (changed: {because})"),
    }
}

fn words_for(effect: Effect) -> &'static str {
    match effect {
        Effect::Create => "create",
        Effect::Adopt => "adopt the orphan",
        Effect::Keep => "unchanged",
        Effect::Hold => "out of date, and held by spec.update",
        Effect::Restart => "restart, keeping its disks",
        Effect::Replace => "replace",
        Effect::Delete => "delete",
        Effect::Refuse => "cannot be run",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_plan_is_counted_and_still_names_its_deletions() {
        let change = |ordinal| Change {
            instance: Key::new("default", format!("web-{ordinal}")),
            effect: if ordinal < 9_999 { Effect::Keep } else { Effect::Delete },
            because: Vec::new(),
        };
        let lines = describe_all(&(0..10_000).map(change).collect::<Vec<_>>());
        assert_eq!(lines[LISTED..], ["web-9999: delete", "and 9979 more: unchanged"]);
    }
}
