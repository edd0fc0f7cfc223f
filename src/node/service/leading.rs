//! The server under a lease: promotion, its address and its health.

use super::flush::Stage;
use super::{AddressState, Hold, Service, Tenure};
use crate::node::exchange::{Cause, ServerState};
use crate::node::params::Kind;
use crate::node::turn::{EventKind, Output, Turn, Verb};

/// Failures of `assign-ip` in a row after which another node should try.
const MAX_ADDRESS_FAILURES: u32 = 3;

impl Service {
    pub(super) fn lead(&mut self, turn: &mut Turn) {
        if self.mandate.flush.is_none() && self.running.is_none() {
            self.flush = Stage::Idle;
        }
        if self.wants_out.is_none() {
            self.wants_out = self.fault(turn);
        }
        if matches!(self.tenure, Tenure::Shadow | Tenure::Promoting) && self.flush == Stage::Idle {
            self.promoting.get_or_insert((turn.now, turn.now));
        }
        match (self.hold, self.mandate.flush) {
            _ if self.wants_out.is_some() => {}
            (_, Some(method)) => self.flush(turn, method),
            _ if self.running.is_some() => {}
            (Hold::Clear, _) if self.tenure == Tenure::Spent => self.wants_out = Some(Cause::ServerNotMaster),
            (Hold::Clear, _) => self.take_hold(turn),
            (Hold::Held, _) if self.tenure == Tenure::Serving && self.kind != Kind::Plain => self.keep_address(turn),
            (Hold::Held | Hold::Fencing, _) => {}
        }
    }

    /// Why this node should stop leading, if it should.
    fn fault(&mut self, turn: &Turn) -> Option<Cause> {
        if !self.has_guard {
            return Some(Cause::NoGuard);
        } else if self.mandate.paused || self.mandate.flush.is_some() {
            return None;
        }
        // A link that comes back within a promise would not have cost the lease either.
        if self.no_carrier_since.is_some_and(|since| turn.reached(since + self.timing.promise)) {
            return Some(Cause::NoCarrier);
        }
        let cause = match (self.tenure, self.health.server.state) {
            (Tenure::Spent, _) => Cause::ServerNotMaster,
            (Tenure::Shadow | Tenure::Promoting, _) => return None,
            (_, ServerState::Dead) => Cause::ServerDied,
            (_, ServerState::Shadow | ServerState::Disconnected) => Cause::ServerNotMaster,
            _ if self.health.is_hung(self.timing.hang_timeout) => Cause::ServerHung,
            _ if self.address_failures >= MAX_ADDRESS_FAILURES => {
                self.owed.back_off = true;
                Cause::AddressFailed
            }
            _ => return None,
        };
        self.tenure = Tenure::Spent;
        Some(cause)
    }

    fn take_hold(&mut self, turn: &mut Turn) {
        self.generation += 1;
        self.hold = Hold::Held;
        self.address_failures = 0;
        self.owed.assign_ip = false;
        turn.output(Output::Hold { generation: self.generation });
        if self.kind == Kind::Plain {
            self.tenure = Tenure::Serving;
            self.promoting = None;
        } else if self.tenure == Tenure::Serving {
            self.run(turn, Verb::AssignIp, "the lease is back and the server is still master");
        } else {
            self.tenure = Tenure::Promoting;
            self.run(turn, Verb::Promote, "this node holds the lease");
        }
    }

    pub(super) fn promote_ended(&mut self, turn: &mut Turn, succeeded: bool) {
        self.promoting = None;
        self.health.distrust_pending_answer();
        if self.tenure != Tenure::Promoting {
            // The fence was a demotion, which this promotion may have outlived.
            self.tenure = Tenure::Spent;
        } else if succeeded {
            self.tenure = Tenure::Serving;
            self.health.server.on_disk = false;
            self.health.server.state = if self.health.watched { ServerState::Master } else { ServerState::Alive };
            self.promotions.reset();
            self.promotion_allowance = 1;
            self.address_check_at = turn.now + self.timing.address_check_period.unwrap_or_default();
            turn.event(EventKind::Promoted, "the server is now master");
        } else {
            self.tenure = Tenure::Spent;
            self.wants_out = Some(Cause::PromotionFailed);
            self.owed.cleanup = true;
            // A promotion that the fence cut short says nothing against the server.
            self.owed.back_off |= self.hold == Hold::Held;
        }
    }

    fn keep_address(&mut self, turn: &mut Turn) {
        if std::mem::take(&mut self.owed.assign_ip) {
            return self.run(turn, Verb::AssignIp, "the floating IP is missing");
        }
        let Some(period) = self.timing.address_check_period.filter(|_| self.has_floating_ip) else { return };
        if self.address == AddressState::Present || !turn.reached(self.address_check_at) {
            return;
        }
        if self.address == AddressState::Vanished {
            // Half a period, so that an address removed again at once is still back in time.
            self.address_check_at = turn.now + period / 2;
            self.run(turn, Verb::AssignIp, "the floating IP has vanished");
        } else {
            self.address_check_at = turn.now + period;
            self.run_quietly(turn, Verb::IsFloatingIpAlive);
        }
    }

    pub(super) fn assign_ip_ended(&mut self, succeeded: bool) {
        self.address_failures = if succeeded { 0 } else { self.address_failures + 1 };
        // With restoring turned off nothing else would try again.
        self.owed.assign_ip = !succeeded && self.timing.address_check_period.is_none();
    }
}
