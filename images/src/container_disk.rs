//! Finds which layer of a registry's image holds the disk.
//!
//! That layer is then pulled as any other file, and its digest names the entry. Only where the layer
//! alone would give another disk, as when a later one removes one of its two, does the manifest's.

use jiff::Timestamp;
use nodeboot_api::{Cause, Digest, Reason, digest_of};

use crate::{
    Content,
    cache::{Grant, LastSeen},
    download::Download,
    expected::Expected,
    origin::{Layers, Origin},
    pull::Pull,
    stream::{Applied, LayerDisk, Overlay, Unpack},
};

/// What to download.
pub(crate) struct Target {
    pub origin: Origin,
    pub by_manifest: Option<ByManifest>,
}

/// A disk that its layer's digest does not identify.
pub(crate) struct ByManifest {
    pub digest: Digest,
    /// In the layer. Absent when the entry is cached already.
    pub path: Option<String>,
}

impl Pull<'_> {
    /// `largest` is the origin of the largest layer. A digest that names a layer selects it.
    pub(crate) fn select_layer(
        &self,
        largest: Origin,
        layers: &Layers,
        held_to: Option<&Digest>,
    ) -> Result<Target, Cause> {
        let plain = |origin: &Origin| Target { origin: origin.clone(), by_manifest: None };
        let named = |digest: &Digest| {
            layers.all.iter().find(|layer| layer.digest.as_ref() == Some(digest)).map(plain)
        };
        if let Some(target) = held_to.and_then(named) {
            return Ok(target);
        }
        if !layers.are_changesets || self.request.content != Content::Image {
            return Ok(plain(&largest));
        }
        let (grant, member) = (Grant::new(largest.public, &self.request.requester), self.member);
        let note =
            format!("layers {grant:?} {} {} {member:?}", largest.location(), layers.manifest);
        let remembered = || {
            let digest = self.cache.last_seen(&note)?.digest;
            let is_cached = || self.open(&digest).is_some() && self.request.signed.is_none();
            named(&digest).or_else(|| {
                let by_manifest = Some(ByManifest { digest: digest.clone(), path: None });
                is_cached().then(|| Target { origin: largest.clone(), by_manifest })
            })
        };
        if let Some(target) = remembered() {
            return Ok(target);
        }
        // So that pulls which start together read the layers once.
        let turn = self.cache.claim(&digest_of([&note]), self.progress)?;
        let selected = remembered().map(Ok).unwrap_or_else(|| {
            let target = match self.apply_layers(layers)? {
                Some(LayerDisk { layer, path }) => Target {
                    origin: layers.all[layer].clone(),
                    by_manifest: path.map(|path| ByManifest {
                        digest: layers.manifest.clone(),
                        path: Some(path),
                    }),
                },
                None => plain(&largest),
            };
            if let Some(digest) = target.entry_digest().cloned() {
                let seen = LastSeen { digest, validator: None, at: Timestamp::now() };
                self.cache.remember(&note, &seen);
            }
            Ok(target)
        });
        turn.discard();
        selected
    }

    /// Leaves the disk's layer as an unfinished download, which the pull then takes up.
    fn apply_layers(&self, layers: &Layers) -> Result<Option<LayerDisk>, Cause> {
        self.options.download_limit().admit(layers.size)?;
        let mut overlay = Overlay::new(Unpack::new(self.options, self.member));
        let outcome = 'read: {
            for (index, layer) in layers.all.iter().enumerate() {
                match self.apply_layer(layer, &mut overlay) {
                    Ok(Applied::NoTar) => break 'read Ok(None),
                    Ok(Applied::Changeset) => {}
                    Err(cause) => break 'read Err(cause.about(format!("layer {}", index + 1))),
                }
            }
            overlay.boot_disk().map(Some)
        };
        let kept = match &outcome {
            Ok(Some(disk)) => layers.all[disk.layer].digest.as_ref(),
            Err(cause) if !matches!(cause.reason, Reason::OriginUnreachable | Reason::Stopped) => {
                None
            }
            _ => return outcome,
        };
        for layer in layers.all.iter().filter(|layer| layer.digest.as_ref() != kept) {
            // One that another pull is using is left to that.
            if let Ok(partial) = self.claim_layer(layer, &|_| false) {
                partial.discard();
            }
        }
        outcome
    }

    fn apply_layer(&self, layer: &Origin, overlay: &mut Overlay) -> Result<Applied, Cause> {
        let cached = layer.digest.as_ref().and_then(|digest| self.with_download(digest));
        if let Some(path) = cached.as_ref().and_then(|entry| entry.download()) {
            return overlay.apply(&path);
        }
        let partial = self.claim_layer(layer, self.progress)?;
        let expected = Expected { digest: layer.digest.clone(), signature: None };
        let download = Download { unpack: None, ..self.download(&expected) };
        let applied = download
            .transfer(&partial, self.origins, layer, None)
            .and_then(|_| overlay.apply(&partial.download()));
        partial.pause();
        applied
    }
}

impl Target {
    /// The digest that the entry will have, where a registry has told it.
    pub fn entry_digest(&self) -> Option<&Digest> {
        self.by_manifest.as_ref().map(|by| &by.digest).or(self.origin.digest.as_ref())
    }
}
