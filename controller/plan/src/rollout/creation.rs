//! Creates the missing instances, bound where they fit, and places those that did not fit before.

use nodeboot_api::{Cause, Key, Kind, NodeInstance, Reason, Vm};

use super::{ConfigPlanner, baking, instances};
use crate::{Write, model::target::Verb};

impl<'a> ConfigPlanner<'_, 'a> {
    pub fn create(&mut self, staying: &[&NodeInstance]) {
        let (snapshot, config) = (self.builder.snapshot, self.template.config);
        let own = Key::of(config);
        if snapshot.kubernetes.uninstalling
            || snapshot.kubernetes.terminating.contains(&own.namespace)
            || self.has_pending_writes
        {
            return;
        }
        for old in staying.iter().filter(|instance| instance.spec.host.is_empty()) {
            if !self.builder.has_room(&own, Verb::Update) {
                break;
            }
            let mut instance = NodeInstance::clone(old);
            instances::follow(&mut instance, config);
            match self.schedule(&mut instance) {
                Ok(()) => self.builder.push(Write::Update(instance.into())),
                Err(cause) => instances::report_unplaced(self.builder, old, cause),
            }
        }
        for ordinal in 0..config.settings().replicas.0 {
            let key = config.instance_key(ordinal);
            if snapshot.objects.instances.contains_key(&key) {
                continue;
            }
            if let Some(cause) = self.template.awaited_lease(self.builder, ordinal) {
                self.summary.awaited_lease.get_or_insert(cause.about(key));
                continue;
            }
            if !self.builder.has_room(&own, Verb::Create) {
                return;
            }
            if snapshot.objects.unreadable.contains(&(Kind::NodeInstance, key.clone())) {
                let message = format!("NodeInstance {key} cannot be decoded");
                self.summary.blocked = Some(Cause::new(Reason::Unreadable, message));
                continue;
            }
            let mut instance = instances::unbound(&snapshot.settings.site, config, ordinal);
            // One that fits nowhere is made all the same, and then says why.
            let _ = self.schedule(&mut instance);
            self.builder.push(Write::Create(instance.into()));
        }
    }

    fn schedule(&mut self, instance: &mut NodeInstance) -> Result<(), Cause> {
        let ordinal = instance.spec.ordinal;
        // First, so that no room is reserved for a VM that has no address.
        self.template.interfaces(self.builder, ordinal)?;
        if self.template.awaits_bake() {
            return Err(Cause::new(Reason::Baking, "waiting for its image to be baked"));
        }
        if !self.pins.admits(ordinal) {
            let why = "waiting for another replica to resolve the image's digest";
            return Err(Cause::new(Reason::Pending, why));
        }
        let bound = self.place(ordinal).and_then(|host| self.bind(instance, host));
        bound.inspect_err(|_| self.pins.withdraw(ordinal)).map_err(|cause| {
            let lacks_room = matches!(cause.reason, Reason::Unschedulable | Reason::QuotaExceeded);
            match baking::bake_configs(self.builder.snapshot, self.template.config).next() {
                Some(_) if lacks_room => Cause::new(
                    Reason::Pending,
                    format!("waiting for its bake VM to go, as {}", cause.message),
                ),
                _ => cause,
            }
        })
    }

    /// Chooses a host for a new VM, and reserves its resources.
    pub fn place(&mut self, ordinal: u32) -> Result<&'a str, Cause> {
        let image = self.template.files(self.pins.pin.as_ref()).0.known_digest();
        let namespace = Key::of(self.template.config).namespace;
        let holders = image.map(|image| self.sharing.holders(&image, &namespace));
        self.scheduler.place(
            self.template,
            ordinal,
            &mut self.siblings,
            &holders.unwrap_or_default(),
        )
    }

    pub fn bind(&mut self, instance: &mut NodeInstance, host: &'a str) -> Result<(), Cause> {
        let (ordinal, pin) = (instance.spec.ordinal, self.pins.pin.as_ref());
        let host_key = self.builder.snapshot.host_key(host).unwrap_or_default();
        let vm = self.template.vm(self.builder, ordinal, host_key, pin, None, &[])?;
        instance.spec.backup = self.template.backup(self.builder, host_key, None)?;
        self.name_sources(instance, host, &vm);
        (instance.spec.host, instance.spec.vm) = (host.to_owned(), Some(vm));
        Ok(())
    }

    pub fn name_sources(&mut self, instance: &mut NodeInstance, host: &'a str, vm: &Vm) {
        let (namespace, init_file) = (Key::of(instance).namespace, vm.init_file.as_ref());
        instance.spec.sources = self.sharing.sources(host, &namespace, &vm.image, init_file);
    }
}
