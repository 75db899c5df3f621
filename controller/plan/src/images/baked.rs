//! Has hosts hold a baked image, by pre-warming it alone, and tells from their reports whether a copy is left.

use std::collections::BTreeSet;

use nodeboot_api::{
    Digest, Feature, Key, NextStatus, NodeConfig, NodeHost, NodeInstance, Pinned, Prewarm, Reason,
};

use super::{prewarm, sharing::Sharing};
use crate::{Snapshot, builder::PlanBuilder, liveness};

/// Such an order is named by its image, and not by a revision.
pub(crate) fn is_a_hold(order: &Prewarm) -> bool {
    order.image.baked_digest().is_some_and(|digest| digest.to_string() == order.template)
}

/// The host has no copy of a baked image, and got none from those that it was to ask.
pub(crate) fn is_missing(files: &NextStatus) -> bool {
    files.failure.as_ref().is_some_and(|cause| cause.reason == Reason::BakedImageMissing)
}

/// A bake VM's image, until its host's own status can be expected to list that.
pub(crate) fn just_baked<'a>(
    snapshot: &Snapshot,
    instance: &'a NodeInstance,
) -> Option<&'a Digest> {
    let digest = instance.status.as_ref()?.baked.as_ref().filter(|_| !instance.is_leaving())?;
    let (name, status) = (digest.to_string(), snapshot.host(&instance.spec.host)?.status.as_ref()?);
    status
        .prewarm
        .iter()
        .all(|report| report.template != name || !is_missing(&report.files))
        .then_some(digest)
}

/// For a NodeConfig that cannot be planned, so that its image is not collected meanwhile.
pub(crate) fn keep_holding(builder: &mut PlanBuilder, config: &NodeConfig) {
    let (snapshot, key) = (builder.snapshot, Key::of(config));
    for (name, host) in snapshot.objects.hosts.iter().filter(|_| config.settings().bake.is_some()) {
        for order in host.spec.prewarm.iter().filter(|one| one.config == key && is_a_hold(one)) {
            builder.host_spec(&name.name).prewarm.push(order.clone());
        }
    }
}

pub(crate) enum Copies {
    /// A host that is heard from holds it.
    Held,
    /// One may have it, and has yet to say.
    Unconfirmed,
    /// Only hosts that are silent have it, such as this one.
    OutOfReach(String),
    Lost,
}

pub(crate) struct Holder<'p, 'a> {
    pub builder: &'p mut PlanBuilder<'a>,
    pub sharing: &'p mut Sharing<'a>,
    pub config: Key,
}

impl<'a> Holder<'_, 'a> {
    /// The hosts that have it in their cache, and have not been given up.
    pub fn cached_on(&mut self, digest: &Digest) -> Vec<&'a str> {
        // No change to a host's list of images has anything planned.
        self.builder.plan_again();
        let (snapshot, holders) =
            (self.builder.snapshot, self.sharing.holders(digest, &self.config.namespace));
        let is_not_lost = |name: &&str| {
            snapshot.host(name).is_some_and(|host| !liveness::is_lost(self.builder, host))
        };
        holders.into_iter().filter(is_not_lost).collect()
    }

    /// Orders it held by these hosts, and by those that hold it already.
    pub fn hold(&mut self, digest: &Digest, mut names: BTreeSet<&'a str>) -> Copies {
        let (snapshot, config, template) =
            (self.builder.snapshot, self.config.clone(), digest.to_string());
        let earlier = |host: &'a NodeHost| {
            host.spec.prewarm.iter().find(|one| one.config == config && one.template == template)
        };
        let hosts = snapshot.objects.hosts.iter();
        let holding = hosts
            .filter(|(_, host)| earlier(host).is_some() || snapshot.settings.cluster.is_none());
        names.extend(holding.map(|(key, _)| key.name.as_str()));
        if names.is_empty() {
            names.extend(self.cached_on(digest));
        }

        let (image, mut is_held, mut may_be_held) = (Pinned::baked(&config, digest), false, false);
        let hosts = names.into_iter().filter_map(|name| Some((name, snapshot.host(name)?)));
        for (name, host) in hosts.filter(|(_, host)| host.has(Feature::Baking)) {
            let files = prewarm::report(host, &config, &template);
            let is_stuck = files.is_some_and(is_missing);
            is_held |= !host.is_silent() && files.is_some_and(|files| files.ready);
            may_be_held |= !host.is_silent() && files.is_none_or(|files| files.failure.is_none());
            if is_stuck {
                self.builder.plan_again();
            }
            let sources = match earlier(host).filter(|_| !is_stuck) {
                Some(order) => order.sources.clone(),
                None => self.sharing.sources(name, &config.namespace, &image, None),
            };
            self.builder.host_spec(name).prewarm.push(Prewarm {
                config: config.clone(),
                template: template.clone(),
                image: image.clone(),
                init_file: None,
                containers: Vec::new(),
                sealed: None,
                sources,
            });
        }
        if is_held || may_be_held {
            return if is_held { Copies::Held } else { Copies::Unconfirmed };
        }
        let cached_on = self.cached_on(digest);
        let is_silent = |name: &&str| snapshot.host(name).is_some_and(NodeHost::is_silent);
        match cached_on.first() {
            None => Copies::Lost,
            Some(name) if cached_on.iter().all(is_silent) => Copies::OutOfReach(name.to_string()),
            Some(_) => Copies::Unconfirmed,
        }
    }
}
