//! Has a NodeConfig's `bake` run once, and keeps the result on its hosts.
//!
//! ```text
//!  no digest ──> a NodeConfig with one bake VM ──> its digest is recorded ──> a host holds the image
//!      ^                                                                       │  and the VM goes
//!      └──────────────────────── no host has it any more <─────────────────────┘
//! ```
//!
//! The bake VM is an instance like any other, so it is placed, counted, given an address and made
//! anew after a host's loss as they are.

use kube::{Resource, ResourceExt};
use nodeboot_api::{
    Architecture, BakedImage, Cause, ConditionType, Digest, Key, NodeConfig, NodeInstance,
    OWNER_LABEL, Orphan, Reason, digest_of, shortened,
};

use super::ConfigPlanner;
use crate::{
    Snapshot, Write,
    builder::PlanBuilder,
    images::baked::{Copies, Holder},
};

/// The current inputs' image and the one before it, for a revert.
const KEPT: usize = 2;
/// Of a failed script's output, in the NodeConfig's status.
const QUOTED_LINES: usize = 15;

pub(crate) struct BakeSummary {
    pub images: Vec<BakedImage>,
    /// For the condition `Baked`, which is true if the image is there.
    pub condition: Option<(bool, Cause)>,
    /// Whether what keeps the image from being there may pass by itself.
    pub is_progressing: bool,
}

fn stem(config: &NodeConfig) -> Key {
    Key::of(config).sibling(format!("{}-bake-", shortened(&config.name_any(), 40)))
}

/// The NodeConfigs that have been made to bake for this one.
pub(super) fn bake_configs<'a>(
    snapshot: &'a Snapshot,
    config: &NodeConfig,
) -> impl Iterator<Item = &'a NodeConfig> + use<'a> {
    let (stem, uid) = (stem(config), config.uid());
    (snapshot.objects.configs.range(stem.clone()..))
        .take_while(move |(key, _)| {
            key.namespace == stem.namespace && key.name.starts_with(&stem.name)
        })
        .map(|(_, one)| one)
        .filter(move |one| one.labels().get(OWNER_LABEL) == uid.as_ref())
}

/// During an uninstall its VM is let go, as all are.
pub(super) fn delete(builder: &mut PlanBuilder, bake: &NodeConfig) {
    if !builder.snapshot.kubernetes.uninstalling {
        builder.delete(bake);
    }
}

impl<'a> ConfigPlanner<'_, 'a> {
    pub fn bake(&mut self) {
        let (snapshot, config) = (self.builder.snapshot, self.template.config);
        let Some(mut image) = self.template.bake.clone() else {
            return bake_configs(snapshot, config).for_each(|old| delete(self.builder, old));
        };
        let lost = image.lost.as_ref().map(ToString::to_string).unwrap_or_default();
        let attempt = digest_of([&config.uid().unwrap_or_default(), &image.inputs, &lost]);
        let key = stem(config).sibling(stem(config).name + &attempt[..8]);
        let current = bake_configs(snapshot, config).find(|one| Key::of(*one) == key);
        let instance = current.and_then(|one| snapshot.objects.instances.get(&one.instance_key(0)));
        let made =
            instance.and_then(|one| Some((one.status.as_ref()?.baked.as_ref()?, &*one.spec.host)));

        let is_wanted = config.settings().replicas.0 > 0 || config.settings().prewarm;
        let (mut needs_its_vm, mut obstacle) = (is_wanted, None);
        match (image.digest.clone(), made) {
            (None, Some((digest, _))) => image.digest = Some(digest.clone()),
            (None, None) => match self.existing_image(&image) {
                Some(digest) => (image.digest, image.lost) = (Some(digest), None),
                None => obstacle = is_wanted.then(|| self.run(&key, current, instance)),
            },
            (Some(digest), made) => {
                let baker = made.filter(|(its, _)| **its == digest).map(|(_, host)| host);
                let hosts = self
                    .siblings
                    .keys()
                    .copied()
                    .filter(|name| !name.is_empty())
                    .chain(baker)
                    .collect();
                match self.holder().hold(&digest, hosts) {
                    Copies::Held => needs_its_vm = false,
                    Copies::Unconfirmed => {}
                    Copies::OutOfReach(host) => {
                        let message = format!(
                            "{digest} is only on hosts that are silent, such as {host}\nhint: bring it back, or delete its NodeHost"
                        );
                        obstacle = Some((Cause::new(Reason::BakedImageMissing, message), false));
                    }
                    Copies::Lost => {
                        (image.digest, image.lost, obstacle) =
                            (None, Some(digest), Some(starting()));
                        needs_its_vm = false;
                    }
                }
            }
        }
        for one in
            bake_configs(snapshot, config).filter(|one| !needs_its_vm || Key::of(*one) != key)
        {
            delete(self.builder, one);
        }
        self.summary.bake = Some(summarise(config, image, obstacle));
    }

    /// Says how it goes, and whether it may get further by itself.
    fn run(
        &mut self,
        key: &Key,
        current: Option<&NodeConfig>,
        instance: Option<&NodeInstance>,
    ) -> (Cause, bool) {
        let (snapshot, config) = (self.builder.snapshot, self.template.config);
        let Some(mut wanted) = config.bake_config(key.name.clone()) else { return starting() };
        // Replicas share one image, and so one architecture.
        let placed = self.siblings.keys().find_map(|name| snapshot.host(name)?.status.as_ref());
        let is_theirs =
            |one: &Architecture| placed.is_some_and(|host| host.architecture == one.machine());
        let architecture = &mut wanted.spec.settings.architecture;
        *architecture =
            architecture.or([Architecture::Amd64, Architecture::Arm64].into_iter().find(is_theirs));

        let Some(current) = current else {
            if snapshot.has_config(key) {
                let message =
                    format!("NodeConfig {key} is not the one made to bake it\nhint: delete it");
                return (Cause::new(Reason::NameTaken, message), false);
            }
            let kubernetes = &snapshot.kubernetes;
            if !kubernetes.uninstalling && !kubernetes.terminating.contains(&key.namespace) {
                wanted.labels_mut().insert(OWNER_LABEL.into(), config.uid().unwrap_or_default());
                wanted.metadata.owner_references =
                    config.controller_owner_ref(&()).map(|owner| vec![owner]);
                self.builder.push(Write::Create(wanted.into()));
            }
            return starting();
        };
        if current.metadata.deletion_timestamp.is_some() {
            return starting();
        }
        if current.spec != wanted.spec {
            self.builder
                .push(Write::Update(NodeConfig { spec: wanted.spec, ..current.clone() }.into()));
            return starting();
        }
        progress(current, instance).unwrap_or_else(starting)
    }

    fn holder(&mut self) -> Holder<'_, 'a> {
        Holder {
            builder: self.builder,
            sharing: self.sharing,
            config: Key::of(self.template.config),
        }
    }

    /// An image of these inputs that needs no bake: one that was taken for lost, or that of orphans to adopt.
    fn existing_image(&mut self, image: &BakedImage) -> Option<Digest> {
        if let Some(lost) = &image.lost {
            return (!self.holder().cached_on(lost).is_empty()).then(|| lost.clone());
        }
        let (snapshot, template) = (self.builder.snapshot, self.template);
        let is_to_adopt = |orphan: &Orphan| {
            let ordinal = orphan.instance.name.rsplit('-').next().and_then(|end| end.parse().ok());
            ordinal.is_some_and(|ordinal| {
                (&orphan.site, &orphan.instance)
                    == (&snapshot.settings.site, &template.config.instance_key(ordinal))
                    && orphan.revision == template.revision(ordinal)
            })
        };
        snapshot.objects.hosts.values().flat_map(|host| &host.status).find_map(|status| {
            let mut orphans = status.orphans.iter().filter(|one| is_to_adopt(one));
            orphans.find_map(|orphan| status.orphan_images.get(&orphan.domain)).cloned()
        })
    }
}

