//! Ending the master's writes under its lease, and finding its true final version.

use super::hold::Phase;
use super::state::{ServerRole, Service, Stage};
use crate::node::event::Event;
use crate::node::output::{Context, Output};
use crate::node::params::Kind;
use crate::node::status::{FlushMethod, ServerState};
use crate::node::verb::{Motive, Outcome, Verb};
use crate::time::Time;

impl Service {
    pub(super) fn flush(&mut self, cx: &mut Context, method: FlushMethod) {
        let state = self.health.state();
        match self.flush {
            Stage::QuickStopping { deadline } if cx.now >= deadline => {
                cx.event(Event::QuickStopKilled);
                cx.output(Output::KillVerb);
                self.flush = Stage::QuickStopping { deadline: Time::NEVER };
            }
            _ if self.running.is_some() => {}
            Stage::Idle if self.kind == Kind::Plain => self.flush = Stage::Done { final_version: 0 },
            Stage::Idle if method == FlushMethod::QuickStop => {
                self.flush = Stage::QuickStopping { deadline: cx.now + self.timing.stall_limit() };
                self.stopped_on_purpose = true;
                self.run(cx, Verb::QuickStop, Motive::SuccessorReady);
            }
            Stage::Checking { since } if !self.health.has_looked_since(since) => {}
            Stage::Checking { .. } if state == ServerState::Master && !self.stopping => self.flush = Stage::Refused,
            Stage::Idle | Stage::Checking { .. } | Stage::MustFence => {
                self.flush = Stage::AwaitingFinalVersion;
                self.fence(cx);
            }
            Stage::AwaitingFinalVersion if let Some(final_version) = self.final_version() => {
                self.flush = Stage::Done { final_version };
            }
            Stage::AwaitingFinalVersion
                if self.hold.phase() == Phase::Clear && state == ServerState::Dead && !self.desired.paused =>
            {
                self.role = ServerRole::NeedsDemotion;
                if !self.repairs.backoff.is_waiting(cx.now) {
                    self.run(cx, Verb::Demote, Motive::FinalVersionOnDisk);
                }
            }
            _ => {}
        }
    }

    /// The shadows look for the master at the floating IP, so this node keeps that meanwhile.
    pub(super) fn send_changes(&mut self, cx: &mut Context) {
        match self.flush {
            _ if self.running.is_some() => {}
            Stage::Idle if self.is_holding() => {
                self.flush = Stage::Sending;
                let is_dead = self.health.state() == ServerState::Dead;
                self.run(cx, Verb::SendChanges, if is_dead { Motive::ShadowsLackChanges } else { Motive::ServerHung });
            }
            _ => self.flush = Stage::Refused,
        }
    }

    pub(super) fn quick_stop_ended(&mut self, now: Time, outcome: Outcome) {
        self.flush = match outcome {
            Outcome::Success { version: Some(version) } => {
                self.role = ServerRole::NeedsDemotion;
                let final_version = version.max(self.health.server.version.unwrap_or(0));
                self.quick_stopped_at = Some(final_version);
                Stage::Done { final_version }
            }
            // A helper that lacks the verb prints its usage, and may well exit with 0.
            Outcome::Success { version: None } => Stage::MustFence,
            Outcome::Failure => Stage::Checking { since: now },
        };
    }

    /// Files alone don't tell, since a power cut may have cost the end of the change log.
    pub(super) fn master_ended_at(&self) -> Option<u64> {
        self.quick_stopped_at.or(self.final_version().filter(|_| self.role == ServerRole::Serving))
    }

    /// The version at which the server has come to rest since the fence.
    pub(super) fn final_version(&self) -> Option<u64> {
        let at_rest = self.health.steady && self.health.read_at >= Some(self.hold.clear_since()?);
        self.health.server.version.filter(|_| at_rest)
    }
}
