//! Which branch this node's own copy of the data is on.
//!
//! A shadow attaches to a new master by version number alone. One that was ahead of that master
//! keeps changes the master never had, and nothing in the server notices.

use super::Election;
use crate::node::history::{Ancestor, Branch};
use crate::node::params::{Kind, NodeId};
use crate::node::turn::{EventKind, Turn};
use crate::time::Time;

pub struct OwnCopy {
    pub branch: Branch,
    /// The cluster's branch, and when this node learned of it.
    target: (Branch, Time),
    verdict: Verdict,
    /// The new master is known to have started from all of this copy.
    is_whole: bool,
    /// The successor and the final version of a handover that this node has just made.
    pub handed_over: Option<(NodeId, u64)>,
    /// The last new master's branch, and how much of this copy it is certain to have had.
    pub parted: Option<(Branch, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Unjudged,
    Matches,
    Forked,
}

impl OwnCopy {
    pub fn new(now: Time, branch: Branch, target: Branch) -> OwnCopy {
        OwnCopy {
            branch,
            target: (target, now),
            verdict: Verdict::Unjudged,
            is_whole: false,
            handed_over: None,
            parted: None,
        }
    }

    pub fn unjudged_since(&self) -> Option<Time> {
        self.since_if(Verdict::Unjudged)
    }

    pub fn forked_since(&self) -> Option<Time> {
        self.since_if(Verdict::Forked)
    }

    fn since_if(&self, verdict: Verdict) -> Option<Time> {
        (self.branch != self.target.0 && self.verdict == verdict).then_some(self.target.1)
    }
}

impl Election {
    pub(super) fn track_own_copy(&mut self, turn: &mut Turn) {
        let target = self.history.branch;
        if self.copy.target.0 != target {
            // The server is down and can't be asked, and this daemon may exit before it is back.
            let inherited = self.copy.handed_over.is_some_and(|(successor, version)| {
                let parent = Ancestor { branch: self.copy.branch, shared: version, served: true };
                self.history.leader() == Some(successor) && self.history.ancestors[0] == Some(parent)
            });
            // A crash may have come before this node stored that it led.
            let led = self.history.leader() == Some(self.params.me) && self.copy.target.0.term < target.term;
            let verdict = if inherited || led { Verdict::Matches } else { Verdict::Unjudged };
            self.copy =
                OwnCopy { verdict, parted: self.copy.parted, ..OwnCopy::new(turn.now, self.copy.branch, target) };
            self.copy.is_whole = inherited || led;
        }
        if self.copy.branch == target {
            return;
        }
        // Even a copy that seems to match may have been reloaded before this node could look.
        if self.history.served && !self.copy.is_whole && target != Branch::default() {
            self.copy.parted = Some((target, self.history.credit(self.copy.branch, u64::MAX).unwrap_or(0)));
        }
        // A server that crashed replays its own change log on top of what it downloads, so a
        // reload that ends up ahead of the master has brought the fork back.
        let reloaded = self
            .standing
            .reload
            .is_some_and(|reload| reload.after >= self.copy.target.1 && Some(reload.version) <= self.leader_version());
        if self.copy.verdict == Verdict::Unjudged {
            self.judge_own_copy(turn, self.standing.reload.is_some_and(|reload| reload.after >= self.copy.target.1));
        }
        let joins = self.history.served && (self.copy.verdict == Verdict::Matches || reloaded);
        if joins || target == Branch::default() {
            self.copy.branch = target;
        }
    }

    /// After a `restart`, a version beyond the shared one is most likely the new master's own.
    fn judge_own_copy(&mut self, turn: &mut Turn, restart: bool) {
        let Some(version) = self.standing.server.version else { return };
        let credit = self.history.credit(self.copy.branch, version);
        // An earlier reading may have missed the old master's last changes.
        let current = self.standing.read_at >= Some(self.copy.target.1);
        if self.params.kind != Kind::Metadata || (current && credit == Some(version)) {
            self.copy.verdict = Verdict::Matches;
        } else if current {
            self.copy.verdict = Verdict::Forked;
            let text = match credit {
                Some(shared) => format!("the server is at version {version}, but shares only {shared} with the master"),
                None => "the server's history is not known to be the master's".to_owned(),
            };
            if !restart {
                turn.event(EventKind::Warning, text);
            }
        }
    }
}
