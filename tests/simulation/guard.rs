//! The guard process around its production policy, as slow as its contract allows.

use crate::world::{Happening, Micros, World};
use leil_uraft::guard::policy::{Action, Ending, FenceVerb, Observed, Policy, Present, Rules};
use leil_uraft::guard::{Order, Report};
use leil_uraft::node::{AddressState, Input, Lease};
use leil_uraft::time::{Time, micros};

/// One process. It outlives its daemon until it has fenced.
pub struct Guard {
    policy: Policy,
    /// The daemon start that it belongs to.
    start: u64,
    lease_end: Micros,
    /// In true time.
    fence_time: Micros,
    wake: Micros,
    /// Rises when it starts or kills a verb, so that the end of an earlier one is ignored.
    run: u64,
}

/// A host's guards: that of the running daemon, and those of earlier ones that are still fencing.
#[derive(Default)]
pub struct Guards {
    all: Vec<Guard>,
    /// The guards lack the privilege to remove the address themselves, and `drop-ip` takes the whole fence time.
    pub slow: bool,
    pub drop_ip_fails: bool,
    pub cannot_start: bool,
    /// The daemon's last order to hold or fence.
    generation: u64,
}

impl Guards {
    pub fn next_timer(&self) -> Micros {
        let wake = |guard: &Guard| if guard.policy.is_holding() { guard.wake.min(guard.lease_end) } else { guard.wake };
        self.all.iter().map(wake).min().unwrap_or(Micros::MAX)
    }

    pub fn admits(&self, now: Micros) -> bool {
        self.all.last().is_some_and(|guard| guard.policy.is_holding() && now < guard.lease_end)
    }

    pub fn vanish(&mut self) {
        self.all.clear();
    }
}

impl World {
    pub fn start_guard(&mut self, host: usize) {
        let machine = &mut self.hosts[host];
        if machine.guards.cannot_start {
            return self.tell(host, 50, Input::Guard(false));
        }
        let now = machine.clock(self.now);
        let mut policy = Policy::new(Rules { verb: Some(FenceVerb::DropIp), ..Rules::default() });
        policy.obey(now, Order::FenceTime(machine.setup.timing.fence_time()));
        let guard = Guard { policy, start: machine.starts, lease_end: 0, fence_time: 0, wake: self.now, run: 0 };
        machine.guards.all.push(guard);
        self.tell(host, 50, Input::Guard(true));
    }

    /// The guard dies and no new one can be forked, so the daemon has to fence by itself.
    pub fn lose_guard(&mut self, host: usize) {
        // A frozen daemon with no guard is beyond the guarantee, and only a guard can drop a route.
        let machine = &mut self.hosts[host];
        if machine.setup.routed || !machine.is_awake() || machine.guards.cannot_start {
            return;
        }
        machine.guards.cannot_start = true;
        machine.guards.all.retain(|guard| guard.start != machine.starts);
        self.note(host, "* guard is lost");
        self.tell(host, 50, Input::Guard(false));
        self.fence_unguarded(host);
    }

    fn fence_unguarded(&mut self, host: usize) {
        self.kill_promotion(host);
        self.drop_address(host);
        self.tell(host, 50, Input::Address(AddressState::Unseen));
        self.tell(host, 50, Input::Fenced { generation: self.hosts[host].guards.generation });
    }

    fn own_guard(&mut self, host: usize) -> Option<&mut Guard> {
        let machine = &mut self.hosts[host];
        machine.guards.all.last_mut().filter(|guard| guard.start == machine.starts)
    }

    pub fn arm_guard(&mut self, host: usize, lease: Option<Lease>) {
        let machine = &self.hosts[host];
        let now = machine.clock(self.now);
        let rate = machine.setup.clock_rate;
        let lease_end = machine.true_time(lease.map_or(Time::ZERO, |lease| lease.until));
        let Some(guard) = self.own_guard(host) else { return };
        guard.lease_end = lease_end;
        if let Some(lease) = lease {
            guard.fence_time = micros(lease.fence) * 1_000_000 / rate;
            guard.policy.obey(now, Order::FenceTime(lease.fence));
        }
    }

