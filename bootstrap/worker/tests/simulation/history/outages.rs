//! What can go down, and what it loses.

use nodeboot_machine::Power;

use super::{HOSTS, History};
use crate::controller::Controller;

#[derive(Clone, Copy, Debug)]
pub enum Outage {
    Controller,
    Daemon(usize),
    PowerCut(usize),
    Partition(usize, bool),
    /// A partition that has lasted long enough for the controller to notice at its next plan.
    Silence(usize),
    Guest(usize, Power),
    Collection(usize),
    /// Its baked images are deleted, whoever holds them.
    CacheLoss(usize),
}

impl History<'_> {
    pub(super) fn risk_an_outage(&mut self, odds: f32) {
        if !self.happens(odds) {
            return;
        }
        let host = self.rng.usize(..HOSTS.len());
        let all = [
            Outage::Controller,
            Outage::Daemon(host),
            Outage::PowerCut(host),
            Outage::Partition(host, true),
            Outage::Partition(host, false),
            Outage::Silence(host),
            Outage::Guest(host, Power::Off),
            Outage::Guest(host, Power::Stalled),
        ];
        let of_caches = [Outage::Collection(host), Outage::CacheLoss(host)];
        let all = all.into_iter().chain(of_caches.into_iter().filter(|_| self.user.bakes));
        let outage = self.rng.choice(Vec::from_iter(all)).unwrap();
        self.suffer(outage);
    }

    pub fn suffer(&mut self, outage: Outage) {
        self.log(|| format!("outage: {outage:?}"));
        match outage {
            Outage::Controller => {
                self.send_requests();
                self.controller = Controller::start(&mut self.api);
            }
            Outage::Daemon(index) => {
                self.daemons[index] = None;
                let mut machine = self.hosts[index].machine.borrow_mut();
                machine.reports.clear();
                machine.ports.clear();
                machine.vms.values_mut().for_each(|vm| vm.job = None);
            }
            Outage::PowerCut(index) => {
                self.suffer(Outage::Daemon(index));
                self.hosts[index].machine.borrow_mut().cut_power();
            }
            Outage::Partition(index, is_cut_off) => self.hosts[index].is_cut_off = is_cut_off,
            Outage::Silence(index) => {
                self.hosts[index].is_cut_off = true;
                self.pass(15);
            }
            Outage::Collection(index) => self.hosts[index].machine.borrow_mut().images.collect(),
            Outage::CacheLoss(index) => {
                self.hosts[index].machine.borrow_mut().images.cached.clear()
            }
            Outage::Guest(index, power) => {
                let mut machine = self.hosts[index].machine.borrow_mut();
                let running = Vec::from_iter(machine.vms.values_mut().filter(|vm| vm.runs()));
                self.rng.choice(running).into_iter().for_each(|vm| vm.set_power(power));
            }
        }
    }
}
