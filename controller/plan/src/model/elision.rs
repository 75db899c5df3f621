//! Lets a controller keep instances without their large fields, so that its memory does not grow
//! with replicas times payload.
//!
//! Each such field is replaced by a placeholder that holds its digest. The planner only compares
//! and copies them. Before an update is sent, [`restore`] puts the values back from the stored object.

use std::collections::BTreeMap;

use nodeboot_api::{NodeInstance, Vm, digest_of};

/// Below this, reading an instance again before each update would cost more than it saves.
const SMALLEST: usize = 4 << 10;
/// No key or armoured text starts with a NUL.
const MARK: &str = "\0elided ";

fn vms(instance: &mut NodeInstance) -> impl Iterator<Item = &mut Vm> {
    instance.spec.vm.iter_mut().chain(instance.spec.next.as_deref_mut())
}

/// Lets `change` replace each large field, given as a list of texts.
fn each_field(vm: &mut Vm, mut change: impl FnMut(&mut Vec<String>)) {
    change(&mut vm.ssh_authorized_keys);
    let files = [&mut vm.image].into_iter().chain(&mut vm.init_file);
    let keys = files.filter_map(|file| Some(&mut file.from.signature.as_mut()?.keys));
    for text in keys.chain([&mut vm.sealed.ciphertext]) {
        let mut list = vec![std::mem::take(text)];
        change(&mut list);
        *text = list.pop().unwrap_or_default();
    }
}

fn placeholder(field: &[String]) -> Option<String> {
    let length: usize = field.iter().map(String::len).sum();
    (length >= SMALLEST).then(|| format!("{MARK}{length} {}", digest_of(field)))
}

pub fn elide(instance: &mut NodeInstance) {
    vms(instance).for_each(elide_vm);
}

pub(crate) fn elide_vm(vm: &mut Vm) {
    each_field(vm, |field| {
        if let Some(placeholder) = placeholder(field) {
            *field = vec![placeholder];
        }
    });
}

fn texts(instance: &NodeInstance) -> impl Iterator<Item = &String> {
    instance.spec.vm.iter().chain(instance.spec.next.as_deref()).flat_map(|vm| {
        let files = [&vm.image].into_iter().chain(&vm.init_file);
        let keys = files.filter_map(|file| Some(&file.from.signature.as_ref()?.keys));
        keys.chain(&vm.ssh_authorized_keys).chain([&vm.sealed.ciphertext])
    })
}

pub fn is_elided(instance: &NodeInstance) -> bool {
    texts(instance).any(|text| text.starts_with(MARK))
}

/// The bytes that its large fields take once they are restored.
pub(crate) fn full_size(instance: &NodeInstance) -> usize {
    let elided = |text: &str| text.strip_prefix(MARK)?.split(' ').next()?.parse().ok();
    texts(instance).map(|text| elided(text).unwrap_or(text.len())).fold(0, usize::saturating_add)
}

/// A placeholder stays where `stored` does not have its value.
pub fn restore(instance: &mut NodeInstance, mut stored: NodeInstance) {
    let mut values = BTreeMap::new();
    for vm in vms(&mut stored) {
        each_field(vm, |field| {
            values.extend(placeholder(field).map(|name| (name, std::mem::take(field))));
        });
    }
    for vm in vms(instance) {
        each_field(vm, |field| {
            if let [text] = &field[..]
                && let Some(value) = values.get(text)
            {
                field.clone_from(value);
            }
        });
    }
}
