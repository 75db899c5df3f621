//! Creates the missing instances, bound where they fit, and places those that did not fit before.

use nodeboot_api::{Cause, Key, Kind, NodeInstance, Reason, Vm};

use crate::{Write, config::Pass, instances};

impl<'a> Pass<'_, 'a> {
    pub fn create(&mut self) {
        let (world, config) = (self.draft.world, self.template.config);
        if world.uninstalling || world.terminating.contains(&Key::of(config).namespace) {
            return;
        }
        for ordinal in 0..config.settings().replicas.0 {
            let key = config.instance_key(ordinal);
            let existing = world.instances.get(&key);
            let is_dealt_with = |one: &NodeInstance| !one.spec.host.is_empty() || one.is_leaving();
            if existing.is_some_and(is_dealt_with) {
                continue;
            }
            if self.draft.is_full() {
                return;
            }
            if world.unreadable.contains(&(Kind::NodeInstance, key.clone())) {
                let message = format!("NodeInstance {key} cannot be decoded");
                self.summary.blocked = Some(Cause::new(Reason::Invalid, message));
                continue;
            }

            let mut instance = existing
                .cloned()
                .unwrap_or_else(|| instances::unbound(&world.site, config, ordinal));
            instances::follow(&mut instance, config);
            let placed = if self.gate.admits(ordinal) {
                let bound = self.place(ordinal).and_then(|host| self.bind(&mut instance, host));
                bound.inspect_err(|_| self.gate.withdraw(ordinal))
            } else {
                let why = "waiting for another replica to resolve the image's digest";
                Err(Cause::new(Reason::Pending, why))
            };
            match (existing, placed) {
                (None, _) => self.draft.push(Write::Create(instance.into())),
                (Some(_), Ok(())) => self.draft.push(Write::Update(instance.into())),
                (Some(old), Err(cause)) => instances::report_unplaced(self.draft, old, cause),
            }
        }
    }

    /// Chooses a host for a new VM, and books the room.
    pub fn place(&mut self, ordinal: u32) -> Result<&'a str, Cause> {
        let image = self.template.files(self.gate.pin.as_ref()).0.known_digest();
        let namespace = Key::of(self.template.config).namespace;
        let holders = image.map(|image| self.draft.sharing.holders(&image, &namespace));
        self.placer.place(self.template, ordinal, &mut self.siblings, &holders.unwrap_or_default())
    }

    pub fn bind(&mut self, instance: &mut NodeInstance, host: &'a str) -> Result<(), Cause> {
        let (ordinal, pin) = (instance.spec.ordinal, self.gate.pin.as_ref());
        let host_key = self.draft.world.host_key(host).unwrap_or_default();
        let vm = self.template.vm(self.draft, ordinal, host_key, pin, None, &[])?;
        self.name_sources(instance, host, &vm);
        (instance.spec.host, instance.spec.vm) = (host.to_owned(), Some(vm));
        Ok(())
    }

    pub fn name_sources(&mut self, instance: &mut NodeInstance, host: &'a str, vm: &Vm) {
        let (namespace, init_file) = (Key::of(instance).namespace, vm.init_file.as_ref());
        instance.spec.sources = self.draft.sharing.sources(host, &namespace, &vm.image, init_file);
    }
}
