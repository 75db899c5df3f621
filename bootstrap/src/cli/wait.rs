//! Waits for declared objects, and prints the result.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::bail;
use nodeboot_api::{ConditionType, Key, Kind, Phase, Span};

use super::{
    changes::LISTED,
    client::Client,
    outcome::{Outcome, RelatedObjects, Wait, ssh_command},
    print,
    progress::Progress,
    table,
};
use crate::protocol::{Reply, Request};

/// An init often ends by starting a service that needs a moment to listen.
const SERVICE_GRACE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct WaitOptions {
    /// What to wait for
    #[arg(long, env = "NODEBOOT_WAIT", default_value = "ready")]
    pub wait: Wait,
    /// How long to wait. The daemon carries on afterwards
    #[arg(long, env = "NODEBOOT_TIMEOUT", value_name = "TIME", default_value = "15m")]
    pub timeout: Span,
}

impl WaitOptions {
    pub fn wait_for(
        &self,
        data_dir: &Path,
        client: Client,
        named: &[(Kind, Key)],
    ) -> anyhow::Result<()> {
        self.summarise(&self.watch(data_dir, client, named)?)
    }

    /// Shows progress until the objects have come about.
    pub fn watch(
        &self,
        data_dir: &Path,
        mut client: Client,
        named: &[(Kind, Key)],
    ) -> anyhow::Result<RelatedObjects> {
        let deadline = Instant::now().checked_add(self.timeout.0);
        let (mut progress, mut related, mut grace) =
            (Progress::default(), RelatedObjects::default(), None);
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
            related = RelatedObjects::of(objects, named);
            progress.show(&related.instances);
            outcome = related.outcome(self.wait);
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
                let clue = console_tail(data_dir, &related).unwrap_or_default();
                bail!(
                    "still waiting after {}, and the daemon carries on: {why}{clue}",
                    self.timeout
                )
            }
            Outcome::Settling | Outcome::Done => Ok(related),
        }
    }

    fn summarise(&self, related: &RelatedObjects) -> anyhow::Result<()> {
        for operation in &related.operations {
            print(&format!("NodeOperation {} succeeded", Key::of(operation)))?;
        }
        for network in related.networks.iter().filter(|_| related.configs.is_empty()) {
            let prefix = network.segment().map(|segment| segment.prefix.to_string());
            print(&format!("NodeNetwork {} has {}", Key::of(network), prefix.unwrap_or_default()))?;
        }
        let unverified = related.instances.iter().filter(|instance| {
            instance.status.iter().flat_map(|status| &status.image).any(|image| !image.verified)
        });
        for key in unverified.take(LISTED).map(Key::of) {
            eprintln!("note: the image of {key} is unverified, as no hash was given");
        }
        let has_ssh = related.instances.iter().any(|instance| ssh_command(instance).is_some());
        let instances = related.instances.iter().take(LISTED).map(|instance| {
            let status = instance.status.clone().unwrap_or_default();
            let addresses: Vec<String> = status.addresses.iter().map(ToString::to_string).collect();
            let row =
                [Key::of(instance).to_string(), format!("{:?}", status.phase), addresses.join(",")];
            row.into_iter().chain(ssh_command(instance)).collect()
        });
        let header = ["INSTANCE", "PHASE", "ADDRESS", "SSH"];
        let mut text = table(&header[..if has_ssh { 4 } else { 3 }], instances);
        if related.instances.len() > LISTED {
            text += &format!("\nand {} more; see `nodeboot get`", related.instances.len() - LISTED);
        }
        let services =
            related.exposures.iter().filter(|_| self.wait == Wait::Ready).filter_map(|exposure| {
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
        if related.configs.is_empty() { Ok(()) } else { print(&text) }
    }
}

/// The end of the console of a guest that has not reported, as `up` may give up before the host does.
fn console_tail(data_dir: &Path, related: &RelatedObjects) -> Option<String> {
    let instance =
        Key::of(related.instances.iter().find(|one| one.phase() == Phase::Initializing)?);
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
