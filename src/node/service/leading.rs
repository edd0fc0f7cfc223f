//! The server under a lease: its promotion, its address and its faults.

use super::hold::Phase;
use super::state::{ServerRole, Service, Stage};
use super::upkeep::Chore;
use crate::node::copy::history::Cause;
use crate::node::event::Event;
use crate::node::output::Context;
use crate::node::params::Kind;
use crate::node::status::{FlushMethod, ServerState};
use crate::node::verb::{Motive, Verb};
use crate::time::Time;

impl Service {
    pub(super) fn lead(&mut self, cx: &mut Context) {
        if self.desired.flush.is_none() && self.running.is_none() {
            self.flush = Stage::Idle;
            self.stopped_on_purpose &= self.role != ServerRole::Serving;
        }
        if self.fault.is_none() {
            self.notice_fault(cx.now);
        }
        if matches!(self.role, ServerRole::Shadow | ServerRole::Promoting) && self.flush == Stage::Idle {
            self.promotions.begin(cx.now);
        }
        if self.desired.flush == Some(FlushMethod::SendChanges) {
            return self.send_changes(cx);
        } else if self.fault.is_some() {
            return;
        } else if let Some(method) = self.desired.flush {
            return self.flush(cx, method);
        } else if self.running.is_some() {
            return;
        }
        match (self.hold.phase(), self.role) {
            (Phase::Clear, ServerRole::NeedsDemotion) => self.fault = Some(Cause::ServerNotMaster),
            (Phase::Clear, _) => self.take_hold(cx),
            (Phase::Held, ServerRole::Serving) if self.kind == Kind::Metadata => self.keep_address(cx),
            (Phase::Held | Phase::Fencing, _) => {}
        }
    }

    /// Why this node should stop leading, if it should. [`Service::obstacle`] is why it shouldn't start.
    fn find_fault(&self, now: Time) -> Option<Cause> {
        if !self.has_guard {
            return Some(Cause::NoGuard);
        } else if self.desired.paused || self.desired.flush.is_some() {
            return None;
        }
        // A link that comes back within a promise would not have cost the lease either.
        if self.no_carrier_since.is_some_and(|since| now >= since + self.timing.promise) {
            return Some(Cause::NoCarrier);
        }
        match (self.role, self.health.state()) {
            (ServerRole::NeedsDemotion, _) => Some(Cause::ServerNotMaster),
            (ServerRole::Shadow | ServerRole::Promoting, _) => None,
            (_, ServerState::Dead) => Some(Cause::ServerDied),
            (_, ServerState::Shadow | ServerState::Disconnected) => Some(Cause::ServerNotMaster),
            _ if self.health.is_hung(self.timing.hang_timeout) => Some(Cause::ServerHung),
            _ if self.upkeep.keeps_failing() => Some(Cause::AddressFailed),
            _ => None,
        }
    }

    fn notice_fault(&mut self, now: Time) {
        self.fault = self.find_fault(now);
        if self.fault.is_some_and(|fault| !fault.spares_the_server()) {
            self.role = ServerRole::NeedsDemotion;
        }
        if self.fault == Some(Cause::AddressFailed) {
            self.promotions.owe_backoff();
        }
    }

    fn take_hold(&mut self, cx: &mut Context) {
        self.hold.take(cx);
        self.quick_stopped_at = None;
        self.upkeep.begin_hold();
        if self.kind == Kind::Plain {
            self.role = ServerRole::Serving;
            self.promotions.end();
        } else if self.role == ServerRole::Serving {
            self.run(cx, Verb::AssignIp, Motive::LeaseIsBack);
        } else {
            self.role = ServerRole::Promoting;
            self.stopped_on_purpose = self.health.server.on_disk;
            self.run(cx, Verb::Promote, Motive::HoldsLease);
        }
    }

    pub(super) fn promote_ended(&mut self, cx: &mut Context, succeeded: bool) {
        self.promotions.end();
        self.stopped_on_purpose = false;
        self.health.distrust_pending_answer();
        if self.role != ServerRole::Promoting {
            // The fence was a demotion, which this promotion may have outlived.
            self.role = ServerRole::NeedsDemotion;
        } else if succeeded {
            self.role = ServerRole::Serving;
            self.health.note_promotion();
            self.promotions.succeed();
            self.upkeep.check_after(cx.now + self.timing.address_check_period.unwrap_or_default());
            cx.event(Event::Promoted);
        } else {
            self.role = ServerRole::NeedsDemotion;
            self.fault = Some(Cause::PromotionFailed);
            self.repairs.owes_cleanup = true;
            // A promotion that the fence cut short says nothing against the server.
            if self.is_holding() {
                self.promotions.owe_backoff();
            }
        }
    }

    fn keep_address(&mut self, cx: &mut Context) {
        let period = self.timing.address_check_period.filter(|_| self.has_floating_ip);
        match self.upkeep.take_chore(cx.now, self.hold.address(), period) {
            Some(Chore::Assign(motive)) => self.run(cx, Verb::AssignIp, motive),
            Some(Chore::Check) => self.run_quietly(cx, Verb::IsFloatingIpAlive),
            None => {}
        }
    }
}
