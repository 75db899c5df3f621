//! Decides the next thing to do to an instance's VM.
//!
//! ```text
//!            Create          Start
//!  nothing ─────────> off ───────────> up
//!     ^              │ ^ │ <───────────┘ Stop, or it goes down by itself
//!     └──────────────┘ └─┘
//!          Remove      Reshape, Define, Capture
//! ```
//!
//! Each step can be cut short and taken again, and none relies on remembering the one before.

use nodeboot_machine::Power;

use crate::record::{DesiredState, Drift};

#[derive(Clone, Copy, Debug)]
pub struct Inputs {
    pub desired: DesiredState,
    /// Absent until the VM's files are whole and on record.
    pub vm: Option<Drift>,
    /// Absent when no domain is defined.
    pub power: Option<Power>,
    /// It is off with its memory saved, as libvirt-guests leaves it.
    pub is_saved: bool,
    pub has_files: bool,
    /// All that the asked-for VM needs is on the host, verified.
    pub prepared: bool,
    /// Its back-off has passed.
    pub may_start: bool,
    /// Restored volumes are to take the place of its own.
    pub must_swap: bool,
    /// Its bake script has succeeded, and its disk is not an image yet.
    pub must_capture: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Create,
    Define,
    Start,
    Restore,
    Resume,
    Stop,
    Reshape,
    Remove,
    SwapVolumes,
    Capture,
}