    pub fn order_guard(&mut self, host: usize, order: Order) {
        let true_now = self.now;
        let now = self.hosts[host].clock(self.now);
        if let Order::Hold { generation } | Order::Fence { generation } = order {
            self.hosts[host].guards.generation = generation;
        }
        match self.own_guard(host) {
            Some(guard) => {
                guard.policy.obey(now, order);
                guard.wake = true_now;
            }
            None if matches!(order, Order::Fence { .. }) => self.fence_unguarded(host),
            None => {}
        }
    }

    pub fn orphan_guard(&mut self, host: usize) {
        if let Some(guard) = self.own_guard(host) {
            guard.policy.owner_gone();
        }
        self.wake_guards(host);
    }

    /// As the kernel does when an address or a link changes.
    pub fn wake_guards(&mut self, host: usize) {
        for guard in &mut self.hosts[host].guards.all {
            guard.wake = self.now;
        }
    }

    pub fn run_guards(&mut self, host: usize) {
        for place in 0..self.hosts[host].guards.all.len() {
            let machine = &mut self.hosts[host];
            let shown = machine.has_address && !machine.setup.routed;
            let now = machine.clock(self.now);
            let carrier = machine.carrier;
            let guard = &mut machine.guards.all[place];
            let present = if shown { Present::All } else { Present::None };
            let wake = guard.policy.step(now, Observed { lease_runs: self.now < guard.lease_end, present, carrier });
            machine.guards.all[place].wake = machine.true_time(wake);
            while let Some(action) = self.hosts[host].guards.all[place].policy.poll_action() {
                self.carry_out_for_guard(host, place, action);
            }
        }
        self.hosts[host].guards.all.retain(|guard| !guard.policy.is_finished());
    }

    fn carry_out_for_guard(&mut self, host: usize, place: usize, action: Action) {
        let now = self.hosts[host].clock(self.now);
        let guards = &mut self.hosts[host].guards;
        let guard = &mut guards.all[place];
        let start = guard.start;
        guard.wake = self.now;
        match action {
            Action::Report(report) => {
                let input = match report {
                    Report::Fenced { generation } => Input::Fenced { generation },
                    Report::Address(state) => Input::Address(state),
                    Report::Carrier(up) => Input::Carrier(up),
                    Report::Pong | Report::Running(_) => return,
                };
                self.schedule(50, host, Happening::Input { start, input });
            }
            Action::Run(verb) => {
                guard.run += 1;
                let slow = guards.slow && verb == FenceVerb::DropIp;
                let delay = if slow { guard.fence_time } else { guard.fence_time.min(1000) };
                let run = guard.run;
                self.schedule(delay, host, Happening::FenceVerb { start, run, verb });
            }
            Action::KillVerb => guard.run += 1,
            Action::Terminate(group) | Action::Kill(group) => {
                guard.policy.obey(now, Order::Forget(group));
                if self.hosts[host].helper.running.is_some_and(|(_, run, _)| run == group as u64) {
                    self.kill_promotion(host);
                }
            }
            Action::RemoveAddress if guards.slow => {}
            Action::RemoveAddress => self.drop_address(host),
        }
    }

    pub fn fence_verb_ends(&mut self, host: usize, start: u64, run: u64, verb: FenceVerb) {
        let guards = &self.hosts[host].guards;
        let Some(place) = guards.all.iter().position(|guard| (guard.start, guard.run) == (start, run)) else { return };
        // A cloud that can't be reached fails the check too.
        let ending = match verb {
            _ if guards.drop_ip_fails => Ending::Failure,
            FenceVerb::IsFloatingIpAlive if self.hosts[host].has_address => Ending::SaidAlive,
            FenceVerb::IsFloatingIpAlive => Ending::SaidDead,
            _ => Ending::Success,
        };
        if (verb, ending) == (FenceVerb::DropIp, Ending::Success) {
            self.drop_address(host);
        }
        let now = self.hosts[host].clock(self.now);
        self.hosts[host].guards.all[place].policy.verb_ended(now, ending);
        self.wake_guards(host);
    }

    pub fn add_address(&mut self, host: usize) {
        self.check_new_holder(host);
        self.hosts[host].has_address = true;
        self.note(host, "* has the address");
        self.wake_guards(host);
    }

    pub fn drop_address(&mut self, host: usize) {
        if std::mem::take(&mut self.hosts[host].has_address) {
            self.checks.address_losses += 1;
            self.note(host, "* loses the address");
            self.wake_guards(host);
        }
    }
}
