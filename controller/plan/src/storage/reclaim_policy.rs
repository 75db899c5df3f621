//! Whether a volume's data goes with its replica, when its NodeConfig may lag behind an Application.

use kube::ResourceExt;
use nodeboot_api::{Application, Key, Kind, NodeConfig, Reclaim, Volume};

use crate::Snapshot;

/// On a service's NodeConfig: the last generation of its Application that said `reclaim: Delete`.
const DECLARED_AT: &str = "nodeboot.dev/application-generation";

/// `Delete` only if the NodeConfig says so, and that was its Application's last word too.
pub(crate) fn of(snapshot: &Snapshot, config: &NodeConfig, name: &str) -> Reclaim {
    let deletes = |volumes: &[Volume]| {
        volumes.iter().any(|one| one.name == name && one.reclaim == Reclaim::Delete)
    };
    let agrees = |application: &Application| {
        let mut services = application.spec.services.iter();
        match services.find(|one| application.config_key(one) == Key::of(config)) {
            Some(service) => deletes(&service.volumes),
            // Any generation between the two may have said `Retain` before the service went.
            None => is_one_generation_behind(config, application),
        }
    };
    let is_agreed = deletes(&config.settings().volumes)
        && snapshot.application_of(config).is_none_or(agrees)
        && !has_unreadable_application(snapshot, config);
    if is_agreed { Reclaim::Delete } else { Reclaim::Retain }
}

/// Notes on a service's NodeConfig which generation it was made from, if data depends on that.
pub(crate) fn record_generation(config: &mut NodeConfig, application: &Application) {
    let deletes = config.settings().volumes.iter().any(|one| one.reclaim == Reclaim::Delete);
    if let Some(generation) = application.metadata.generation.filter(|_| deletes) {
        config.annotations_mut().insert(DECLARED_AT.into(), generation.to_string());
    }
}

fn has_unreadable_application(snapshot: &Snapshot, config: &NodeConfig) -> bool {
    config.owner_references().iter().any(|owner| {
        let key = Key::of(config).sibling(&owner.name);
        snapshot.objects.unreadable.contains(&(Kind::Application, key))
    })
}

fn is_one_generation_behind(config: &NodeConfig, application: &Application) -> bool {
    let recorded = config.annotations().get(DECLARED_AT).and_then(|text| text.parse::<i64>().ok());
    let previous = application.metadata.generation.map(|generation| generation - 1);
    recorded.is_some() && recorded == previous
}
