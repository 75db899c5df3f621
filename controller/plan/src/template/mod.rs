//! Turns a NodeConfig into the VM that each of its instances should run.

mod features;
mod references;
pub(crate) mod revision;
mod size;

use std::collections::BTreeMap;

use nodeboot_api::{
    Artifact, Attachment, BackupTarget, BakedImage, Cause, ConditionType, Container, Digest,
    ExposureSpec, Interface, Key, NodeConfig, NodeInstance, OnForeignData, OnSecretChange,
    PRIVILEGED_LABEL, Payload, Pin, Pinned, REPLACE_ANNOTATION, Reason, Sealed, Settings, Shape,
    Size, Vm, VmContainer, VmStatus, VolumeId,
};
use serde::Serialize;

use self::features::Features;
use crate::{
    Snapshot,
    builder::PlanBuilder,
    elision,
    model::snapshot::in_namespace,
    networks,
    nodes::join,
    storage::adoption::{self, Adoption},
};

pub(crate) struct Template<'a> {
    pub config: &'a NodeConfig,
    /// The revision, leaving out each instance's own networks.
    pub id: String,
    /// What is on record of its `bake`, if it has one.
    pub bake: Option<BakedImage>,
    pub features: Features,
    pub adoptions: BTreeMap<Key, Adoption>,
    resolved: references::Resolved,
    ssh_keys: Vec<String>,
    ssh_keys_digest: String,
    /// The keys and files of its VMs, as they are in an elided instance.
    elided: Vm,
}

/// What it takes for an instance to become what is declared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Required {
    Nothing,
    Restart,
    Replace,
}

/// Why nothing of a NodeConfig can be acted on, if that is so.
pub(crate) fn refusal(snapshot: &Snapshot, config: &NodeConfig) -> Option<Cause> {
    let problems: Vec<String> = config.problems().iter().map(ToString::to_string).collect();
    if !problems.is_empty() {
        return Some(Cause::new(Reason::Invalid, problems.join("; ")));
    }
    if let Some(why) =
        join::why_cannot_join(snapshot).filter(|_| config.settings().join_cluster.is_some())
    {
        return Some(Cause::new(Reason::Invalid, why));
    }
    let namespace = Key::of(config).namespace;
    let wanted = privileged_feature(config).filter(|_| !snapshot.is_privileged(&namespace))?;
    let message =
        format!("{wanted} needs the label {PRIVILEGED_LABEL}=true on namespace {namespace}");
    Some(Cause::new(Reason::NotPrivileged, message))
}

/// The first setting of this NodeConfig that needs a privileged namespace.
fn privileged_feature(config: &NodeConfig) -> Option<&'static str> {
    let settings = config.settings();
    let networks = || settings.networks.iter().flatten();
    let exposes =
        |test: fn(&ExposureSpec) -> bool| settings.services.iter().any(|s| test(&s.expose));
    let wants = [
        ("joinCluster", settings.join_cluster.is_some()),
        (
            "adopting a volume",
            settings.volumes.iter().any(|one| one.on_foreign_data == OnForeignData::Adopt),
        ),
        ("a bridge", networks().any(|network| network.bridge.is_some())),
        ("creating a network", networks().any(|network| network.address_prefix.is_some())),
        (
            "a fixed address or MAC",
            networks().any(|n| !n.addresses.is_empty() || !n.macs.is_empty()),
        ),
        ("a floating address", exposes(|expose| expose.floating_address.is_some())),
        ("a fixed port", exposes(|expose| expose.port.is_some())),
        (
            "a host name",
            exposes(|expose| !expose.hostname.is_empty() || !expose.tls.hostnames.is_empty()),
        ),
        (
            "a relay address",
            exposes(|expose| !expose.ingress_address.is_empty() || !expose.ingress_dial.is_empty()),
        ),
    ];
    wants.into_iter().find_map(|(what, wanted)| wanted.then_some(what))
}

