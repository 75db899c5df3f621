//! A route's private key: from a Secret, from our own CA, or its own for a relay.

use std::{collections::BTreeSet, fmt::Display};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time};
use kube::{ResourceExt, core::ObjectMeta};
use nodeboot_api::{
    Cause, Exposure, Key, LARGEST_PEM, Mode, NodeHost, Reason, RouteKeys, SealedKeys, digest_of,
};
use nodeboot_trust::{Certificate, Validity};

use super::{endpoints, own_route, wanted::Wanted};
use crate::{Cluster, Snapshot, Write, builder::PlanBuilder};

const CHAIN: &str = "tls.crt";
const KEY: &str = "tls.key";

/// The Secret that holds our CA. It is made when first needed, unless the operator has given one.
pub(super) fn authority_key(snapshot: &Snapshot) -> Key {
    let namespace = snapshot
        .settings
        .cluster
        .as_ref()
        .map_or(Cluster::DEFAULT_NAMESPACE, |cluster| &cluster.namespace);
    Key::new(namespace, "nodeboot-ca")
}

/// What clients must trust, if the Exposure's certificate is from our CA.
pub(super) fn published_ca(snapshot: &Snapshot, exposure: &Exposure) -> Option<String> {
    let is_ours = exposure.spec.has_tls() && exposure.spec.certificate().is_none();
    let chain = is_ours.then(|| read(snapshot, &authority_key(snapshot)))?.ok()?.chain;
    // Somebody may have put the key in the same file.
    Some(chain).filter(|chain| !chain.contains("PRIVATE KEY"))
}

pub(super) enum Source {
    Given(Certificate),
    /// With the names to certify, besides each host's address.
    Authority(Certificate, Vec<String>),
}

impl Source {
    pub fn of(
        builder: &mut PlanBuilder,
        exposure: &Exposure,
        wanted: &Wanted,
    ) -> Result<Option<Self>, Cause> {
        let (snapshot, spec) = (builder.snapshot, &exposure.spec);
        if let Some(key) = wanted.key.as_ref().filter(|_| spec.mode == Mode::Ingress) {
            return Ok(Some(Self::Given(Certificate { chain: String::new(), key: key.to_pem() })));
        }
        if !spec.has_tls() {
            return Ok(None);
        }
        if let Some(secret) = spec.certificate() {
            return Ok(Some(Self::Given(in_date(builder, &secret)?)));
        }
        let secret = authority_key(snapshot);
        if !snapshot.objects.secrets.contains_key(&secret) {
            make_authority(builder, secret)?;
            return Err(Cause::new(Reason::Pending, "making the CA"));
        }
        let given = wanted.route_config.hostnames.iter().chain(&spec.tls.hostnames).cloned();
        let mut seen = BTreeSet::new();
        let names = given
            .chain(endpoints::host_names(snapshot, exposure, &wanted.config))
            .chain(spec.floating_address.map(|address| address.to_string()))
            .filter(|name| seen.insert(name.clone()));
        Ok(Some(Self::Authority(in_date(builder, &secret)?, names.collect())))
    }

