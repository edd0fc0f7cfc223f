//! Setting this node's copy aside at an operator's request: for the master's (`reinit`), or for a backup (`restore`).
//!
//! A restore has one point of no return, the election that starts a timeline with no ancestors. Until then
//! it is only a word in this node's messages, which keeps every other node from leading. If this node
//! goes away, the old master resumes, and this node's shadow loads from it as any other does.
//!
//! [`next_step`] has the steps. `requests.rs` follows them, and `service/repair.rs` runs the verb.

use super::defects::missing_floating_ip;
use super::eligibility::voters_present;
use super::view::View;
use crate::node::fitness::Disk;
use crate::node::obstacle::Obstacle;
use crate::node::output::Outcome;
use crate::node::params::{Kind, NodeId};
use crate::node::request::{AdminError, AdminRequest, AdminStep, Progress};
use crate::node::status::{Replacement, Source};
use crate::time::{Time, ms};
use std::time::Duration;

/// For the steps that don't grow with the filesystem.
const STEP_LIMIT: Duration = ms(15_000);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    AwaitNoMaster,
    /// Have the backup's version in the state file before the files change.
    NoteBackup(u64),
    Replace(Replacement),
    /// Until the new files have been read.
    AwaitServer,
    Stand,
    End(Progress),
}

/// The node on which a restore is under way.
pub fn restorer(view: &View) -> Option<NodeId> {
    let other = view.reachable().find(|(_, state)| state.restoring).map(|(node, _)| node);
    other.or(view.own.restoring.then_some(view.me()))
}

pub fn check_reinit(view: &View) -> Result<(), AdminError> {
    let master = view.role.as_follower().and_then(|follower| view.peers.get(follower.leader));
    if view.own.kind != Kind::Metadata {
        Err(AdminError::NoServer)
    } else if view.role.as_leader().is_some() || view.is_incumbent() {
        Err(AdminError::IsMaster)
    } else if !view.has_master()
        || master
            .and_then(|peer| peer.state())
            .is_some_and(|state| state.server.disk.is_some_and(Disk::hinders_loading))
    {
        Err(AdminError::MayBeOnlyCopy)
    } else {
        Ok(())
    }
}

pub fn check_restore(view: &View) -> Result<(), AdminError> {
    let reachable = || view.peers.iter().filter(|peer| view.is_reachable(peer));
    let stays_unfit = view.own.obstacle.filter(|obstacle| !obstacle.is_passing() && !obstacle.is_about_the_copy());
    let stays_unfit = stays_unfit.or(missing_floating_ip(view).map(Obstacle::OtherFloatingIp));
    let is_being_elected = view.role.votes().is_some() && view.role.as_leader().is_none_or(|leader| !leader.had_lease);
    if view.own.kind != Kind::Metadata {
        Err(AdminError::NoServer)
    } else if restorer(view).is_some() || is_being_elected {
        Err(AdminError::Busy)
    } else if let Some(peer) = reachable().find(|peer| peer.config().is_none_or(|config| config.software.is_none())) {
        Err(AdminError::OlderRelease(view.name(peer.id())))
    } else if 1 + reachable().count() < view.membership.quorum() {
        Err(AdminError::NoMajority)
    } else if let Some(obstacle) = stays_unfit.or(view.admin.is_drained(view.me()).then_some(Obstacle::Drained)) {
        Err(AdminError::TargetUnfit(view.name(view.me()), Some(obstacle)))
    } else {
        Ok(())
    }
}

/// `None` unless the current request is one of these.
pub fn next_step(view: &View) -> Option<Step> {
    let (request, since) = view.admin.current()?;
    // The version of the new files. `since` tells this request's replacement from any other.
    let outcome = view.service.replaced.filter(|(done, _)| done.since == since).map(|(_, outcome)| match outcome {
        Outcome::Success { version } => version,
        Outcome::Failure => None,
    });
    let refused = |error| Step::End(Progress::Refused(error));
    Some(match (request, outcome) {
        (AdminRequest::Reinit | AdminRequest::Restore { .. }, Some(None)) => refused(AdminError::ReplaceFailed),
        (AdminRequest::Reinit, Some(Some(_))) => Step::End(Progress::Done),
        (AdminRequest::Reinit, None) => match check_reinit(view) {
            Err(error) if !view.service.replacing => refused(error),
            _ => Step::Replace(Replacement { since, source: Source::Master }),
        },
        (AdminRequest::Restore { version }, None) => before_restoring(view, version, since),
        (AdminRequest::Restore { version }, Some(Some(installed))) => {
            let server = view.service.server;
            match server.version {
                None if installed == version => Step::AwaitServer,
                Some(_) if view.freshness.own_copy().is_backup(&server) => Step::Stand,
                // A master that this node has not heard of may have given the server its own metadata.
                _ => refused(AdminError::BackupReplaced),
            }
        }
        _ => return None,
    })
}

fn before_restoring(view: &View, version: u64, since: Time) -> Step {
    let nobody_leads = view.role.as_follower().is_none()
        && view.role.votes().is_none()
        && voters_present(view) >= view.membership.quorum()
        && view.in_contact().all(|(_, state)| !state.readiness.has_leader() && !state.fencing);
    let copy = view.freshness.own_copy();
    if view.service.replacing {
        Step::Replace(Replacement { since, source: Source::Backup(version) })
    } else if restorer(view).is_some_and(|node| node != view.me()) {
        Step::End(Progress::Refused(AdminError::Busy))
    } else if !nobody_leads {
        Step::AwaitNoMaster
    } else if copy.backup() != Some(version)
        || !(view.state_file.on_disk().backup == Some(version) || view.freshness.state_is_lost())
    {
        Step::NoteBackup(version)
    } else {
        Step::Replace(Replacement { since, source: Source::Backup(version) })
    }
}

impl Step {
    /// `idle` is the time since the helper was last seen at work.
    pub fn progress(self, view: &View, idle: Duration) -> Progress {
        match self {
            Step::End(result) => result,
            // Another verb has kept the helper from starting on this.
            Step::Replace(_) if idle >= STEP_LIMIT => Progress::Refused(AdminError::Busy),
            _ if idle >= STEP_LIMIT => Progress::Refused(AdminError::NotElected(view.reason())),
            Step::AwaitNoMaster | Step::NoteBackup(_) => Progress::Working(AdminStep::StoppingMaster),
            Step::Replace(_) | Step::AwaitServer => Progress::Working(AdminStep::SettingAside),
            Step::Stand => Progress::Working(AdminStep::Standing),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, at};

    #[test]
    fn a_replacement_that_the_helper_never_gets_to_is_refused_as_busy() {
        let fixture = Fixture::new();
        let step = || Step::Replace(Replacement { since: at(0), source: Source::Master });
        assert_eq!(step().progress(&fixture.view(), Duration::ZERO), Progress::Working(AdminStep::SettingAside));
        assert_eq!(step().progress(&fixture.view(), Duration::from_secs(600)), Progress::Refused(AdminError::Busy));
    }
}
