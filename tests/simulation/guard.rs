//! The guard, as slow as its contract allows.

use crate::world::{Happening, Micros, World};
use leil_uraft::node::{AddressState, Input, Lease};
use leil_uraft::time::{Time, micros};

#[derive(Default)]
pub struct Guard {
    holding: bool,
    generation: u64,
    lease_end: Micros,
    /// In true time.
    fence_time: Micros,
    fences: u64,
    fencing: bool,
    /// Takes the whole fence time.
    pub slow: bool,
}

impl Guard {
    pub fn expiry(&self) -> Micros {
        if self.holding { self.lease_end } else { Micros::MAX }
    }

    pub fn admits(&self, now: Micros) -> bool {
        self.holding && now < self.lease_end
    }

    pub fn vanish(&mut self) {
        *self = Guard { fences: self.fences + 1, ..Guard::default() };
    }
}

impl World {
    pub fn arm_guard(&mut self, host: usize, lease: Option<Lease>) {
        let machine = &mut self.hosts[host];
        machine.guard.lease_end = machine.true_time(lease.map_or(Time::ZERO, |lease| lease.until));
        if let Some(lease) = lease {
            machine.guard.fence_time = micros(lease.fence) * 1_000_000 / machine.setup.clock_rate;
        }
    }

    pub fn hold(&mut self, host: usize, generation: u64) {
        let guard = &mut self.hosts[host].guard;
        (guard.holding, guard.generation) = (true, generation);
    }

    pub fn order_fence(&mut self, host: usize, generation: u64) {
        self.hosts[host].guard.generation = generation;
        if !self.hosts[host].guard.fencing {
            self.begin_fence(host);
        }
    }

    pub fn fence_if_holding(&mut self, host: usize) {
        if self.hosts[host].guard.holding {
            self.begin_fence(host);
        }
    }

    fn begin_fence(&mut self, host: usize) {
        self.kill_promotion(host);
        let guard = &mut self.hosts[host].guard;
        (guard.holding, guard.fencing, guard.fences) = (false, true, guard.fences + 1);
        let (delay, fence) = (if guard.slow { guard.fence_time } else { guard.fence_time.min(1000) }, guard.fences);
        self.schedule(delay, host, Happening::FenceDone { fence });
    }

    pub fn fence_done(&mut self, host: usize, fence: u64) {
        if self.hosts[host].guard.fences == fence {
            self.hosts[host].guard.fencing = false;
            self.drop_address(host);
            self.tell(host, 50, Input::Address(AddressState::Unseen));
            self.tell(host, 50, Input::Fenced { generation: self.hosts[host].guard.generation });
        }
    }

    pub fn add_address(&mut self, host: usize) {
        self.check_new_holder(host);
        self.hosts[host].has_address = true;
        self.note(host, "* has the address");
        self.tell(host, 50, Input::Address(AddressState::Present));
    }

    pub fn drop_address(&mut self, host: usize) {
        if std::mem::take(&mut self.hosts[host].has_address) {
            self.checks.address_losses += 1;
            self.note(host, "* loses the address");
            if self.hosts[host].guard.holding {
                self.tell(host, 50, Input::Address(AddressState::Vanished));
            }
        }
    }
}