impl<'a> Template<'a> {
    /// Fails if a Secret or a network is missing, its instances would be too large, or data would be at risk.
    pub fn new(snapshot: &Snapshot, config: &'a NodeConfig) -> Result<Self, Cause> {
        let settings = config.settings();
        networks::interfaces::refusal(snapshot, config).map_or(Ok(()), Err)?;
        let mut template = Self {
            config,
            id: revision::of_template(config),
            bake: recorded_bake(config),
            features: Features::needed_by(config),
            resolved: references::resolve(snapshot, config)?,
            adoptions: adoption::adoptions(snapshot, config)?,
            ssh_keys: settings.ssh_authorized_keys.iter().map(|key| key.trim().into()).collect(),
            ssh_keys_digest: VmStatus::digest_of_keys(&settings.ssh_authorized_keys),
            elided: Vm::default(),
        };
        let (image, init_file) = template.files(None);
        template.elided = Vm {
            image,
            init_file,
            ssh_authorized_keys: template.ssh_keys.clone(),
            interfaces: revision::interfaces(settings, 0),
            shape: template.shape(snapshot, 0),
            containers: template.containers(None),
            ..Vm::default()
        };
        elision::elide_vm(&mut template.elided);
        size::check(config, &template.resolved.payload, &template.elided)?;
        let mut ordinals = snapshot.ordinals_in_use(config).into_iter();
        ordinals.find_map(|ordinal| template.shrinkage(snapshot, ordinal)).map_or(Ok(template), Err)
    }

    pub fn revision(&self, ordinal: u32) -> String {
        revision::of_instance(&self.id, &revision::interfaces(self.config.settings(), ordinal))
    }

    pub fn interfaces(&self, builder: &PlanBuilder, ordinal: u32) -> Result<Vec<Interface>, Cause> {
        let declared = revision::interfaces(self.config.settings(), ordinal);
        networks::interfaces::with_leases(builder, &self.config.instance_key(ordinal), declared)
    }

    /// Its address is being recorded, or a host has yet to release it.
    pub fn awaited_lease(&self, builder: &PlanBuilder, ordinal: u32) -> Option<Cause> {
        self.config.settings().node_networks().next()?;
        self.interfaces(builder, ordinal).err().filter(|cause| cause.reason == Reason::Pending)
    }

    pub fn baked_image(&self) -> Option<Pinned> {
        Some(Pinned::baked(&Key::of(self.config), self.bake.as_ref()?.digest.as_ref()?))
    }

    pub fn awaits_bake(&self) -> bool {
        self.bake.as_ref().is_some_and(|bake| bake.digest.is_none())
    }

    /// Names its files to a host that pre-warms them. An image that is baked again is another file.
    pub fn files_id(&self) -> String {
        let baked = self.bake.as_ref().and_then(|bake| bake.digest.as_ref());
        baked.map_or_else(|| self.id.clone(), |digest| format!("{}+{digest}", self.id))
    }

    /// Whether any file is named by less than its digest.
    pub fn needs_pin(&self) -> bool {
        let containers = self.config.settings().containers.iter().map(Container::artifact);
        self.config
            .artifacts()
            // Only the bake VM boots the OS image.
            .skip(self.bake.is_some().into())
            .cloned()
            .chain(containers)
            .any(|artifact| artifact.given_digest().is_none())
    }

    pub fn shape(&self, snapshot: &Snapshot, ordinal: u32) -> Shape {
        let settings = self.config.settings();
        let attachments = settings.volumes.iter().map(|volume| {
            let id = VolumeId {
                site: snapshot.settings.site.clone(),
                instance: self.config.instance_key(ordinal),
                name: volume.name.clone(),
            };
            let record = snapshot.objects.volumes.get(&id.key());
            Attachment {
                adopt_from: self.adoptions.get(&id.key()).map(|from| from.site.clone()),
                name: id.name,
                restore: volume
                    .restore
                    .clone()
                    .filter(|_| !record.is_some_and(|one| one.has_existed())),
                size: volume.size,
                // Data is never moved: a volume stays in the pool that it was made in.
                pool: record
                    .filter(|r| r.has_existed())
                    .map_or(&volume.pool, |r| &r.spec.pool)
                    .clone(),
                exists: record.is_some_and(|record| record.has_existed()),
            }
        });
        let mut devices = Vec::from_iter(settings.devices.iter().map(|one| one.name.clone()));
        devices.sort();
        Shape {
            devices,
            cpus: settings.cpus.0,
            cpu_model: settings.cpu_model.clone(),
            memory: settings.memory(),
            disk: settings
                .disk
                .or_else(|| disk_under_quota(snapshot, &self.config.instance_key(ordinal))),
            volumes: attachments.collect(),
        }
    }

