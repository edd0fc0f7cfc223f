//! Things that go wrong, and putting them right.

use crate::helper::QuickStopFault;
use crate::world::{MS, Network, World, address};
use leil_uraft::node::{Errand, Lasting, Node, Note, Order, Progress};

impl World {
    /// Half the time the holder, where faults matter most.
    pub fn victim(&mut self) -> usize {
        let any = self.rng.usize(self.all());
        self.holder().filter(|_| self.rng.bool()).unwrap_or(any)
    }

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
        machine.lasting = Lasting { lost: true, ..Lasting::default() };
        machine.state_was_damaged = true;
    }

    pub fn set_carrier(&mut self, host: usize, up: bool) {
        self.hosts[host].carrier = up;
        self.wake_guards(host);
    }

    pub fn order(&mut self, host: usize, order: Order) {
        self.drive(host, |node, now| node.handle_order(now, order));
    }

    pub fn ask(&mut self, host: usize, executor: usize, id: u64, errand: Errand) -> Option<Progress> {
        self.drive(host, |node, now| node.handle_errand(now, address(executor), id, errand))?
    }

    pub fn network_fault(&mut self) {
        let (host, other) = (self.victim(), self.rng.usize(self.all()));
        match self.rng.u8(..10) {
            0 | 1 => self.network.isolate(host),
            2 => self.network.cut[host] = u16::MAX,
            3 => self.network.cut.iter_mut().for_each(|row| *row |= 1 << host),
            4 => self.network.cut[host] |= 1 << other,
            5 => {
                let side = self.rng.u16(..);
                self.all().for_each(|host| self.network.cut[host] = if side >> host & 1 == 1 { !side } else { side });
            }
            6 => self.all().for_each(|host| self.network.cut[host] = self.rng.u16(..) & self.rng.u16(..)),
            7 => (self.network.loss_percent, self.network.duplicate_percent) = (self.rng.u8(..60), self.rng.u8(..30)),
            8 => (self.network.delay, self.network.jitter) = (self.rng.u64(50..60 * MS), self.rng.u64(..300 * MS)),
            _ => self.heal_network(),
        }
        let Network { cut, loss_percent, delay, jitter, .. } = self.network;
        self.note(
            host,
            format!("* network: cuts {:x?}, loss {loss_percent}%, delay {delay}+{jitter}", &cut[..self.hosts.len()]),
        );
    }

    pub fn heal_network(&mut self) {
        self.network = Network { delay: 100, ..Network::default() };
    }

    pub fn any_fault(&mut self) {
        let (host, other) = (self.victim(), self.rng.usize(self.all()));
        let choice = self.rng.u8(..44);
        self.note(host, format!("* fault {choice}"));
        match choice {
            0..=7 => self.network_fault(),
            8..=10 => self.heal_network(),
            11..=15 => self.all().for_each(|host| self.repair(host)),
            16 => self.repair(other),
            17 => self.power_off(host),
            18 => self.kill_daemon(host),
            19 | 20 => {
                self.kill_daemon(host);
                if self.rng.bool() {
                    self.hosts[host].note = Note { promoted: self.hosts[host].note.promoted, ..Note::default() };
                }
                self.start_daemon(host);
            }
            21 | 22 => self.freeze_daemon(host),
            23 => self.terminate(host),
            24 | 25 => self.kill_server(host),
            26 => self.hosts[host].server.frozen = self.hosts[host].server.running,
            27 | 28 => self.hosts[other].server.stalled = true,
            29 => self.hosts[host].helper.slowness = self.rng.u64(..800 * MS),
            30 => self.hosts[other].helper.promote_fails = true,
            31 => {
                (self.hosts[host].helper.demote_fails, self.hosts[other].helper.prints_junk) = (true, self.rng.bool())
            }
            32 => self.set_carrier(host, false),
            33 => self.drop_address(host),
            34 => self.hosts[other].disk_delay = self.rng.u64(..2000 * MS),
            35 => self.hosts[other].server.keeps_dying = true,
            36 => {
                let errand = Errand::Switchover { to: self.rng.bool().then(|| address(other)) };
                self.ask(other, host, self.now, errand);
            }
            37 => {
                let order = self.rng.choice([
                    Order::Pause,
                    Order::Resume,
                    Order::Drain(address(host)),
                    Order::Undrain(address(host)),
                ]);
                self.order(other, order.unwrap());
            }
            38 => self.all().for_each(|host| self.power_off(host)),
            39 => self.lose_guard(host),
            40 => self.hosts[other].helper.promote_hangs = true,
            41 => self.break_quick_stop(host),
            // A stored member list is safe only as long as state files last.
            42 if self.hosts.iter().all(|host| host.setup.listed == u16::MAX) => self.damage_state(host),
            _ if self.rng.bool() => self.busy = !self.busy,
            _ => self.rare_loss(host, other),
        }
    }

    pub fn break_quick_stop(&mut self, host: usize) {
        use QuickStopFault::*;
        let faults = [Hangs, StopsAndHangs, StopsAndFails, PrintsNoVersion, DoesNothing];
        self.hosts[host].helper.quick_stop_fault = self.rng.choice(faults);
    }

    fn rare_loss(&mut self, host: usize, other: usize) {
        self.checks.freshness_is_waived = true;
        // A stored member list is safe only as long as state files last.
        if self.rng.bool() || self.hosts.iter().any(|host| host.setup.listed != u16::MAX) {
            self.ask(other, host, self.now, Errand::Promote { accept_loss: true });
        } else {
            self.note(host, "* state file is lost");
            self.power_off(host);
            (self.hosts[host].lasting, self.hosts[host].intended) = (Lasting::default(), Lasting::default());
        }
    }

    /// A dead server is left for the daemon to restart.
    pub fn repair(&mut self, host: usize) {
        let machine = &mut self.hosts[host];
        (machine.server.frozen, machine.server.stalled, machine.server.keeps_dying) = (false, false, false);
        (machine.helper.promote_fails, machine.helper.demote_fails, machine.helper.prints_junk) = (false, false, false);
        (machine.helper.slowness, machine.disk_delay) = (0, 5 * MS);
        machine.helper.promote_hangs = false;
        machine.helper.quick_stop_fault = None;
        machine.server.pace = None;
        machine.guards.drop_ip_fails = false;
        if std::mem::take(&mut machine.guards.cannot_start) && machine.daemon.is_some() {
            self.start_guard(host);
        }
        if !self.hosts[host].carrier {
            self.set_carrier(host, true);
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
        self.all().for_each(|host| self.repair(host));
        self.run(20 * MS);
        let is_stopping = |world: &World| {
            let daemons = world.hosts.iter().filter_map(|host| host.daemon.as_ref());
            daemons
                .into_iter()
                .any(|daemon| daemon.node.snapshot().me().cannot_lead.as_deref() == Some("it is shutting down"))
        };
        let stopped = self.run_until(crate::checks::RECOVERY_BOUND, |world| !is_stopping(world));
        self.require(stopped, || "a daemon never finishes stopping".into());
        self.all().for_each(|host| self.repair(host));
        if self.hosts.iter().any(|host| host.intended.orders.serial > 0 || host.lasting.orders.serial > 0) {
            self.run(1100 * MS);
            for host in self.all() {
                self.order(host, Order::Resume);
                self.all().for_each(|drained| self.order(host, Order::Undrain(address(drained))));
            }
        }
    }
}
