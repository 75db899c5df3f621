//! Has hosts fetch a NodeConfig's files before any VM needs them there.

use std::collections::BTreeSet;

use nodeboot_api::{Feature, Key, NextStatus, NodeHost, Prewarm, PrewarmStatus, Transfer};

use super::{baked, pins::PinResolver, sharing::Sharing};
use crate::{builder::PlanBuilder, template::Template};

/// What a host says of the files of one revision.
pub(crate) fn report<'h>(
    host: &'h NodeHost,
    config: &Key,
    template: &str,
) -> Option<&'h NextStatus> {
    let mut reports = host.status.as_ref()?.prewarm.iter();
    reports.find(|one| one.config == *config && one.template == template).map(|one| &one.files)
}

pub(crate) fn files_on<'h>(host: &'h NodeHost, template: &Template) -> Option<&'h NextStatus> {
    report(host, &Key::of(template.config), &template.files_id())
}

/// Whether a host has all of a revision's files.
pub(crate) fn has_files(host: &NodeHost, template: &Template) -> bool {
    files_on(host, template).is_some_and(|files| files.ready)
}

pub(crate) struct Prewarmer<'p, 'a> {
    pub builder: &'p mut PlanBuilder<'a>,
    pub sharing: &'p mut Sharing<'a>,
    pub pins: &'p mut PinResolver,
    pub template: &'p Template<'a>,
}

impl<'a> Prewarmer<'_, 'a> {
    fn files_on(&self, host: &str) -> Option<&'a NextStatus> {
        files_on(self.builder.snapshot.host(host)?, self.template)
    }

    pub fn request(&mut self, hosts: BTreeSet<&'a str>) {
        let snapshot = self.builder.snapshot;
        if self.pins.is_open_to_a_host() {
            let resolved =
                hosts.iter().filter_map(|host| self.files_on(host)).find(|one| one.ready);
            self.pins.learn(self.template, resolved);
        }
        let hosts = hosts.into_iter().filter_map(|name| Some((name, snapshot.host(name)?)));
        let is_baked = self.template.bake.is_some();
        let hosts = hosts.filter(|(_, host)| !is_baked || host.has(Feature::Baking));
        // Until the digests are known, one host at most may find them out.
        let most =
            if self.pins.is_resolved() { usize::MAX } else { self.pins.is_open_to_a_host().into() };
        // A daemon of 0.1.0 cannot decode a NodeHost whose entries name a member.
        let names_a_member = self.template.config.artifacts().any(|file| file.member.is_some());
        let hosts = hosts.filter(|(_, host)| !names_a_member || host.has(Feature::ArchiveMember));
        for (name, host) in hosts.filter(|(_, host)| most > 1 || !host.is_silent()).take(most) {
            if let Some(entry) = self.entry(name, host) {
                self.builder.host_spec(name).prewarm.push(entry);
            }
        }
    }

    fn entry(&mut self, name: &'a str, host: &NodeHost) -> Option<Prewarm> {
        let (config, template) = (Key::of(self.template.config), self.template.files_id());
        let earlier =
            host.spec.prewarm.iter().find(|one| one.config == config && !baked::is_a_hold(one));
        let (image, init_file) = self.template.files(self.pins.pin.as_ref());
        let host_key = &host.status.as_ref()?.public_key;
        let kept = earlier.and_then(|one| one.sealed.as_ref());
        let sealed = self.template.credentials(self.builder, host_key, kept).ok()?;
        // A baked image has no origin to fall back on, so other hosts are named.
        let is_stuck = self.files_on(name).is_some_and(baked::is_missing);
        if is_stuck {
            self.builder.plan_again();
        }
        let sources = match earlier.filter(|one| one.template == template && !is_stuck) {
            Some(earlier) => earlier.sources.clone(),
            None => self.sharing.sources(name, &config.namespace, &image, init_file.as_ref()),
        };
        let containers = self
            .template
            .containers(self.pins.pin.as_ref())
            .into_iter()
            .map(|one| one.image)
            .collect();
        Some(Prewarm { config, template, image, init_file, containers, sealed, sources })
    }

    pub fn progress(&self, hosts: &[&str]) -> PrewarmStatus {
        let mut status = PrewarmStatus { hosts: hosts.len() as u32, ..PrewarmStatus::default() };
        for (host, files) in hosts.iter().filter_map(|host| Some((host, self.files_on(host)?))) {
            status.ready += u32::from(files.ready);
            status.failure =
                status.failure.or(files.failure.as_ref().map(|cause| cause.about(host)));
            if let Some(Transfer { bytes, total }) =
                files.image.as_ref().and_then(|one| one.progress)
            {
                let sum = status.progress.get_or_insert(Transfer { bytes: 0, total: Some(0) });
                sum.bytes = sum.bytes.saturating_add(bytes);
                sum.total = sum.total.zip(total).map(|(sum, more)| sum.saturating_add(more));
            }
        }
        status
    }
}