    /// Whether the instance's VM was made before a value that it uses changed.
    pub fn is_stale(&self, instance: &NodeInstance) -> bool {
        instance.built().is_some_and(|built| {
            built.incarnation == instance.spec.incarnation && built.values != self.resolved.values
        })
    }

    /// A setting that reaches only new VMs, and has changed since this instance's was made.
    pub fn stale_setting(&self, instance: &NodeInstance) -> Option<&'static str> {
        let built =
            instance.built().filter(|built| built.incarnation == instance.spec.incarnation)?;
        let joins = instance.spec.vm.as_ref()?.join.is_some();
        if built.ssh_keys.as_ref().is_some_and(|keys| *keys != self.ssh_keys_digest) {
            Some("sshAuthorizedKeys")
        } else {
            (joins != self.config.settings().join_cluster.is_some()).then_some("joinCluster")
        }
    }

    /// Whether a VM that was made with these values is to be replaced for that.
    pub fn replaces_for(&self, values: &str) -> bool {
        self.config.settings().update.on_secret_change == OnSecretChange::Replace
            && values != self.resolved.values
    }

    pub fn need(&self, snapshot: &Snapshot, instance: &NodeInstance) -> Required {
        let Some(vm) = &instance.spec.vm else { return Required::Nothing };
        let current =
            instance.built().filter(|built| built.incarnation == instance.spec.incarnation);
        if vm.revision != self.revision(instance.spec.ordinal)
            || replacement_requested(instance)
            || self.config.is_a_bake() && is_worth_baking_again(instance)
            || current.is_some_and(|built| self.replaces_for(&built.values))
        {
            return Required::Replace;
        }
        // The host knows how large an unset `disk` turned out.
        let disk = vm.shape.disk.max(instance.built().and_then(|built| built.shape.disk));
        let has = Shape { disk, ..vm.shape.clone() };
        if has.must_restart_for(&self.shape(snapshot, instance.spec.ordinal)) {
            Required::Restart
        } else {
            Required::Nothing
        }
    }

    /// Why a disk of this ordinal would have to shrink, if one would.
    fn shrinkage(&self, snapshot: &Snapshot, ordinal: u32) -> Option<Cause> {
        let (key, settings) = (self.config.instance_key(ordinal), self.config.settings());
        let refused = |what: String, has, wanted| {
            let message = format!("{what} of {key} is {has} and cannot shrink to {wanted}");
            Some(Cause::new(Reason::ShrinkRefused, message))
        };
        for volume in &settings.volumes {
            let record = snapshot.volume(&key, &volume.name).filter(|record| record.has_existed());
            if let Some(record) = record.filter(|record| record.spec.size > volume.size) {
                return refused(format!("volume {}", volume.name), record.spec.size, volume.size);
            }
        }
        let instance =
            snapshot.objects.instances.get(&key).filter(|instance| !instance.is_leaving())?;
        let built =
            instance.built().filter(|built| built.incarnation == instance.spec.incarnation)?;
        let (has, wanted) = (built.shape.disk?, settings.disk?);
        let kept = self.need(snapshot, instance) != Required::Replace;
        if kept && wanted < has { refused("the disk".into(), has, wanted) } else { None }
    }

    /// The image and the external init file.
    pub fn files(&self, pin: Option<&Pin>) -> (Pinned, Option<Pinned>) {
        let (fields, init_pin) = (&self.config.spec, pin.and_then(|pin| pin.init_file.as_ref()));
        let image = fields.os_image.as_ref().map(|from| pinned(from, pin.map(|pin| &pin.image)));
        (
            self.baked_image().or(image).unwrap_or_default(),
            fields.external_init_file.as_ref().map(|from| pinned(from, init_pin)),
        )
    }

    pub fn containers(&self, pin: Option<&Pin>) -> Vec<VmContainer> {
        let containers = self.config.settings().containers.iter().enumerate();
        let held = |(index, container): (usize, &Container)| VmContainer {
            name: container.name.clone(),
            image: pinned(&container.artifact(), pin.and_then(|pin| pin.containers.get(index))),
            volume_mounts: container.volume_mounts.clone(),
        };
        containers.map(held).collect()
    }

    /// The VM for one instance. `same` is how that very VM was last described, if it has been.
    /// What is already sealed in `previous` is not sealed again.
    pub fn vm(
        &self,
        builder: &PlanBuilder,
        ordinal: u32,
        host_key: &str,
        pin: Option<&Pin>,
        same: Option<&Vm>,
        previous: &[Option<&Vm>],
    ) -> Result<Vm, Cause> {
        let (settings, revision) = (self.config.settings(), self.revision(ordinal));
        let interfaces = self.interfaces(builder, ordinal)?;
        let same = same.filter(|vm| vm.revision == revision);
        let join = match same {
            Some(vm) => vm.join.clone(),
            None => join::begin(builder, self.config, ordinal),
        };
        let alike =
            previous.iter().flatten().filter(|vm| vm.revision == revision && vm.join == join);
        let payload = || {
            let mut payload = self.resolved.payload.clone();
            payload.variables.extend(
                join.iter().flat_map(|join| join::variables(builder.snapshot, settings, join)),
            );
            payload
        };
        let sealed = seal(
            builder,
            host_key,
            (&self.resolved.values, &self.resolved.credentials),
            alike.map(|vm| &vm.sealed),
            payload,
        )?;
        // What an earlier VM has in elided form is given in that form, so that the two compare equal.
        let known = || previous.iter().flatten();
        let Vm { image, init_file, ssh_authorized_keys: elided_keys, .. } = &self.elided;
        let file = |declared: Option<&Artifact>, elided: Option<&Pinned>, digest| {
            let elided = &elided?.from;
            let mut files = known().flat_map(|vm| [&vm.image].into_iter().chain(&vm.init_file));
            Some(pinned(
                if files.any(|file| file.from == *elided) { elided } else { declared? },
                digest,
            ))
        };
        let fields = &self.config.spec;
        let image = match &self.bake {
            None => file(fields.os_image.as_ref(), Some(image), pin.map(|pin| &pin.image)),
            // While it is baked again, a VM of this revision keeps the one that it has.
            Some(_) => self.baked_image().or(same.map(|vm| vm.image.clone())),
        };
        let image = image.ok_or_else(|| Cause::new(Reason::Baking, "waiting for its image"))?;
        let init_pin = pin.and_then(|pin| pin.init_file.as_ref());
        let init_file = file(fields.external_init_file.as_ref(), init_file.as_ref(), init_pin);
        let has_keys = known().any(|vm| vm.ssh_authorized_keys == *elided_keys);
        Ok(Vm {
            revision,
            image,
            init_file,
            init_format: settings.init_format,
            sealed,
            firmware: settings.firmware,
            tpm: settings.tpm,
            interfaces,
            shape: self.shape(builder.snapshot, ordinal),
            ssh_authorized_keys: if has_keys { elided_keys } else { &self.ssh_keys }.clone(),
            join,
            containers: self.containers(pin),
        })
    }

    /// Where a host is to back its instance up. `earlier` is not sealed again if it is still right.
    pub fn backup(
        &self,
        builder: &PlanBuilder,
        host_key: &str,
        earlier: Option<&BackupTarget>,
    ) -> Result<Option<Box<BackupTarget>>, Cause> {
        let Some((policy, (payload, digest))) =
            self.config.settings().backup.as_ref().zip(self.resolved.backup.as_ref())
        else {
            return Ok(None);
        };
        let earlier = earlier.map(|target| &target.sealed).into_iter();
        let sealed = seal(builder, host_key, ("", digest), earlier, || payload)?;
        Ok(Some(Box::new(BackupTarget {
            repository: policy.repository.clone(),
            keep: policy.keep,
            sealed,
        })))
    }

    /// The files' credentials alone, for a host that is to run no VM of them.
    pub fn credentials(
        &self,
        builder: &PlanBuilder,
        host_key: &str,
        earlier: Option<&Sealed>,
    ) -> Result<Option<Sealed>, Cause> {
        let payload = || {
            let mut payload =
                Payload { init_file: None, variables: Vec::new(), ..self.resolved.payload.clone() };
            payload
                .containers
                .iter_mut()
                .for_each(|one| (one.command, one.variables) = <_>::default());
            payload
        };
        let needed = !self.resolved.credentials.is_empty();
        let digests = ("", self.resolved.credentials.as_str());
        needed.then(|| seal(builder, host_key, digests, earlier.into_iter(), payload)).transpose()
    }
}

