//! Ending the master's writes under its lease, and finding its true final version.

use super::{Hold, Outcome, Service, Tenure};
use crate::node::exchange::{Flush, FlushMethod, ServerState};
use crate::node::params::Kind;
use crate::node::turn::{EventKind, Output, Turn, Verb};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Idle,
    QuickStopping {
        deadline: Time,
    },
    /// `quick-stop` has failed, but the server may be stopping all the same.
    Checking {
        since: Time,
    },
    /// With the address gone no client can write.
    Fencing,
    /// The version that the server then rests at is final.
    Reading,
    Done {
        final_version: u64,
    },
    Refused,
}

impl Stage {
    pub fn outcome(self) -> Flush {
        match self {
            Stage::Done { final_version } => Flush::Done { final_version },
            Stage::Refused => Flush::Refused,
            _ => Flush::Pending,
        }
    }
}

impl Service {
    pub(super) fn flush(&mut self, turn: &mut Turn, method: FlushMethod) {
        let state = self.health.server.state;
        match self.flush {
            Stage::QuickStopping { deadline } if turn.reached(deadline) => {
                turn.event(EventKind::Warning, "quick-stop is taking too long; killing it");
                turn.output(Output::KillVerb);
                self.flush = Stage::QuickStopping { deadline: Time::NEVER };
            }
            _ if self.running.is_some() => {}
            Stage::Idle if self.kind == Kind::Plain => self.flush = Stage::Done { final_version: 0 },
            Stage::Idle if method == FlushMethod::QuickStop => {
                self.flush = Stage::QuickStopping { deadline: turn.now + self.timing.stall_limit() };
                self.run(turn, Verb::QuickStop, "a successor is ready for the last changes");
            }
            Stage::Checking { since } if self.health.looked_at < Some(since) => {}
            // A helper without `watch` may simply lack the verb.
            Stage::Checking { .. } if state == ServerState::Master && !self.stopping => self.flush = Stage::Refused,
            Stage::Idle | Stage::Checking { .. } | Stage::Fencing => {
                self.flush = Stage::Reading;
                self.fence(turn);
            }
            Stage::Reading if let Some(final_version) = self.final_version() => {
                self.flush = Stage::Done { final_version };
            }
            Stage::Reading if self.hold == Hold::Clear && state == ServerState::Dead && !self.mandate.paused => {
                self.tenure = Tenure::Spent;
                if !self.restarts.is_waiting(turn) {
                    self.run(turn, Verb::Demote, "the server has stopped, and only its files know its final version");
                }
            }
            _ => {}
        }
    }

    pub(super) fn quick_stop_ended(&mut self, now: Time, outcome: Outcome) {
        self.flush = match outcome {
            Outcome::Success { version: Some(version) } => {
                self.tenure = Tenure::Spent;
                Stage::Done { final_version: version.max(self.health.server.version.unwrap_or(0)) }
            }
            // A helper that lacks the verb prints its usage, and may well exit with 0.
            Outcome::Success { version: None } => Stage::Fencing,
            Outcome::Failure => Stage::Checking { since: now },
        };
    }

    /// The version at which the server has come to rest since the fence.
    pub(super) fn final_version(&self) -> Option<u64> {
        let at_rest = self.hold == Hold::Clear && self.health.steady && self.health.read_at >= Some(self.fenced_at);
        self.health.server.version.filter(|_| at_rest)
    }
}
