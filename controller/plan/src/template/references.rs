//! Looks up what a NodeConfig takes from Secrets and ConfigMaps.

use k8s_openapi::ByteString;
use nodeboot_api::{
    Artifact, BackupPayload, BackupPolicy, Cause, ContainerPayload, Credentials, EnvVar, Key,
    KeyRef, Kind, NodeConfig, Payload, Reason, ValueFrom, Variable, decode_init_file, digest_of,
};

use crate::Snapshot;

pub(crate) struct Resolved {
    pub payload: Payload,
    /// Changes when a referenced variable or init does. Empty if there are none.
    pub values: String,
    /// Changes when credentials do. Empty if there are none.
    pub credentials: String,
    /// With a digest that changes when it does.
    pub backup: Option<(BackupPayload, String)>,
}

/// Secret values and, as salt, their objects' UIDs, which those who may not read them cannot see.
#[derive(Default)]
struct Fingerprint(Vec<String>);

impl Fingerprint {
    fn add(&mut self, uid: &Option<String>, name: &str, value: &str) {
        self.0.push(digest_of([uid.as_deref().unwrap_or_default(), name, value]));
    }

    fn finish(mut self) -> String {
        self.0.sort();
        if self.0.is_empty() { String::new() } else { digest_of(self.0)[..20].to_owned() }
    }
}

pub(crate) fn resolve(snapshot: &Snapshot, config: &NodeConfig) -> Result<Resolved, Cause> {
    let (key, fields) = (Key::of(config), &config.spec);
    let (mut values, mut credentials) = (Fingerprint::default(), Fingerprint::default());
    let mut variables = |declared: &[EnvVar]| -> Result<Vec<Variable>, Cause> {
        declared
            .iter()
            .filter_map(|one| variable(snapshot, &key, one, &mut values).transpose())
            .collect()
    };
    let containers = fields.settings.containers.iter().map(|container| {
        Ok(ContainerPayload {
            command: container.command.clone(),
            variables: variables(&container.env)?,
            credentials: credentials_for(
                snapshot,
                &key,
                &Some(container.artifact()),
                &mut credentials,
            )?,
        })
    });
    let containers = containers.collect::<Result<_, Cause>>()?;
    let backup =
        fields.settings.backup.as_ref().map(|policy| backup(snapshot, &key, policy)).transpose()?;
    let variables = variables(&fields.env_vars)?;
    let from = fields.settings.init_from.as_ref().and_then(ValueFrom::reference);
    let init_file = match from {
        Some(from) => init_file(snapshot, &key, from, &mut values)?,
        None => fields.init_file.as_deref().map(decode_init_file),
    };
    let payload = Payload {
        init_file: init_file.map(ByteString),
        init_file_is_secret: from.is_some_and(|(kind, _)| kind == Kind::Secret),
        variables,
        containers,
        image_credentials: credentials_for(snapshot, &key, &fields.os_image, &mut credentials)?,
        init_file_credentials: credentials_for(
            snapshot,
            &key,
            &fields.external_init_file,
            &mut credentials,
        )?,
        namespace: key.namespace,
    };
    Ok(Resolved { payload, values: values.finish(), credentials: credentials.finish(), backup })
}

fn backup(
    snapshot: &Snapshot,
    config: &Key,
    policy: &BackupPolicy,
) -> Result<(BackupPayload, String), Cause> {
    /// Every instance carries it, and the controller keeps it in memory.
    const LARGEST: usize = 8 << 10;
    let (holder, mut fingerprint) =
        (config.sibling(&policy.secret_ref.name), Fingerprint::default());
    let credentials = read_secret(snapshot, &holder, &mut fingerprint)?;
    let payload = BackupPayload { namespace: config.namespace.clone(), credentials };
    if payload.password().is_none() {
        return Err(missing(format!(
            "backup needs the key `password`, which Secret {holder} lacks"
        )));
    }
    if plaintext(&payload)?.len() > LARGEST {
        let message = format!(
            "Secret {holder} is over the limit of 8 KiB for backup\nhint: give it one of its own"
        );
        return Err(Cause::new(Reason::Invalid, message));
    }
    Ok((payload, fingerprint.finish()))
}

pub(crate) fn plaintext(payload: &impl serde::Serialize) -> Result<Vec<u8>, Cause> {
    serde_json::to_vec(payload).map_err(|error| Cause::new(Reason::Invalid, error))
}

