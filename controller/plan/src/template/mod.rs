//! Turns a NodeConfig into the VM that each of its instances should run.

mod drift;
mod features;
mod references;
mod refusal;
pub(crate) mod revision;
mod sealing;
mod shape;
mod size;

use std::collections::BTreeMap;

use nodeboot_api::{
    Artifact, BakedImage, Cause, Container, Digest, Interface, Key, NodeConfig, Pin, Pinned,
    Reason, Vm, VmContainer, VmStatus,
};

pub(crate) use self::{
    drift::{Required, replacement_requested},
    refusal::refusal,
};
use self::{features::Features, sealing::seal};
use crate::{
    Snapshot,
    builder::PlanBuilder,
    elision, networks,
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
}

fn recorded_bake(config: &NodeConfig) -> Option<BakedImage> {
    let mut new = BakedImage::default();
    new.inputs = revision::of_bake(config)?;
    let mut recorded = config.status.iter().flat_map(|status| &status.bakes);
    Some(recorded.find(|one| one.inputs == new.inputs).cloned().unwrap_or(new))
}

fn pinned(from: &Artifact, digest: Option<&Digest>) -> Pinned {
    Pinned { digest: digest.filter(|_| from.given_digest().is_none()).cloned(), from: from.clone() }
}