fn recorded_bake(config: &NodeConfig) -> Option<BakedImage> {
    let mut new = BakedImage::default();
    new.inputs = revision::of_bake(config)?;
    let mut recorded = config.status.iter().flat_map(|status| &status.bakes);
    Some(recorded.find(|one| one.inputs == new.inputs).cloned().unwrap_or(new))
}

/// It went down before its script ended, as in a power cut. A script that reboots would do so each time.
fn is_worth_baking_again(instance: &NodeInstance) -> bool {
    const MOST_TRIES: u32 = 3;
    let (incarnation, status) = (instance.spec.incarnation, instance.status.as_ref());
    let ready = status.and_then(|status| status.conditions.cause(ConditionType::Ready));
    incarnation < MOST_TRIES
        && instance.built().is_some_and(|built| built.incarnation == incarnation)
        && ready.is_some_and(|cause| cause.reason == Reason::InitInterrupted)
}

/// Under a quota on storage an image does not decide the disk's size, or it would get around the quota.
fn disk_under_quota(snapshot: &Snapshot, instance: &Key) -> Option<Size> {
    in_namespace(&snapshot.kubernetes.quotas, &instance.namespace)
        .find_map(|(_, quota)| quota.storage)?;
    let instance = snapshot.objects.instances.get(instance);
    let asked = instance.and_then(|one| one.spec.vm.as_ref()?.shape.disk);
    asked.max(instance.and_then(|one| one.built()?.shape.disk)).max(Some(Settings::DEFAULT_DISK))
}

