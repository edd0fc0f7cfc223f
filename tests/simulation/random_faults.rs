//! Which faults a random schedule draws, and how often.

use crate::fitness::DEGRADING;
use crate::weights::{Weights, at_random};
use crate::world::{MS, Network, World, address};
use leil_uraft::node::{AdminRequest, FlagChange, RuntimeState};
use std::fmt::Debug;

/// Repairs and operators' commands are drawn too, so that they fall among the faults.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Network,
    HealNetwork,
    RepairAllHosts,
    RepairOneHost,
    PowerOff,
    KillDaemon,
    RestartDaemon,
    FreezeDaemon,
    TerminateDaemon,
    KillServer,
    FreezeServer,
    StallReplication,
    SlowHelper,
    FailPromote,
    FailDemote,
    LoseCarrier,
    LoseAddress,
    SlowDisk,
    KeepKillingServer,
    Mount,
    Flaw,
    Switchover,
    PauseOrDrain,
    PowerOffAllHosts,
    LoseGuard,
    HangPromote,
    BreakQuickStop,
    DamageStateFile,
    ToggleWritesOrLoseData,
}

const FAULTS: &Weights<Fault> = &[
    (8, Fault::Network),
    (3, Fault::HealNetwork),
    (5, Fault::RepairAllHosts),
    (1, Fault::RepairOneHost),
    (1, Fault::PowerOff),
    (1, Fault::KillDaemon),
    (2, Fault::RestartDaemon),
    (2, Fault::FreezeDaemon),
    (1, Fault::TerminateDaemon),
    (2, Fault::KillServer),
    (1, Fault::FreezeServer),
    (2, Fault::StallReplication),
    (1, Fault::SlowHelper),
    (1, Fault::FailPromote),
    (1, Fault::FailDemote),
    (1, Fault::LoseCarrier),
    (1, Fault::LoseAddress),
    (1, Fault::SlowDisk),
    (1, Fault::KeepKillingServer),
    (1, Fault::Mount),
    (2, Fault::Flaw),
    (1, Fault::Switchover),
    (1, Fault::PauseOrDrain),
    (1, Fault::PowerOffAllHosts),
    (1, Fault::LoseGuard),
    (1, Fault::HangPromote),
    (1, Fault::BreakQuickStop),
    (1, Fault::DamageStateFile),
    (1, Fault::ToggleWritesOrLoseData),
];

#[derive(Clone, Copy, Debug)]
enum NetworkFault {
    Isolate,
    DropOutgoing,
    DropIncoming,
    DropToOnePeer,
    Partition,
    CutRandomLinks,
    LoseAndDuplicate,
    DelayAndReorder,
    Heal,
}

const NETWORK_FAULTS: &Weights<NetworkFault> = &[
    (2, NetworkFault::Isolate),
    (1, NetworkFault::DropOutgoing),
    (1, NetworkFault::DropIncoming),
    (1, NetworkFault::DropToOnePeer),
    (1, NetworkFault::Partition),
    (1, NetworkFault::CutRandomLinks),
    (1, NetworkFault::LoseAndDuplicate),
    (1, NetworkFault::DelayAndReorder),
    (1, NetworkFault::Heal),
];

impl World {
    fn draw<T: Copy + Debug>(&mut self, host: usize, table: &Weights<T>) -> T {
        let fault = at_random(table, &mut self.rng);
        self.record_fault(host, fault)
    }

    /// Names `fault` in the trace, and in the message of a later violation.
    pub fn record_fault<T: Debug>(&mut self, host: usize, fault: T) -> T {
        self.note(host, format!("* fault: {fault:?}"));
        self.checks.fault_names.push(format!("{fault:?}"));
        fault
    }

    /// Half the time the holder of the address, where faults matter most.
    fn victim(&mut self) -> usize {
        let any = self.rng.usize(self.all());
        self.holder().filter(|_| self.rng.bool()).unwrap_or(any)
    }

