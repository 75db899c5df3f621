//! What declaring some objects would do to the VMs, told before it is done.

use nodeboot_api::{Cause, Interface, Key, NodeConfig, NodeInstance, Reason, Shape};
use serde::{Deserialize, Serialize};

use crate::{
    Snapshot, Stamp, Write, applications,
    model::snapshot::by_config,
    rollout::update,
    template::{self, Required, Template, revision},
};

const VALUES: &str = "a Secret or ConfigMap";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub instance: Key,
    pub effect: Effect,
    /// What differs, as users name it.
    pub because: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    Create,
    /// An orphan with the same identity and revision is taken back.
    Adopt,
    Keep,
    /// Out of date, but `spec.update` holds it back.
    Hold,
    Restart,
    Replace,
    Delete,
    /// One service of an Application cannot be run. The change names its NodeConfig.
    Refuse,
}

/// The effect on each instance of one NodeConfig of going from one snapshot to the other.
pub fn dry_run(before: &Snapshot, after: &Snapshot, key: &Key) -> Result<Vec<Change>, Cause> {
    let Some(config) = after.objects.configs.get(key) else { return Ok(Vec::new()) };
    if config.metadata.deletion_timestamp.is_some() {
        return Err(Cause::new(Reason::Terminating, "it is still being removed"));
    }
    let template =
        template::refusal(after, config).map_or_else(|| Template::new(after, config), Err)?;
    let mut changes = Vec::new();
    for ordinal in 0..config.settings().replicas.0 {
        let instance = config.instance_key(ordinal);
        let (effect, because) =
            match after.objects.instances.get(&instance).filter(|i| !i.is_leaving()) {
                Some(existing) if existing.built().is_some() => {
                    change(after, &template, before.objects.configs.get(key), existing)
                }
                _ => creation(after, &template, ordinal)?,
            };
        changes.push(Change { instance, effect, because });
    }
    let surplus = by_config(&after.objects.instances).remove(key).unwrap_or_default().into_iter();
    changes.extend(surplus.filter(|i| i.spec.ordinal >= config.settings().replicas.0).map(
        |instance| Change {
            instance: Key::of(instance),
            effect: Effect::Delete,
            because: vec!["replicas".into()],
        },
    ));
    Ok(changes)
}

/// The same for an Application, whose other services go ahead when one cannot.
pub fn dry_run_application(
    before: &Snapshot,
    after: &Snapshot,
    key: &Key,
    stamp: &mut Stamp,
) -> Result<Vec<Change>, Cause> {
    let Some(application) = after.objects.applications.get(key) else { return Ok(Vec::new()) };
    if application.metadata.deletion_timestamp.is_some() {
        return Err(Cause::new(Reason::Terminating, "it is still being removed"));
    }
    let (compiled, mut later, mut changes) =
        (applications::compile(after, application)?, after.clone(), Vec::new());
    for (service, wanted) in application.spec.services.iter().zip(compiled) {
        let key = application.config_key(service);
        let previewed = wanted.and_then(|wanted| {
            let write = match after.objects.configs.get(&key) {
                Some(config) => Write::Update(applications::updated(config, &wanted).into()),
                None => Write::Create(wanted.into()),
            };
            later.objects.apply(write, stamp);
            dry_run(before, &later, &key)
        });
        let refusal = |cause: Cause| {
            vec![Change { instance: key, effect: Effect::Refuse, because: vec![cause.to_string()] }]
        };
        changes.extend(previewed.unwrap_or_else(refusal));
    }
    for config in applications::surplus(after, application) {
        let instances =
            (0..config.settings().replicas.0).map(|ordinal| config.instance_key(ordinal));
        changes.extend(instances.map(|instance| Change {
            instance,
            effect: Effect::Delete,
            because: vec!["services".into()],
        }));
    }
    Ok(changes)
}

fn creation(
    snapshot: &Snapshot,
    template: &Template,
    ordinal: u32,
) -> Result<(Effect, Vec<String>), Cause> {
    let key = template.config.instance_key(ordinal);
    let mut orphans = snapshot
        .objects
        .hosts
        .values()
        .filter_map(|host| host.status.as_ref())
        .flat_map(|s| &s.orphans);
    match orphans.find(|orphan| orphan.site == snapshot.settings.site && orphan.instance == key) {
        None => Ok((Effect::Create, Vec::new())),
        Some(orphan) if orphan.revision != template.revision(ordinal) => {
            Err(orphan.conflict().about(key))
        }
        Some(orphan) if template.replaces_for(&orphan.values) => {
            Ok((Effect::Replace, vec![VALUES.into()]))
        }
        Some(_) => Ok((Effect::Adopt, Vec::new())),
    }
}

fn change(
    snapshot: &Snapshot,
    template: &Template,
    old: Option<&NodeConfig>,
    instance: &NodeInstance,
) -> (Effect, Vec<String>) {
    let (config, ordinal) = (template.config, instance.spec.ordinal);
    let mut because = Vec::new();
    let effect = match (template.need(snapshot, instance), &instance.spec.vm) {
        (Required::Nothing, _) | (_, None) => Effect::Keep,
        (Required::Restart, Some(vm)) => {
            because = reshaped(&vm.shape, &template.shape(snapshot, ordinal));
            Effect::Restart
        }
        (Required::Replace, Some(vm)) => {
            let inputs = revision::shared_inputs(old.unwrap_or(config))
                .into_iter()
                .zip(revision::shared_inputs(config));
            because.extend(inputs.filter(|(old, new)| old != new).map(|((name, _), _)| name));
            // What a NodeNetwork has filled in is not the NodeConfig's.
            let declared = revision::interfaces(config.settings(), ordinal);
            let is_same = |(old, new): (&Interface, &Interface)| match &old.lease {
                Some(lease) => {
                    new.node_network
                        && new.link == old.link
                        && new.address.is_none_or(|fixed| fixed.addr() == lease.address.addr())
                }
                None => old == new,
            };
            let are_same = vm.interfaces.len() == declared.len()
                && vm.interfaces.iter().zip(&declared).all(is_same);
            because.extend((!are_same).then_some("networks"));
            Effect::Replace
        }
    };
    because.extend((because.is_empty() && template.is_stale(instance)).then_some(VALUES));
    because.extend(template.stale_setting(instance).filter(|_| effect == Effect::Keep));
    let held = effect != Effect::Keep && update::is_held(instance, &config.settings().update);
    (if held { Effect::Hold } else { effect }, because.into_iter().map(Into::into).collect())
}

fn reshaped(old: &Shape, new: &Shape) -> Vec<&'static str> {
    let parts = [
        ("cpus", Shape { cpus: new.cpus, ..old.clone() }),
        ("memory", Shape { memory: new.memory, ..old.clone() }),
        ("cpuModel", Shape { cpu_model: new.cpu_model.clone(), ..old.clone() }),
        ("devices", Shape { devices: new.devices.clone(), ..old.clone() }),
        ("disk", Shape { disk: new.disk, ..old.clone() }),
        ("volumes", Shape { volumes: new.volumes.clone(), ..old.clone() }),
    ];
    parts
        .into_iter()
        .filter(|(_, one_change)| old.must_restart_for(one_change))
        .map(|(name, _)| name)
        .collect()
}
