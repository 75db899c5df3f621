//! An instance's containers: what its guest is told of them, and what it says back.

use nodeboot_api::{Cause, Payload, Reason, Vm, VmContainer};
use nodeboot_images::{ProcessSettings, Pulled};
use nodeboot_machine::{Container, ContainerOptions, GuestTools, Identity, Volume, VolumeMount};
use nodeboot_worker::StoredVm;

use crate::cause::cause_of;
use crate::context::HostContext;

/// What the host must have for this VM's containers. Absent if it has none.
pub fn find_tools(vm: &Vm) -> Result<Option<GuestTools>, Cause> {
    let for_volumes = vm.containers.iter().any(|one| !one.volume_mounts.is_empty());
    let tools = (!vm.containers.is_empty()).then(|| GuestTools::find(for_volumes));
    tools.transpose().map_err(cause_of)
}

pub fn describe<'a>(
    vm: &'a Vm,
    payload: &'a Payload,
    images: &'a [Pulled],
) -> Result<Vec<(Container<'a>, ContainerOptions<'a>)>, Cause> {
    let each = vm.containers.iter().zip(&payload.containers).zip(images);
    each.map(|((container, given), image)| {
        let launch = image
            .entry
            .launch()
            .filter(|launch| !launch.command.is_empty() || !given.command.is_empty());
        let launch = launch.ok_or_else(|| {
            let name = &container.name;
            let message =
                format!("the image of {name} has no Entrypoint or Cmd; give it a command");
            Cause::new(Reason::Invalid, message)
        })?;
        let of_image = launch.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let own = given.variables.iter().map(|one| (one.name.as_str(), one.value.as_str()));
        let described = Container {
            name: &container.name,
            command: if given.command.is_empty() { &launch.command } else { &given.command },
            image_variables: [("HOME", launch.home.as_str())].into_iter().chain(of_image).collect(),
            variables: own.collect(),
            working_folder: &launch.working_folder,
            user: launch.user,
            group: launch.group,
        };
        Ok((described, options(container, image)))
    })
    .collect()
}

fn options<'a>(container: &'a VmContainer, image: &Pulled) -> ContainerOptions<'a> {
    let settings = image.entry.process_settings().unwrap_or_else(|| {
        tracing::warn!(
            "container {} runs without its image's stop signal and groups: an earlier release \
             cached {}, and its registry cannot be asked for them",
            container.name,
            image.entry.digest,
        );
        ProcessSettings::default()
    });
    let mounts = container.volume_mounts.iter().map(|mount| VolumeMount {
        volume: &mount.name,
        path: &mount.mount_path,
        read_only: mount.read_only,
    });
    ContainerOptions {
        stop_signal: settings.stop_signal,
        groups: settings.groups,
        mounts: mounts.collect(),
    }
}

/// Formats each volume that a container mounts, if it is empty. The VM must be off.
pub fn format_volumes(
    host: &HostContext,
    identity: &Identity,
    built: &StoredVm,
) -> Result<(), Cause> {
    let mounts = || built.vm.containers.iter().flat_map(|one| &one.volume_mounts);
    for volume in &built.vm.shape.volumes {
        if mounts().any(|mount| mount.name == volume.name) {
            let path = host.volumes.path(identity, volume)?;
            Volume { name: volume.name.clone(), path }.format_if_empty().map_err(cause_of)?;
        }
    }
    Ok(())
}
