//! Jobs' processes, each a stage at a time, and the target's side of a move.

use std::{
    rc::Rc,
    sync::{Arc, OnceLock},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nodeboot_api::{BackupInfo, Cause, MoveMode, Reason};
use nodeboot_machine::Power;
use nodeboot_worker::{Command, Job, JobStatus, MoveState, Offer, Record};

use crate::{
    history::{HOSTS, History},
    machine::{Data, Domain, Machine, RootDisk, Volume, volume_id},
};

pub struct Process {
    pub job: Job,
    pub record: Record,
    pub status: JobStatus,
    pub stage: u8,
    /// Its connection to the target, which ends with it.
    pub session: Rc<()>,
    /// The target's worker's answer to the last command.
    pub answer: Arc<OnceLock<bool>>,
}

enum Progress {
    Waits,
    Advances,
    Ends,
}

use Progress::{Advances, Ends, Waits};

impl History<'_> {
    /// With `fails`, the repository or a disk does. Says whether the job has got further.
    pub fn run_job(&mut self, index: usize, name: &str, fails: bool) -> bool {
        let machine = self.hosts[index].machine.clone();
        let is_running = |one: &mut Process| {
            matches!(one.status, JobStatus::Running { .. } | JobStatus::AwaitsShutdown)
        };
        let Some(mut process) =
            machine.borrow_mut().vms.get_mut(name).unwrap().job.take_if(is_running)
        else {
            return false;
        };
        let progress = match process.job {
            _ if fails => Err(Reason::HostError),
            Job::Send { .. } => self.send(index, name, &mut process),
            _ => self.back_up_or_restore(&mut machine.borrow_mut(), name, &process),
        };
        let info = BackupInfo { id: "00000000".into(), time: Time(self.api.now) };
        let is_further = matches!(progress, Ok(Advances | Ends));
        match progress {
            Ok(Waits) => {}
            Ok(Advances) => process.stage += 1,
            Ok(Ends) => {
                process.status = JobStatus::Done { message: String::new(), backup: Some(info) }
            }
            Err(reason) => {
                process.status = JobStatus::Failed(Cause::new(reason, "its job has failed"))
            }
        }
        self.log(|| {
            format!("host {}: {name}: job at {}, {:?}", HOSTS[index], process.stage, process.status)
        });
        let mut machine = machine.borrow_mut();
        let vm = machine.vms.get_mut(name).unwrap();
        (vm.job, vm.has_changed) = (Some(process), true);
        is_further
    }

    fn back_up_or_restore(
        &mut self,
        machine: &mut Machine,
        name: &str,
        process: &Process,
    ) -> Result<Progress, Reason> {
        let data = machine.new_data();
        let vm = machine.vms.get_mut(name).unwrap();
        match (&process.job, process.stage) {
            (Job::Backup { is_live, .. }, 0) => vm.is_frozen = *is_live && vm.is_up(),
            (Job::Backup { .. }, _) => {
                vm.is_frozen = false;
                self.backed_up.insert(name.into());
                return Ok(Ends);
            }
            _ if !self.backed_up.contains(name) => return Err(Reason::BackupMissing),
            (Job::Restore { volumes, .. }, stage) => {
                let each = volumes
                    .iter()
                    .map(|(one, _)| (volume_id(name, one), (stage > 0).then_some(data)));
                vm.restored.extend(each);
                return Ok(if stage > 0 { Ends } else { Advances });
            }
            (Job::Send { .. }, _) => unreachable!(),
        }
        Ok(Advances)
    }

    fn send(
        &mut self,
        index: usize,
        name: &str,
        process: &mut Process,
    ) -> Result<Progress, Reason> {
        let Process { record, status, stage, session, answer, .. } = process;
        let order =
            record.owner().and_then(|one| one.spec.outgoing_move()).ok_or(Reason::MoveFailed)?;
        let (built, other) = (
            record.built.as_ref().unwrap(),
            HOSTS.iter().position(|host| *host == order.to.host).unwrap(),
        );
        let is_cold = order.mode == MoveMode::Cold
            || record.move_state() == Some(MoveState::Sending { is_cold: true });
        let is_linked = !self.hosts[index].is_cut_off && !self.hosts[other].is_cut_off;
        let daemon =
            self.daemons[other].as_mut().filter(|_| is_linked).ok_or(Reason::MoveFailed)?;
        let mut command = |daemon: &mut crate::daemon::Daemon, command| {
            *answer = Arc::default();
            let answer = answer.clone();
            daemon.ask_worker(name, command, move |is_done| _ = answer.set(is_done));
        };
        if *stage == 0 {
            let Some(admitted) = daemon.sessions.get_mut(&order.id) else { return Ok(Waits) };
            *admitted = Rc::downgrade(session);
            let offer = Offer { built: built.clone(), stopped: record.stopped, last_backup: None };
            command(daemon, Command::Receive(order.id.clone(), offer.into()));
            return Ok(Advances);
        }
        if !daemon.is_connected(&order.id) {
            return Err(Reason::MoveFailed);
        }
        if is_cold && *stage == 4 {
            command(daemon, Command::MarkReceived(order.id.clone()));
            return Ok(Advances);
        }
        let Some(is_done) = answer.get() else { return Ok(Waits) };
        let (source, target) = (
            &mut *self.hosts[index].machine.borrow_mut(),
            &mut *self.hosts[other].machine.borrow_mut(),
        );
        let is_up = source.vms[name].is_up();
        let ids = Vec::from_iter(built.vm.shape.volumes.iter().map(|one| volume_id(name, one)));
        let copy = |source: &Machine, target: &mut Machine, is_whole: bool| {
            let part = |data: Data| if is_whole { data } else { Data { writes: 0, ..data } };
            let root = source.vms[name].root.clone().unwrap();
            target.vms.get_mut(name).unwrap().root =
                Some(RootDisk { data: part(root.data), ..root });
            for id in &ids {
                let volume = &source.volumes[id];
                target.volumes.insert(id.clone(), Volume { data: part(volume.data), ..*volume });
            }
        };
        let set_power = |machine: &mut Machine, power| {
            let vm = machine.vms.get_mut(name).unwrap();
            let domain = vm.domain.get_or_insert_with(|| Domain::of(name, built));
            (domain.power, domain.has_booted, vm.has_changed) = (power, power != Power::Off, true);
        };
        let has_ports = || {
            built
                .vm
                .leases()
                .all(|lease| target.ports.keys().any(|(of, its)| of.name == name && its == lease))
        };
        match (*stage, is_cold) {
            _ if !is_done => return Err(Reason::MoveFailed),
            (1, _) => copy(source, target, false),
            (2, true) if is_up => {
                *status = JobStatus::AwaitsShutdown;
                return Ok(Waits);
            }
            (2, true) => copy(source, target, true),
            (3, true) => set_power(target, Power::Off),
            (2, false) if !has_ports() => return Ok(Waits),
            (2 | 3, false) if !is_up => return Err(Reason::MoveFailed),
            (2, false) => {
                set_power(target, Power::Paused);
                target.vms.get_mut(name).unwrap().incoming = Some(order.id.clone());
            }
            (3, false) => {
                set_power(source, Power::Paused);
                copy(source, target, true);
            }
            (4, false) | (5, true) => {
                source.vms.get_mut(name).unwrap().sent = Some(order.id.clone())
            }
            (5, false) => {
                if target.vms.get_mut(name).unwrap().incoming.take().is_some() {
                    set_power(target, Power::On);
                }
            }
            _ => {
                set_power(source, Power::Off);
                return Ok(Ends);
            }
        }
        Ok(Advances)
    }

    /// Libvirt ends a VM that is arriving when the sender's connection closes.
    pub fn end_abandoned_arrivals(&mut self, index: usize) {
        let is_connected = |id: &mut String| {
            self.daemons[index].as_ref().is_some_and(|daemon| daemon.is_connected(id))
        };
        for vm in self.hosts[index].machine.borrow_mut().vms.values_mut() {
            if vm.incoming.take_if(|id| !is_connected(id)).is_some() {
                vm.set_power(Power::Off);
            }
        }
    }
}