    pub fn any_fault(&mut self) {
        let victim = self.victim();
        let other = self.rng.usize(self.all());
        match self.draw(victim, FAULTS) {
            Fault::Network => self.network_fault(),
            Fault::HealNetwork => self.heal_network(),
            Fault::RepairAllHosts => self.repair_all(),
            Fault::RepairOneHost => self.repair(other),
            Fault::PowerOff => self.power_off(victim),
            Fault::KillDaemon => self.kill_daemon(victim),
            Fault::RestartDaemon => {
                self.kill_daemon(victim);
                let forgets_promises = self.rng.bool();
                if forgets_promises {
                    self.hosts[victim].runtime =
                        RuntimeState { promoted: self.hosts[victim].runtime.promoted, ..RuntimeState::default() };
                }
                self.start_daemon(victim);
            }
            Fault::FreezeDaemon => self.freeze_daemon(victim),
            Fault::TerminateDaemon => self.terminate(victim),
            Fault::KillServer => self.kill_server(victim),
            Fault::FreezeServer => self.hosts[victim].server.frozen = self.hosts[victim].server.running,
            Fault::StallReplication => self.hosts[other].server.stalled = true,
            Fault::SlowHelper => self.hosts[victim].helper.slowness = self.rng.u64(..800 * MS),
            Fault::FailPromote => self.hosts[other].helper.promote_fails = true,
            Fault::FailDemote => {
                self.hosts[victim].helper.demote_fails = true;
                self.hosts[other].helper.prints_junk = self.rng.bool();
            }
            Fault::LoseCarrier => self.set_carrier(victim, false),
            Fault::LoseAddress => self.drop_address(victim),
            Fault::SlowDisk => self.hosts[other].disk_delay = self.rng.u64(..2000 * MS),
            Fault::KeepKillingServer => self.hosts[other].server.keeps_dying = true,
            Fault::Flaw => {
                let flaw = self.rng.choice(DEGRADING).unwrap();
                self.set_flaw(victim, flaw, true);
            }
            Fault::Mount => self.mounts += 1,
            Fault::Switchover => {
                let to = self.rng.bool().then(|| address(other));
                let request = self.rng.choice([AdminRequest::Switchover { to }, AdminRequest::SwitchoverAtOnce { to }]);
                self.ask(other, victim, self.now, request.unwrap());
            }
            Fault::PauseOrDrain => {
                let node = address(victim);
                let change = self.rng.choice([
                    FlagChange::Pause,
                    FlagChange::Resume,
                    FlagChange::Drain(node),
                    FlagChange::Undrain(node),
                ]);
                self.change_flags(other, change.unwrap());
            }
            Fault::PowerOffAllHosts => {
                for host in self.all() {
                    self.power_off(host);
                }
            }
            Fault::LoseGuard => self.lose_guard(victim),
            Fault::HangPromote => self.hosts[other].helper.promote_hangs = true,
            Fault::BreakQuickStop => self.break_quick_stop(victim),
            Fault::DamageStateFile if self.may_lose_state_files() => self.damage_state(victim),
            Fault::DamageStateFile | Fault::ToggleWritesOrLoseData => self.toggle_writes_or_lose_data(victim, other),
        }
    }

    /// A changed member list is safe only as long as state files last, so they are spared where members change.
    fn may_lose_state_files(&self) -> bool {
        self.hosts.iter().all(|host| host.setup.listed == u16::MAX)
    }

    fn toggle_writes_or_lose_data(&mut self, victim: usize, other: usize) {
        if self.rng.bool() {
            self.busy = !self.busy;
            return self.note(victim, if self.busy { "* clients write again" } else { "* clients stop writing" });
        }
        if self.rng.bool() || !self.may_lose_state_files() {
            self.checks.freshness_is_waived = true;
            self.note(victim, "* an operator promotes it, accepting a loss");
            self.ask(other, victim, self.now, AdminRequest::Promote { accept_loss: true });
        } else {
            self.lose_state(victim);
        }
    }

    fn network_fault(&mut self) {
        let victim = self.victim();
        let other = self.rng.usize(self.all());
        match self.draw(victim, NETWORK_FAULTS) {
            NetworkFault::Isolate => self.network.isolate(victim),
            NetworkFault::DropOutgoing => self.network.cut[victim] = u16::MAX,
            NetworkFault::DropIncoming => self.network.drop_incoming(victim),
            NetworkFault::DropToOnePeer => self.network.cut[victim] |= 1 << other,
            NetworkFault::Partition => {
                let side = self.rng.u16(..);
                for host in self.all() {
                    self.network.cut[host] = if side >> host & 1 == 1 { !side } else { side };
                }
            }
            NetworkFault::CutRandomLinks => {
                for host in self.all() {
                    self.network.cut[host] = self.rng.u16(..) & self.rng.u16(..);
                }
            }
            NetworkFault::LoseAndDuplicate => {
                self.network.loss_percent = self.rng.u8(..60);
                self.network.duplicate_percent = self.rng.u8(..30);
            }
            NetworkFault::DelayAndReorder => {
                self.network.delay = self.rng.u64(50..60 * MS);
                self.network.jitter = self.rng.u64(..300 * MS);
            }
            NetworkFault::Heal => self.heal_network(),
        }
        let Network { cut, loss_percent, delay, jitter, .. } = self.network;
        let cut = &cut[..self.hosts.len()];
        self.note(victim, format!("* network: cuts {cut:x?}, loss {loss_percent}%, delay {delay}+{jitter}"));
    }
}