/// Takes one of `earlier` if it has the same recipient, and the same digests of its content.
fn seal<'s, T: Serialize>(
    builder: &PlanBuilder,
    host_key: &str,
    (values, credentials): (&str, &str),
    mut earlier: impl Iterator<Item = &'s Sealed>,
    payload: impl FnOnce() -> T,
) -> Result<Sealed, Cause> {
    let recipient = Sealed::recipient_of(host_key);
    let is_current = |one: &&Sealed| {
        one.recipient == recipient && one.values == values && one.credentials == credentials
    };
    if let Some(sealed) = earlier.find(is_current) {
        return Ok(sealed.clone());
    }
    let ciphertext =
        builder.crypto.seal(host_key, &references::plaintext(&payload())?).map_err(|why| {
            Cause::new(Reason::HostError, format!("its host's key is unusable: {why}"))
        })?;
    Ok(Sealed { recipient, values: values.into(), credentials: credentials.into(), ciphertext })
}

fn pinned(from: &Artifact, digest: Option<&Digest>) -> Pinned {
    Pinned { digest: digest.filter(|_| from.given_digest().is_none()).cloned(), from: from.clone() }
}

pub(crate) fn replacement_requested(instance: &NodeInstance) -> bool {
    let asked = instance.metadata.annotations.as_ref().and_then(|all| all.get(REPLACE_ANNOTATION));
    asked.is_some_and(|asked| asked.parse() == Ok(instance.spec.incarnation))
}
