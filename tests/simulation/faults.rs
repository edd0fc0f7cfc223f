//! Things that go wrong, and putting them right.

use crate::helper::QuickStopFault;
use crate::host::Host;
use crate::world::{MS, Network, World, address};
use leil_uraft::node::{AdminRequest, FlagChange, Node, PersistentState, Progress};

impl World {
    pub fn terminate(&mut self, host: usize) {
        self.note(host, "* SIGTERM");
        self.drive(host, Node::handle_shutdown);
    }

    pub fn kill_server(&mut self, host: usize) {
        self.note(host, "* server dies");
        self.stop_server(host);
    }

    pub fn damage_state(&mut self, host: usize) {
        self.note(host, "* state file is damaged");
        self.power_off(host);
        let machine = &mut self.hosts[host];
        machine.persistent = PersistentState { lost: true, ..PersistentState::default() };
        machine.state_was_damaged = true;
    }

    pub fn lose_state(&mut self, host: usize) {
        self.note(host, "* state file is lost");
        // Only a marker tells such a node from a new one.
        self.checks.freshness_is_waived |= !self.has_markers();
        self.power_off(host);
        self.hosts[host].persistent = PersistentState::default();
        self.hosts[host].intended = PersistentState::default();
        self.hosts[host].state_was_damaged = true;
    }

    pub fn set_carrier(&mut self, host: usize, up: bool) {
        self.hosts[host].carrier = up;
        self.wake_guards(host);
    }

    pub fn change_flags(&mut self, host: usize, change: FlagChange) {
        self.drive(host, |node, now| node.handle_flag_change(now, change));
    }

    pub fn ask(&mut self, host: usize, executor: usize, id: u64, request: AdminRequest) -> Option<Progress> {
        self.checks.operator_has_chosen |= request == AdminRequest::Promote { accept_loss: true };
        self.drive(host, |node, now| node.handle_request(now, address(executor), id, request))?
    }

    pub fn heal_network(&mut self) {
        self.network = Network { delay: 100, ..Network::default() };
    }

    pub fn break_quick_stop(&mut self, host: usize) {
        use QuickStopFault::*;
        let faults = [Hangs, StopsAndHangs, StopsAndFails, PrintsNoVersion, DoesNothing];
        self.hosts[host].helper.quick_stop_fault = self.rng.choice(faults);
    }

    pub fn repair_all(&mut self) {
        for host in self.all() {
            self.repair(host);
        }
    }

    /// Ends every fault on `host`. A dead server is left for the daemon to restart.
    pub fn repair(&mut self, host: usize) {
        let machine = &mut self.hosts[host];
        machine.server.frozen = false;
        machine.server.stalled = false;
        machine.server.keeps_dying = false;
        machine.helper.promote_fails = false;
        machine.helper.demote_fails = false;
        machine.helper.prints_junk = false;
        machine.helper.slowness = 0;
        machine.disk_delay = 5 * MS;
        machine.helper.promote_hangs = false;
        machine.helper.quick_stop_fault = None;
        machine.server.pace = None;
        machine.guards.drop_ip_fails = false;
        machine.state_disk_is_full = false;
        if let Some(write) = machine.unwritten.take() {
            self.schedule(0, host, write);
        }
        let machine = &mut self.hosts[host];
        if std::mem::take(&mut machine.guards.cannot_start) && machine.daemon.is_some() {
            self.start_guard(host);
        }
        if !self.hosts[host].carrier {
            self.set_carrier(host, true);
        }
        for flaw in self.hosts[host].flaws.clone() {
            self.set_flaw(host, flaw, false);
        }
        self.thaw_daemon(host);
        if self.hosts[host].daemon.is_none() {
            self.boot(host);
        }
    }

    /// Takes a while, since a daemon that is shutting down can only be restarted once it has.
    pub fn heal_everything(&mut self) {
        self.note(0, "* healing everything");
        self.heal_network();
        self.repair_all();
        self.run(20 * MS);
        let is_stopping = |world: &World| {
            let mut daemons = world.hosts.iter().filter_map(|host| host.daemon.as_ref());
            daemons.any(|daemon| daemon.node.election().stopping)
        };
        let stopped = self.run_until(crate::checks::RECOVERY_BOUND, |world| !is_stopping(world));
        self.require(stopped, || "a daemon never finishes stopping".into());
        self.repair_all();
        let has_flags = |host: &Host| {
            let in_memory = host.daemon.as_ref().map_or(0, |daemon| daemon.node.election().admin.flags().serial);
            in_memory > 0 || host.persistent.flags.serial > 0
        };
        if self.hosts.iter().any(has_flags) {
            self.run(1100 * MS);
            for host in self.all() {
                self.change_flags(host, FlagChange::Resume);
                for drained in self.all() {
                    self.change_flags(host, FlagChange::Undrain(address(drained)));
                }
            }
        }
    }
}