fn init_file(
    snapshot: &Snapshot,
    config: &Key,
    from @ (kind, KeyRef { name, key, .. }): (Kind, &KeyRef),
    fingerprint: &mut Fingerprint,
) -> Result<Option<Vec<u8>>, Cause> {
    /// As for `initFile`.
    const LARGEST: usize = 256 << 10;
    let Some(Found { uid, bytes }) = look_up(snapshot, config, from, "initFrom")? else {
        return Ok(None);
    };
    if kind == Kind::Secret && str::from_utf8(bytes).is_err() {
        let message = format!(
            "initFrom: `{key}` in {kind} {} is not UTF-8 text, and could not be masked in logs",
            config.sibling(name)
        );
        return Err(Cause::new(Reason::Invalid, message));
    }
    if bytes.len() > LARGEST {
        let message = format!(
            "initFrom: `{key}` in {kind} {} is over the limit of 256 KiB\nhint: use externalInitFile",
            config.sibling(name)
        );
        return Err(Cause::new(Reason::Invalid, message));
    }
    // No variable can have this name.
    fingerprint.add(uid, "=init", &digest_of([bytes]));
    Ok(Some(bytes.to_vec()))
}

fn variable(
    snapshot: &Snapshot,
    config: &Key,
    declared: &EnvVar,
    fingerprint: &mut Fingerprint,
) -> Result<Option<Variable>, Cause> {
    let name = declared.name.clone();
    let Some(from @ (kind, reference)) =
        declared.value_from.as_ref().and_then(ValueFrom::reference)
    else {
        let value = declared.value.clone().unwrap_or_default();
        return Ok(Some(Variable { name, value, secret: false }));
    };
    let Some(Found { uid, bytes }) = look_up(snapshot, config, from, name.as_str())? else {
        return Ok(None);
    };
    let (key, holder) = (&reference.key, config.sibling(&reference.name));
    let unusable =
        |why| Cause::new(Reason::Invalid, format!("{name}: `{key}` in {kind} {holder} {why}"));
    let value = str::from_utf8(bytes).map_err(|_| unusable("is not UTF-8 text"))?;
    if let Some(why) = Variable::refusal(value) {
        return Err(unusable(why));
    }
    fingerprint.add(uid, name.as_str(), value);
    Ok(Some(Variable { name, value: value.to_owned(), secret: kind == Kind::Secret }))
}

struct Found<'a> {
    uid: &'a Option<String>,
    bytes: &'a [u8],
}

/// Absent if it is optional and missing. `user` is what needs it.
fn look_up<'a>(
    snapshot: &'a Snapshot,
    config: &Key,
    (kind, KeyRef { name, key, optional }): (Kind, &KeyRef),
    user: &str,
) -> Result<Option<Found<'a>>, Cause> {
    let holder = config.sibling(name);
    match (snapshot.objects.metadata(kind, &holder), bytes(snapshot, kind, &holder, key)) {
        (Some(metadata), Some(bytes)) => Ok(Some(Found { uid: &metadata.uid, bytes })),
        _ if *optional => Ok(None),
        (None, _) => Err(missing(format!("{user} needs {kind} {holder}, which does not exist"))),
        (_, None) => {
            Err(missing(format!("{user} needs the key `{key}`, which {kind} {holder} lacks")))
        }
    }
}

fn bytes<'a>(snapshot: &'a Snapshot, kind: Kind, holder: &Key, key: &str) -> Option<&'a [u8]> {
    if kind == Kind::Secret {
        return Some(&snapshot.objects.secrets.get(holder)?.data.as_ref()?.get(key)?.0);
    }
    let map = snapshot.objects.config_maps.get(holder)?;
    match map.data.as_ref().and_then(|data| data.get(key)) {
        Some(text) => Some(text.as_bytes()),
        None => Some(&map.binary_data.as_ref()?.get(key)?.0),
    }
}

fn credentials_for(
    snapshot: &Snapshot,
    config: &Key,
    artifact: &Option<Artifact>,
    fingerprint: &mut Fingerprint,
) -> Result<Credentials, Cause> {
    let Some(reference) = artifact.as_ref().and_then(|artifact| artifact.secret_ref.as_ref())
    else {
        return Ok(Credentials::default());
    };
    read_secret(snapshot, &config.sibling(&reference.name), fingerprint)
}

fn read_secret(
    snapshot: &Snapshot,
    holder: &Key,
    fingerprint: &mut Fingerprint,
) -> Result<Credentials, Cause> {
    let secret = snapshot.objects.secrets.get(holder);
    let secret = secret
        .ok_or_else(|| missing(format!("secretRef names Secret {holder}, which does not exist")))?;
    let credentials = Credentials::of(secret);
    credentials.0.iter().for_each(|(key, value)| fingerprint.add(&secret.metadata.uid, key, value));
    Ok(credentials)
}

fn missing(message: String) -> Cause {
    Cause::new(Reason::ReferenceMissing, message)
}