pub fn next_step(inputs: Inputs) -> Option<Step> {
    let Inputs {
        desired,
        vm,
        power,
        is_saved,
        has_files,
        prepared,
        may_start,
        must_swap,
        must_capture,
    } = inputs;
    let is_up = power.is_some_and(|power| power != Power::Off);
    let once_off = |step| Some(if is_up { Step::Stop } else { step });
    match (desired, vm) {
        _ if must_swap && !is_saved => once_off(Step::SwapVolumes),
        (DesiredState::Orphaned, Some(_)) => None,
        (DesiredState::Receiving, _) => None,
        (DesiredState::Superseded | DesiredState::Sent, Some(_)) => is_up.then_some(Step::Stop),
        // It has writes in memory, and would wake up to disks that were changed under it.
        (_, Some(_)) if is_saved => Some(Step::Restore),
        (DesiredState::Running | DesiredState::Stopped, None) if prepared => once_off(Step::Create),
        (_, None) if !has_files && power.is_none() => None,
        (_, None) | (DesiredState::Absent, _) => once_off(Step::Remove),
        (_, Some(Drift::NeedsReplacement)) if prepared => once_off(Step::Remove),
        (DesiredState::Stopped, _) if must_capture => once_off(Step::Capture),
        (_, Some(Drift::NeedsRestart)) => once_off(Step::Reshape),
        (DesiredState::Stopped, _) => is_up.then_some(Step::Stop),
        (DesiredState::Running, _) => match power {
            None => may_start.then_some(Step::Define),
            Some(Power::Off) => may_start.then_some(Step::Start),
            Some(Power::Stalled) => may_start.then_some(Step::Resume),
            Some(Power::On | Power::Paused) => None,
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// A host with one instance. Disks and domains carry the incarnation that they were made for.
    #[derive(Debug)]
    struct Model {
        desired: DesiredState,
        wanted: (u32, u32),
        fetched: u32,
        record: Option<(u32, u32)>,
        disk: Option<u32>,
        domain: Option<(u32, Power)>,
        /// The incarnations that have run, and so hold data.
        have_run: Vec<u32>,
    }

    #[derive(Clone, Copy, Debug)]
    enum Happening {
        DesiredState(DesiredState),
        Replace,
        Reshape,
        Fetched,
        /// The daemon takes a step, and is killed after this many of its effects.
        Step(usize),
        Power(Power),
        Undefined,
        DaemonRestart,
    }

    type Effect = fn(&mut Model);

    impl Model {
        fn inputs(&self) -> Inputs {
            let drift = |(incarnation, shape)| match () {
                () if incarnation < self.wanted.0 => Drift::NeedsReplacement,
                () if shape != self.wanted.1 => Drift::NeedsRestart,
                () => Drift::InSync,
            };
            Inputs {
                desired: self.desired,
                vm: self.record.map(drift),
                power: self.domain.map(|(_, power)| power),
                is_saved: false,
                has_files: self.disk.is_some(),
                prepared: self.fetched == self.wanted.0,
                may_start: true,
                must_swap: false,
                must_capture: false,
            }
        }

        fn set_power(&mut self, power: Power) {
            self.domain = self.domain.map(|(shape, _)| (shape, power));
        }

        fn wipe_disk(&mut self) {
            assert!(self.domain.is_none_or(|(_, power)| power == Power::Off), "wiped while up");
            if let Some(old) = self.disk.take().filter(|disk| self.have_run.contains(disk)) {
                let replaced = old < self.wanted.0 && self.fetched == self.wanted.0;
                assert!(self.desired == DesiredState::Absent || replaced, "lost a disk unasked");
            }
        }

        /// In the order that the worker has them.
        fn effects(step: Step) -> Vec<Effect> {
            let define: Effect = |m| m.domain = Some((m.wanted.1, Power::Off));
            let record: Effect = |m| m.record = Some(m.wanted);
            match step {
                Step::Create => {
                    vec![define, Self::wipe_disk, |m| m.disk = Some(m.wanted.0), record]
                }
                Step::Define => vec![|m| m.domain = m.record.map(|(_, shape)| (shape, Power::Off))],
                Step::Start => vec![|m| {
                    if let Some(disk) = m.disk {
                        m.have_run.push(disk);
                        m.set_power(Power::On);
                    }
                }],
                Step::Restore | Step::Resume => vec![|m| m.set_power(Power::On)],
                Step::Stop => vec![|m| m.set_power(Power::Off)],
                Step::Reshape => vec![define, record],
                Step::SwapVolumes | Step::Capture => vec![],
                Step::Remove => vec![|m| m.domain = None, Self::wipe_disk, |m| m.record = None],
            }
        }

        fn happen(&mut self, happening: Happening) {
            let is_up = self.domain.is_some_and(|(_, power)| power != Power::Off);
            match happening {
                // The controller never takes `Absent` back.
                Happening::DesiredState(desired) if self.desired != DesiredState::Absent => {
                    self.desired = desired
                }
                Happening::Replace => self.wanted.0 += 1,
                // A shape's number only rises, as the disk that it stands for does.
                Happening::Reshape => self.wanted.1 += 1,
                Happening::Fetched => self.fetched = self.wanted.0,
                Happening::DaemonRestart => self.fetched = 0,
                Happening::Power(power) if is_up => self.set_power(power),
                Happening::Undefined if !is_up => self.domain = None,
                Happening::Step(count) => {
                    let (inputs, step) = (self.inputs(), next_step(self.inputs()));
                    if step == Some(Step::Stop) && inputs.desired == DesiredState::Running {
                        assert!(
                            inputs.prepared || inputs.vm == Some(Drift::NeedsRestart),
                            "stopped too soon"
                        );
                    }
                    assert!(
                        inputs.desired != DesiredState::Orphaned
                            || inputs.vm.is_none()
                            || step.is_none()
                    );
                    step.into_iter()
                        .flat_map(Self::effects)
                        .take(count)
                        .for_each(|effect| effect(self));
                }
                _ => {}
            }
        }
    }

    fn happening() -> impl Strategy<Value = Happening> {
        use prop::sample::select;
        prop_oneof![
            1 => select(vec![DesiredState::Running, DesiredState::Running, DesiredState::Stopped, DesiredState::Orphaned, DesiredState::Superseded, DesiredState::Absent]).prop_map(Happening::DesiredState),
            2 => select(vec![Happening::Replace, Happening::Reshape, Happening::Undefined, Happening::DaemonRestart]),
            3 => Just(Happening::Fetched),
            9 => (1..7_usize).prop_map(Happening::Step),
            1 => select(vec![Power::Off, Power::Stalled]).prop_map(Happening::Power),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn any_orders_and_faults_end_in_what_is_declared(history in prop::collection::vec(happening(), 0..60)) {
            let mut host = Model {
                desired: DesiredState::Running, wanted: (1, 1), fetched: 0, record: None, disk: None, domain: None, have_run: vec![],
            };
            let calm = [Happening::Fetched].into_iter().chain([Happening::Step(9); 6]);
            history.into_iter().chain(calm).for_each(|happening| host.happen(happening));
            prop_assert_eq!(next_step(host.inputs()), None);
            let (incarnation, shape) = host.wanted;
            match host.desired {
                DesiredState::Running => prop_assert_eq!((host.disk, host.domain), (Some(incarnation), Some((shape, Power::On)))),
                DesiredState::Stopped => prop_assert!(host.disk == Some(incarnation) && host.inputs().power != Some(Power::On)),
                DesiredState::Superseded | DesiredState::Sent | DesiredState::Receiving => prop_assert!(host.inputs().power != Some(Power::On) ),
                DesiredState::Absent => prop_assert_eq!((host.record, host.disk, host.domain), (None, None, None)),
                DesiredState::Orphaned => prop_assert!(host.record.is_some() || (host.disk, host.domain) == (None, None)),
            }
        }
    }
}
