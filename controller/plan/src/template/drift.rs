//! How an instance's VM differs from what is declared.

use nodeboot_api::{
    ConditionType, NodeInstance, OnSecretChange, REPLACE_ANNOTATION, Reason, Shape,
};

use super::Template;
use crate::Snapshot;

/// What it takes for an instance to become what is declared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Required {
    Nothing,
    Restart,
    Replace,
}

impl Template<'_> {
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
}

pub(crate) fn replacement_requested(instance: &NodeInstance) -> bool {
    let asked = instance.metadata.annotations.as_ref().and_then(|all| all.get(REPLACE_ANNOTATION));
    asked.is_some_and(|asked| asked.parse() == Ok(instance.spec.incarnation))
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
