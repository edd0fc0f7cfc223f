//! The service's state, and the few steps that every part of it takes.

use super::backoff::Backoff;
use super::health::Health;
use super::hold::{Hold, Phase};
use super::promotion::Promotions;
use super::upkeep::Upkeep;
use crate::node::copy::history::Cause;
use crate::node::event::Event;
use crate::node::output::{Context, Output};
use crate::node::params::{Kind, Timing};
use crate::node::status::{DesiredState, Flush, Reload, Rescue};
use crate::node::verb::{Motive, Outcome, Verb};
use crate::time::Time;

/// What this daemon has made of the server, as against the [`ServerState`] that it sees.
///
/// | From | To | When |
/// |---|---|---|
/// | `Shadow` | `Promoting` | This node has a lease, and `promote` begins. |
/// | `Shadow` | `Serving` | The same, on a node that has no server. A fence undoes that. |
/// | `Promoting` | `Serving` | It has succeeded. |
/// | `Promoting` | `NeedsDemotion` | It has failed, or a fence has demoted the server meanwhile. |
/// | `Serving` | `NeedsDemotion` | The server has a fault or has been stopped, or another node is master. |
/// | `Shadow` | `NeedsDemotion` | The server is found to be master, and this node doesn't lead. |
/// | `NeedsDemotion` | `Serving` | An operator has started a master during a pause. |
/// | `NeedsDemotion` | `Shadow` | `demote`, `reinit` or `restore` has succeeded. |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerRole {
    Shadow,
    Promoting,
    Serving,
    /// It may be in master mode, but must not serve again before it has been demoted.
    NeedsDemotion,
}

pub struct Service {
    pub(super) kind: Kind,
    pub(super) timing: Timing,
    pub(super) has_floating_ip: bool,
    pub(super) desired: DesiredState,
    pub(super) stopping: bool,

    pub(super) role: ServerRole,
    pub(super) running: Option<Verb>,
    /// Why this node must stop leading. It stays until the node has.
    pub(super) fault: Option<Cause>,
    /// `quick-stop` or a promotion from disk ends the server, and that is no crash.
    pub(super) stopped_on_purpose: bool,
    /// What `quick-stop` has printed, while the copy is the one that it stopped.
    pub(super) quick_stopped_at: Option<u64>,
    pub(super) has_guard: bool,
    pub(super) no_carrier_since: Option<Time>,

    pub(super) hold: Hold,
    pub(super) health: Health,
    pub(super) upkeep: Upkeep,
    pub(super) promotions: Promotions,
    pub(super) flush: Stage,
    pub(super) repairs: Repairs,
}

/// How far the ending of the master's writes has come.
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
    /// The other way to end the writes: with the address gone no client can reach the server.
    MustFence,
    /// The version that the server then rests at is final.
    AwaitingFinalVersion,
    /// `send-changes` runs. It ends by itself only if it can't help.
    Sending,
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

/// Verbs that wait for their turn, or have had it.
#[derive(Default)]
pub struct Repairs {
    pub owes_cleanup: bool,
    pub owes_dead: bool,
    pub rescued: Option<Rescue>,
    /// The last death of a master after which the shadow's connection has been reset.
    pub reconnected_for: Option<Time>,
    /// The last reload that replaces the files to have begun, and the last to have ended.
    pub begun: Option<Reload>,
    pub replaced: Option<(Reload, Outcome)>,
    pub backoff: Backoff,
}

impl Service {
    pub fn may_be_master(&self) -> bool {
        self.role != ServerRole::Shadow
    }

    pub fn is_holding(&self) -> bool {
        self.hold.phase() == Phase::Held
    }

    pub fn is_serving(&self) -> bool {
        self.is_holding() && self.role == ServerRole::Serving
    }

    pub(super) fn is_replacing(&self) -> bool {
        matches!(self.running, Some(Verb::Reinit | Verb::Restore(_)))
    }

    pub(super) fn server_is_in_flux(&self) -> bool {
        let guard_is_demoting = self.hold.phase() == Phase::Fencing && self.fence_demotes();
        guard_is_demoting
            || self.is_replacing()
            || matches!(self.running, Some(Verb::Promote | Verb::Demote | Verb::QuickStop))
    }

    /// With no floating IP to remove, the guard can fence a master only by demoting it.
    pub(super) fn fence_demotes(&self) -> bool {
        self.kind == Kind::Metadata && !self.has_floating_ip && self.hold.was_ever_held()
    }

    pub(super) fn fence(&mut self, cx: &mut Context) {
        self.health.distrust_pending_answer();
        self.hold.fence(cx);
    }

    pub(super) fn run(&mut self, cx: &mut Context, verb: Verb, motive: Motive) {
        cx.event(Event::Running(verb, motive));
        self.run_quietly(cx, verb);
    }

    pub(super) fn run_quietly(&mut self, cx: &mut Context, verb: Verb) {
        self.running = Some(verb);
        if self.server_is_in_flux() {
            self.health.distrust_pending_answer();
        }
        cx.output(Output::Run(verb));
    }
}