    /// What the host has already stays, until its inputs change or it is due for renewal.
    pub fn seal(
        &self,
        builder: &mut PlanBuilder,
        exposure: &Exposure,
        host: &NodeHost,
    ) -> Result<SealedKeys, Cause> {
        let status = host.status.as_ref();
        let host_key = status.map_or("", |status| &status.public_key);
        let (from, mut names) = match self {
            Self::Given(certificate) => (certificate, Vec::new()),
            Self::Authority(certificate, names) => (certificate, names.clone()),
        };
        let is_issued = matches!(self, Self::Authority(..));
        names.extend(
            status
                .and_then(|status| status.address)
                .filter(|_| is_issued)
                .map(|address| address.to_string()),
        );
        let inputs =
            [host_key, &from.chain, &from.key].into_iter().chain(names.iter().map(String::as_str));
        let fingerprint = digest_of(inputs)[..20].to_owned();
        let earlier =
            own_route(host, exposure).and_then(|route| route.door.as_ref()?.keys.as_ref());
        let is_current = |keys: &&SealedKeys| {
            keys.fingerprint == fingerprint
                && keys.renew_at.as_ref().is_none_or(|due| due.0 > builder.now)
        };
        if let Some(keys) = earlier.filter(is_current) {
            keys.renew_at.iter().for_each(|due| builder.wake_at(due.0));
            return Ok(keys.clone());
        }
        let (Certificate { chain, key }, renew_at) = match is_issued {
            true => issue(builder, from, &names)
                .map_err(|error| unusable(&authority_key(builder.snapshot), error))?,
            false => (from.clone(), None),
        };
        let sealed = serde_json::to_vec(&RouteKeys { exposure: exposure.name_any(), key, chain })
            .map_err(|error| error.to_string())
            .and_then(|plain| builder.crypto.seal(host_key, &plain));
        let ciphertext = sealed
            .map_err(|why| Cause::new(Reason::HostError, format!("its key is unusable: {why}")))?;
        Ok(SealedKeys { fingerprint, renew_at, ciphertext })
    }
}

fn issue(
    builder: &PlanBuilder,
    authority: &Certificate,
    names: &[String],
) -> Result<(Certificate, Option<Time>), nodeboot_trust::CertificateError> {
    let leaf = builder.crypto.issue(authority, names, builder.now.into())?;
    let due = Timestamp::try_from(Validity::of(&leaf.chain)?.renew_at());
    Ok((leaf, due.and_then(|due| Timestamp::from_second(due.as_second())).ok().map(Time)))
}

fn make_authority(builder: &mut PlanBuilder, secret: Key) -> Result<(), Cause> {
    let name = format!("nodeboot {}", builder.snapshot.settings.site);
    let authority = builder.crypto.new_authority(&name, builder.now.into());
    let Certificate { chain, key } = authority.map_err(|error| unusable(&secret, error))?;
    let data =
        [(CHAIN, chain), (KEY, key)].map(|(name, pem)| (name.into(), ByteString(pem.into())));
    let metadata =
        ObjectMeta { name: Some(secret.name), namespace: Some(secret.namespace), ..<_>::default() };
    let type_ = Some("kubernetes.io/tls".into());
    builder.push(Write::Create(
        Secret { metadata, data: Some(data.into()), type_, ..<_>::default() }.into(),
    ));
    Ok(())
}

fn in_date(builder: &mut PlanBuilder, secret: &Key) -> Result<Certificate, Cause> {
    let certificate = read(builder.snapshot, secret)?;
    let validity = Validity::of(&certificate.chain).map_err(|error| unusable(secret, error))?;
    let end = Timestamp::try_from(validity.not_after).unwrap_or(Timestamp::MAX);
    if end <= builder.now {
        return Err(unusable(secret, format_args!("its certificate expired at {end}")));
    }
    builder.wake_at(end.min(builder.now + std::time::Duration::from_secs(24 * 3600)));
    Ok(certificate)
}

fn read(snapshot: &Snapshot, secret: &Key) -> Result<Certificate, Cause> {
    let missing = || {
        Cause::new(
            Reason::ReferenceMissing,
            format!("certRef names Secret {secret}, which does not exist"),
        )
    };
    let data = &snapshot.objects.secrets.get(secret).ok_or_else(missing)?.data;
    let text = |name: &str| match data.as_ref().and_then(|data| data.get(name)) {
        None => Err(unusable(secret, format_args!("it has no `{name}`"))),
        Some(pem) if pem.0.len() > LARGEST_PEM => {
            Err(unusable(secret, format_args!("`{name}` is over the limit of 64 KiB")))
        }
        Some(pem) => Ok(String::from_utf8_lossy(&pem.0).trim_start_matches('\u{feff}').to_owned()),
    };
    Ok(Certificate { chain: text(CHAIN)?, key: text(KEY)? })
}

fn unusable(secret: &Key, why: impl Display) -> Cause {
    Cause::new(Reason::BadCertificate, format!("Secret {secret} cannot be used: {why}"))
}
