//! Putting the floating IP back when it goes missing under a lease.

use super::hold::AddressState;
use crate::node::verb::Motive;
use crate::time::Time;
use std::time::Duration;

/// Failures of `assign-ip` in a row after which another node should try.
const MAX_FAILURES: u32 = 3;

#[derive(Default)]
pub struct Upkeep {
    next_check: Time,
    failures: u32,
    owes_assignment: bool,
    /// The helper says that an address that is on no interface has gone.
    route_is_lost: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Chore {
    Assign(Motive),
    /// Ask the helper whether the address is there.
    Check,
}

impl Upkeep {
    pub fn begin_hold(&mut self) {
        self.failures = 0;
        self.owes_assignment = false;
    }

    pub fn next_check(&self) -> Time {
        self.next_check
    }

    pub fn check_after(&mut self, time: Time) {
        self.next_check = time;
    }

    pub fn keeps_failing(&self) -> bool {
        self.failures >= MAX_FAILURES
    }

    pub fn route_is_lost(&self) -> bool {
        self.route_is_lost
    }

    /// With no `period`, only a failed assignment is repeated.
    pub fn take_chore(&mut self, now: Time, address: AddressState, period: Option<Duration>) -> Option<Chore> {
        if std::mem::take(&mut self.owes_assignment) {
            return Some(Chore::Assign(Motive::AddressMissing));
        }
        let period = period.filter(|_| now >= self.next_check)?;
        match address {
            AddressState::Present => None,
            AddressState::Vanished => {
                // Half a period, so that an address removed again at once is still back in time.
                self.next_check = now + period / 2;
                Some(Chore::Assign(Motive::AddressVanished))
            }
            AddressState::Unseen => {
                self.next_check = now + period;
                Some(Chore::Check)
            }
        }
    }

    pub fn note_placed(&mut self) {
        self.route_is_lost = false;
    }

    pub fn check_ended(&mut self, is_there: bool) {
        self.route_is_lost = !is_there;
        self.owes_assignment |= !is_there;
    }

    pub fn assignment_ended(&mut self, succeeded: bool, period: Option<Duration>) {
        self.failures = if succeeded { 0 } else { self.failures + 1 };
        // With a period, the next check tries again.
        self.owes_assignment = !succeeded && period.is_none();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::ms;

    #[test]
    fn an_address_off_the_interfaces_is_checked_once_a_period_and_put_back() {
        let mut upkeep = Upkeep::default();
        let chore =
            |upkeep: &mut Upkeep, at| upkeep.take_chore(Time::ZERO + ms(at), AddressState::Unseen, Some(ms(500)));
        assert_eq!([0, 499, 500].map(|at| chore(&mut upkeep, at)), [Some(Chore::Check), None, Some(Chore::Check)]);
        upkeep.check_ended(false);
        assert_eq!(chore(&mut upkeep, 501), Some(Chore::Assign(Motive::AddressMissing)));
    }
}
