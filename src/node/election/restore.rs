//! Setting this node's copy aside at an operator's request: for the master's (`reinit`), or for a backup (`restore`).
//!
//! A restore has one point of no return, the election that starts a timeline with no ancestors. Until then
//! it is only a word in this node's messages, which keeps every other node from leading. If this node
//! goes away, the old master resumes, and this node's shadow loads from it as any other does.

use super::state::Election;
use crate::node::fitness::defect::Disk;
use crate::node::fitness::obstacle::{Obstacle, Reason};
use crate::node::params::Kind;
use crate::node::request::{AdminError, AdminRequest, AdminStep, Progress};
use crate::node::status::Reload;
use crate::node::verb::{Motive, Outcome, Verb};
use crate::time::ms;
use std::time::Duration;

/// For the steps that don't grow with the filesystem.
const STEP_LIMIT: Duration = ms(15_000);

/// In their order.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    AwaitNoMaster,
    /// Have the backup's version in the state file before the files change.
    NoteBackup(u64),
    Replace(Reload),
    /// Until the new files have been read.
    AwaitServer,
    Stand,
    End(Progress),
}

impl Election {
    pub(super) fn check_reinit(&self) -> Result<(), AdminError> {
        let hinders_loading =
            self.leaders_state().is_some_and(|state| state.server.disk.is_some_and(Disk::hinders_loading));
        if self.own.kind != Kind::Metadata {
            Err(AdminError::NoServer)
        } else if self.role.as_leader().is_some() || self.is_incumbent() {
            Err(AdminError::IsMaster)
        } else if !self.has_master() || hinders_loading {
            Err(AdminError::MayBeOnlyCopy)
        } else {
            Ok(())
        }
    }

    pub(super) fn check_restore(&self) -> Result<(), AdminError> {
        let reachable = || self.peers.iter().filter(|peer| self.is_reachable(peer));
        let stays_unfit =
            (self.own.obstacle.filter(|obstacle| !obstacle.is_passing() && !obstacle.is_about_the_copy()))
                .or(self.missing_floating_ip().map(Obstacle::OtherFloatingIp))
                .or(self.admin.is_drained(self.me()).then_some(Obstacle::Drained));
        let is_being_elected =
            self.role.votes().is_some() && self.role.as_leader().is_none_or(|leader| !leader.had_lease);
        if self.own.kind != Kind::Metadata {
            Err(AdminError::NoServer)
        } else if self.restorer().is_some() || is_being_elected {
            Err(AdminError::Busy)
        } else if let Some(peer) = reachable().find(|peer| peer.is_legacy()) {
            Err(AdminError::RunsUpstream(self.name(peer.id())))
        } else if 1 + reachable().count() < self.membership.quorum() {
            Err(AdminError::NoMajority)
        } else if let Some(obstacle) = stays_unfit {
            Err(AdminError::TargetUnfit(self.name(self.me()), Some(obstacle)))
        } else {
            Ok(())
        }
    }

    /// `None` unless the current request is one of these.
    pub(super) fn restore_step(&self) -> Option<Step> {
        let (request, after) = self.admin.current()?;
        // The version of the new files. `after` tells this request's reload from any other.
        let outcome = self.service.replaced.filter(|(done, _)| done.after == after).map(|(_, outcome)| match outcome {
            Outcome::Success { version } => version,
            Outcome::Failure => None,
        });
        let refused = |error| Step::End(Progress::Refused(error));
        let replace = |verb| Step::Replace(Reload { after, verb, reason: Motive::OperatorAsked });
        Some(match (request, outcome) {
            (AdminRequest::Reinit | AdminRequest::Restore { .. }, Some(None)) => refused(AdminError::ReplaceFailed),
            (AdminRequest::Reinit, None) => match self.check_reinit() {
                Err(error) if !self.service.replacing => refused(error),
                _ => replace(Verb::Reinit),
            },
            (AdminRequest::Reinit, Some(Some(_))) => Step::End(Progress::Done),
            (AdminRequest::Restore { version }, None) => match self.restorer() {
                _ if self.service.replacing => replace(Verb::Restore(version)),
                Some(node) if node != self.me() => refused(AdminError::Busy),
                _ if !self.nobody_leads() => Step::AwaitNoMaster,
                _ if !self.has_noted_backup(version) => Step::NoteBackup(version),
                _ => replace(Verb::Restore(version)),
            },
            (AdminRequest::Restore { version }, Some(Some(installed))) => match self.service.server.version {
                None if installed == version => Step::AwaitServer,
                Some(_) if self.holds_backup() => Step::Stand,
                // A master that this node has not heard of may have given the server its own metadata.
                _ => refused(AdminError::BackupReplaced),
            },
            _ => return None,
        })
    }

    fn nobody_leads(&self) -> bool {
        self.role.as_follower().is_none()
            && self.role.votes().is_none()
            && self.voters_present() >= self.membership.quorum()
            && self.field().in_contact().all(|node| !node.state.readiness.has_leader() && !node.state.fencing)
    }

    fn has_noted_backup(&self, version: u64) -> bool {
        let is_stored = self.state_file.on_disk().backup == Some(version) || self.freshness.state_is_lost();
        self.freshness.own_copy().backup() == Some(version) && is_stored
    }
}

impl Step {
    /// `idle` is the time since the helper was last seen at work, and `reason` why this node doesn't lead.
    pub fn progress(self, idle: Duration, reason: Option<Reason>) -> Progress {
        match self {
            Step::End(result) => result,
            // Another verb has kept the helper from starting on this.
            Step::Replace(_) if idle >= STEP_LIMIT => Progress::Refused(AdminError::Busy),
            _ if idle >= STEP_LIMIT => Progress::Refused(AdminError::NotElected(reason)),
            Step::AwaitNoMaster | Step::NoteBackup(_) => Progress::Working(AdminStep::StoppingMaster),
            Step::Replace(_) | Step::AwaitServer => Progress::Working(AdminStep::SettingAside),
            Step::Stand => Progress::Working(AdminStep::Standing),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::at;

    #[test]
    fn a_replacement_that_the_helper_never_gets_to_is_refused_as_busy() {
        let step = || Step::Replace(Reload { after: at(0), verb: Verb::Reinit, reason: Motive::OperatorAsked });
        assert_eq!(step().progress(Duration::ZERO, None), Progress::Working(AdminStep::SettingAside));
        assert_eq!(step().progress(Duration::from_secs(600), None), Progress::Refused(AdminError::Busy));
    }
}
