//! What a guest's report says of its containers.

use nodeboot_api::{Cause, Phase, Reason, Vm};
use nodeboot_machine::{ContainerState, GuestReport};

/// By then a quarter of a minute has passed, in which a service that it waits for could have come up.
const EXITS_OF_A_FAILURE: u32 = 5;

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
