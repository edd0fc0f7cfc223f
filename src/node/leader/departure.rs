//! What a leader goes by when it gives up the master, and what it leaves behind.

use super::successor::best_follower;
use crate::node::copy::history::Cause;
use crate::node::field::{Contender, Field};
use crate::node::params::NodeId;
use crate::node::status::{Flush, Promotion, ServerState, ServiceStatus};

/// Plain values, true at one instant.
pub struct Situation {
    pub field: Field,
    pub service: ServiceStatus,
    pub has_lease: bool,
    /// Clients may have written on the live timeline.
    pub has_served: bool,
    /// The highest version that is known to have existed.
    pub newest: u64,
    /// Where the change log of this leader's crashed master ends.
    pub crash_version: Option<u64>,
    pub is_stopping: bool,
    pub is_paused: bool,
    pub jobs_run: bool,
    /// Earlier handovers whose last changes reached no successor.
    pub missed_flushes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    pub cause: Cause,
    pub successor: Option<NodeId>,
    pub last_changes: LastChanges,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastChanges {
    /// The floor is the master's final version.
    Flushed,
    /// The master crashed at this version, and the successor has it.
    Delivered(u64),
    /// The master crashed, and only its disk is known to have them. Its node restarts it: see `copy/restart.rs`.
    OnDisk,
    /// The leader left by choice, so nobody may follow it until it has read its final version.
    Owed,
    /// As after the loss of a host, the floor says how many may be lost.
    AtRisk,
    /// A server that has answered nobody for `URAFT_HANG_TIMEOUT` is taken to have made none.
    NoneSinceHang,
}

impl Situation {
    /// With no `target`, the best follower is named as it stands.
    pub fn leave(&self, cause: Cause, target: Option<NodeId>, last_changes: LastChanges) -> Departure {
        Departure { cause, successor: target.or_else(|| best_follower(&self.field)), last_changes }
    }

    /// By choice, but with no final version.
    pub fn leave_unflushed(&self, cause: Cause, target: Option<NodeId>) -> Departure {
        let may_have_writes = self.has_served || self.service.server.state == ServerState::Master;
        self.leave(
            cause,
            target,
            if may_have_writes && self.has_lease { LastChanges::Owed } else { LastChanges::AtRisk },
        )
    }

    /// A final version from disk that is lower than a known one shows that the change log lacks its end.
    /// One from the server may be lower, since it logs a few more changes as it exits, of which no client is told.
    pub fn after_flush(&self) -> LastChanges {
        let is_short = matches!(self.service.flush, Flush::Done { final_version } if final_version < self.newest);
        if is_short && self.service.master_ended_at.is_none() { LastChanges::AtRisk } else { LastChanges::Flushed }
    }

    /// After a fault, when no shadow is known to have the last changes.
    pub fn leave_undelivered(&self, cause: Cause) -> Departure {
        let server = self.service.server;
        if server.state == ServerState::Dead && !server.volatile && self.has_served {
            Departure { cause, successor: None, last_changes: LastChanges::OnDisk }
        } else if cause == Cause::ServerHung {
            self.leave(cause, None, LastChanges::NoneSinceHang)
        } else {
            self.leave(cause, None, LastChanges::AtRisk)
        }
    }

    pub fn promotion_should_give_way(&self) -> bool {
        let has_all_loaded =
            |node: &Contender| node.state.server.is_loaded_shadow() && node.common_version() >= Some(self.newest);
        match self.service.promotion {
            Promotion::Normal => false,
            // Once the address is here, the loading is over, and a shadow may have loaded from this very master.
            Promotion::Loading => !self.service.exposed && self.field.fit().any(has_all_loaded),
            Promotion::Stuck => self.field.fit().next().is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::Fixture;

    #[test]
    fn a_change_log_that_ends_before_a_known_version_proves_no_flush() {
        use LastChanges::{AtRisk, Flushed};
        for (final_version, is_from_server, expected) in
            [(200, false, Flushed), (199, false, AtRisk), (199, true, Flushed)]
        {
            let mut fixture = Fixture::new();
            fixture.freshness.require_all_of(200);
            fixture.service.flush = Flush::Done { final_version };
            fixture.service.master_ended_at = is_from_server.then_some(final_version);
            assert_eq!(fixture.situation().after_flush(), expected, "{final_version}, {is_from_server}");
        }
    }

    #[test]
    fn a_promotion_that_has_the_address_gives_way_only_if_it_is_stuck() {
        let cases =
            [(Promotion::Loading, false, true), (Promotion::Loading, true, false), (Promotion::Stuck, true, true)];
        for (promotion, exposed, gives_way) in cases {
            let mut fixture = Fixture::new();
            (fixture.service.promotion, fixture.service.exposed) = (promotion, exposed);
            assert_eq!(fixture.situation().promotion_should_give_way(), gives_way, "{promotion:?}, {exposed}");
        }
    }
}
