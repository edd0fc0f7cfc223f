//! Whether the floating IP may be on this host, and whether it is.
//!
//! The guard does the fencing. Each hold has a generation, so that a late report from the guard
//! can't be taken for one about the next hold.

use crate::node::output::{Context, Output};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The guard has confirmed that the address is gone.
    Clear,
    Held,
    Fencing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum AddressState {
    /// Not on this host's interfaces, where a site's helper may never put it.
    #[default]
    Unseen,
    Present,
    /// Seen under this hold, and now missing in whole or in part.
    Vanished,
}

pub struct Hold {
    phase: Phase,
    /// In generation 0 nothing was held, and a fence only confirms that no address was left behind.
    generation: u64,
    fenced_at: Time,
    address: AddressState,
}

impl Hold {
    /// `was_held` is about the time before a restart.
    pub fn new(now: Time, was_held: bool) -> Hold {
        Hold { phase: Phase::Clear, generation: was_held.into(), fenced_at: now, address: AddressState::Unseen }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn was_ever_held(&self) -> bool {
        self.generation > 0
    }

    /// When the fence was confirmed, while it lasts.
    pub fn clear_since(&self) -> Option<Time> {
        (self.phase == Phase::Clear).then_some(self.fenced_at)
    }

    pub fn address(&self) -> AddressState {
        self.address
    }

    pub fn see_address(&mut self, address: AddressState) {
        self.address = address;
    }

    pub fn take(&mut self, cx: &mut Context) {
        self.generation += 1;
        self.phase = Phase::Held;
        cx.output(Output::Hold { generation: self.generation });
    }

    pub fn fence(&mut self, cx: &mut Context) {
        self.phase = Phase::Fencing;
        cx.output(Output::Fence { generation: self.generation });
    }

    /// Takes the guard's report of a fence, asked for or not. Returns whether that ended the hold.
    pub fn confirm_fence(&mut self, now: Time, generation: u64) -> bool {
        let ends = generation == self.generation && self.phase != Phase::Clear;
        if ends {
            self.phase = Phase::Clear;
            self.fenced_at = now;
        }
        ends
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_of_an_earlier_fence_ends_no_later_hold() {
        let mut cx = Context::new(Time::ZERO, fastrand::Rng::with_seed(0));
        let mut hold = Hold::new(cx.now, true);
        hold.take(&mut cx);
        assert_eq!([1, 2, 2].map(|generation| hold.confirm_fence(cx.now, generation)), [false, true, false]);
        assert_eq!(hold.phase(), Phase::Clear);
    }
}
