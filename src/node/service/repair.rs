//! The server without a lease: making it a working shadow again.

use super::{Service, Tenure};
use crate::node::exchange::{Office, ServerState};
use crate::node::params::Kind;
use crate::node::turn::{EventKind, Output, Turn, Verb};
use crate::time::ms;
use std::time::Duration;

/// Leaves time for a restart that someone else has begun.
const DEAD_BEFORE_RESTART: Duration = ms(2000);

impl Service {
    /// Called only while fenced, with no verb running.
    pub(super) fn repair(&mut self, turn: &mut Turn) {
        if self.kind != Kind::Metadata {
            return;
        }
        let state = self.health.server.state;
        let no_longer_master = matches!(state, ServerState::Dead | ServerState::Shadow | ServerState::Disconnected);
        if self.tenure == Tenure::Serving && no_longer_master {
            self.tenure = Tenure::Spent;
        }
        if let Some((branch, shared)) = self.mandate.parted.filter(|&(branch, _)| branch != self.saved_for)
            && self.health.watched
        {
            self.saved_for = branch;
            self.run_quietly(turn, Verb::SaveChanges(shared));
        } else if self.mandate.paused {
            self.owed.dead = false;
        } else if std::mem::take(&mut self.owed.cleanup) {
            self.run(turn, Verb::Cleanup, "the promotion failed");
        } else if self.mandate.office == Office::Grace {
            // Nothing costly while this node may lead again, or its successor is being promoted.
        } else if std::mem::take(&mut self.owed.dead) {
            self.run(turn, Verb::Dead, "the server has died");
        } else if let Some(why) = self.reason_to_demote(turn) {
            if self.may_be_master() {
                self.tenure = Tenure::Spent;
                turn.output(Output::CloseServedConnections);
            }
            self.run(turn, Verb::Demote, why);
        }
    }

    fn reason_to_demote(&mut self, turn: &Turn) -> Option<&'static str> {
        let server = self.health.server;
        if server.state == ServerState::Master && self.tenure == Tenure::Shadow {
            self.tenure = Tenure::Spent;
        }
        // A master must not wait behind the back-off of earlier crashes, nor a shutdown at all.
        let urgent = self.tenure == Tenure::Serving || (self.stopping && self.may_be_master());
        if !urgent && (self.stopping || self.restarts.is_waiting(turn)) {
            None
        } else if self.may_be_master() {
            Some("the server may be in master mode, and this node does not lead")
        } else if let Some(since) = self.health.dead_since {
            turn.reached(since + DEAD_BEFORE_RESTART).then_some("the server has been dead for 2 s")
        } else {
            let forked = self.mandate.reload_after.is_some_and(|after| self.health.empty_at < Some(after));
            (forked && server.state.answers() && !server.on_disk)
                .then_some("the server may hold changes that the master lacks, and must load the master's metadata")
        }
    }

    pub(super) fn demote_ended(&mut self, turn: &mut Turn, succeeded: bool) {
        if self.restarts.is_stale(turn.now) {
            self.restarts.reset();
        }
        if !succeeded && !self.stopping {
            let seconds = self.restarts.lengthen(turn.now);
            return turn.event(EventKind::Warning, format!("demote failed; the next try is in {seconds} s"));
        }
        // Only restarts of a shadow are spaced out: this is how one that keeps dying is slowed.
        if self.may_be_master() {
            self.restarts.reset();
        } else {
            self.restarts.lengthen(turn.now);
        }
        self.demoted(turn);
    }

    pub(super) fn demoted(&mut self, turn: &mut Turn) {
        self.tenure = Tenure::Shadow;
        self.owed.dead = false;
        self.health.note_restart(turn.now);
        if std::mem::take(&mut self.owed.back_off) {
            let seconds = self.promotions.lengthen(turn.now);
            turn.event(EventKind::Warning, format!("not standing for {seconds} s, after failing as leader"));
        }
    }
}