fn starting() -> (Cause, bool) {
    (Cause::new(Reason::Baking, "starting a VM to bake it"), true)
}

/// Absent until the NodeConfig that bakes has a status.
fn progress(bake: &NodeConfig, instance: Option<&NodeInstance>) -> Option<(Cause, bool)> {
    let status =
        bake.status.as_ref().filter(|now| now.observed_generation == bake.metadata.generation)?;
    let Cause { reason, message } = status.conditions.cause(ConditionType::Ready)?;
    let is_progressing = [ConditionType::Progressing, ConditionType::Ready]
        .map(|kind| status.conditions.holds(kind))
        .contains(&true);
    Some(match reason {
        _ if is_progressing => (Cause::new(Reason::Baking, message), true),
        Reason::InitFailed | Reason::InitInterrupted | Reason::InitTimeout => {
            let log = instance.and_then(|one| one.status.as_ref()?.init.as_ref());
            let lines = Vec::from_iter(log.iter().flat_map(|init| init.log_tail.lines()));
            let quoted = lines[lines.len().saturating_sub(QUOTED_LINES)..].iter();
            let quoted: String = quoted.map(|line| format!("\n  {line}")).collect();
            let (name, vm) = (bake.name_any(), bake.instance_key(0).name);
            let hint = format!(
                "hint: `logs {vm}` has all of its output; to try again, delete NodeConfig {name}, or standalone run `up` again"
            );
            (Cause::new(Reason::BakeFailed, format!("{message}{quoted}\n{hint}")), false)
        }
        _ => (Cause::new(reason, message), false),
    })
}

fn summarise(
    config: &NodeConfig,
    image: BakedImage,
    obstacle: Option<(Cause, bool)>,
) -> BakeSummary {
    let (obstacle, is_progressing) = obstacle.unzip();
    let condition = match (&image.digest, &image.lost) {
        (Some(_), _) if obstacle.is_some() => obstacle.map(|cause| (false, cause)),
        (Some(digest), None) => Some((true, Cause::new(Reason::Ready, digest))),
        (Some(digest), Some(lost)) => {
            let message = format!(
                "every copy of {lost} was lost; VMs that were made of it run on, and new ones get {digest}"
            );
            Some((true, Cause::new(Reason::BakedAgain, message)))
        }
        (None, Some(lost)) => {
            obstacle.map(|cause| (false, cause.about(format!("every copy of {lost} was lost"))))
        }
        (None, None) => obstacle.map(|cause| (false, cause)),
    };
    let recorded = config.status.iter().flat_map(|status| &status.bakes);
    let earlier = Vec::from_iter(recorded.filter(|one| one.inputs != image.inputs).cloned());
    // One that has given nothing must not push out the image that a revert needs.
    let current = Some(image).filter(|one| one.digest.is_some() || one.lost.is_some());
    let images = current.into_iter().chain(earlier).take(KEPT).collect();
    BakeSummary { images, condition, is_progressing: is_progressing.unwrap_or_default() }
}
