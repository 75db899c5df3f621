//! An instance's containers: what its guest is told of them, and what it says back.

use nodeboot_api::{Cause, Payload, Phase, Reason, Vm};
use nodeboot_images::Pulled;
use nodeboot_machine::{Container, ContainerState, GuestReport};

use super::{machine::cause_of, worker::Worker};

/// By then a quarter of a minute has passed, in which a service that it waits for could have come up.
const EXITS_OF_A_FAILURE: u32 = 5;

pub fn describe<'a>(
    vm: &'a Vm,
    payload: &'a Payload,
    images: &'a [Pulled],
) -> Result<Vec<Container<'a>>, Cause> {
    let each = vm.containers.iter().zip(&payload.containers).zip(images).map(
        |((container, given), image)| {
            let launch = image
                .entry
                .launch()
                .filter(|launch| !launch.command.is_empty() || !given.command.is_empty());
            let launch = launch.ok_or_else(|| {
                Cause::new(
                    Reason::Invalid,
                    format!(
                        "the image of {} has no Entrypoint or Cmd; give it a command",
                        container.name
                    ),
                )
            })?;
            let of_image =
                launch.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            Ok(Container {
                name: &container.name,
                command: if given.command.is_empty() { &launch.command } else { &given.command },
                image_variables: [("HOME", launch.home.as_str())]
                    .into_iter()
                    .chain(of_image)
                    .collect(),
                variables: given
                    .variables
                    .iter()
                    .map(|one| (one.name.as_str(), one.value.as_str()))
                    .collect(),
                working_folder: &launch.working_folder,
                user: launch.user,
                group: launch.group,
            })
        },
    );
    each.collect()
}

/// The gravest thing that keeps the containers from being up.
pub fn obstacle(vm: &Vm, report: &GuestReport) -> Option<(Phase, Cause)> {
    // Only the end of a long report is read, and one that is up says nothing more.
    let unheard = if report.started { ContainerState::Starting } else { ContainerState::Up };
    let down = vm.containers.iter().filter_map(|container| {
        match report.containers.get(&container.name).unwrap_or(&unheard) {
            ContainerState::Up => None,
            ContainerState::Starting => Some((0, 0, &container.name)),
            ContainerState::Exited(code, count) => Some((*count, *code, &container.name)),
        }
    });
    let (count, code, name) = down.max()?;
    let (phase, reason, message) = match count {
        0 => (Phase::Initializing, Reason::Initializing, "starting its containers".into()),
        1..EXITS_OF_A_FAILURE => (
            Phase::Starting,
            Reason::ContainerExited,
            format!("container {name} exited with code {code}, and is started again"),
        ),
        _ => (
            Phase::Failed,
            Reason::ContainerCrashing,
            format!("container {name} keeps exiting, last with code {code}"),
        ),
    };
    Some((phase, Cause::new(reason, message)))
}

impl Worker {
    pub(super) fn tell_peers(&mut self) -> Result<(), Cause> {
        let has_containers =
            self.record.built.as_ref().is_some_and(|built| !built.vm.containers.is_empty());
        let wanted =
            self.record.claimant().map(|instance| instance.peers()).filter(|_| has_containers);
        if let Some(peers) = wanted.filter(|peers| self.told_peers.as_ref() != Some(peers)) {
            let each = peers.iter().flat_map(|peer| {
                peer.addresses.iter().map(|address| (peer.name.as_str(), *address))
            });
            self.home.vm().tell_peers(each).map_err(cause_of)?;
            self.told_peers = Some(peers);
        }
        Ok(())
    }
}
