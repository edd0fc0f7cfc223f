//! How an operator's request is getting on, or why it failed.
//!
//! Between programs these travel as text, so that one release can pass on another's.

use crate::node::{AdminError, AdminStep, MAX_MEMBERS, Obstacle, Progress, RefreshStage};
use std::fmt::{Display, Formatter, Result};

impl Display for Progress {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Progress::Working(step) => step.fmt(f),
            Progress::Done => write!(f, "done"),
            Progress::Refused(error) => error.fmt(f),
            Progress::Interrupted => {
                write!(f, "the master stepped down first; the next one completes or drops the change")
            }
        }
    }
}

impl Display for AdminStep {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            AdminStep::Refreshing(node, stage) => {
                let doing = match stage {
                    RefreshStage::Restarting => {
                        "restarting, so that new mounts keep their locks (--skip-refresh goes without)"
                    }
                    RefreshStage::Loading => "loading the metadata, while the master serves on",
                    RefreshStage::CatchingUp => "catching up",
                };
                write!(f, "the shadow on {node} is {doing}")
            }
            AdminStep::CatchingUp => write!(f, "waiting for the successor to catch up"),
            AdminStep::StoppingJobs => write!(f, "waiting up to 10 s for the command of 'run' to end"),
            AdminStep::Flushing => write!(f, "the master is sending its last changes"),
            AdminStep::Standing => write!(f, "asking for votes"),
            AdminStep::StoppingMaster => write!(f, "taking the floating IP from the present master, if there is one"),
            AdminStep::SettingAside => write!(f, "stopping the server, and setting its files aside"),
            AdminStep::StoringPresentList => write!(f, "waiting for a majority to store the present list"),
            AdminStep::AwaitingLearner(node) => write!(f, "waiting for {node} to answer and store the state"),
            AdminStep::StoringNewList => write!(f, "waiting for a majority to store the new list"),
            AdminStep::Relayed(text) => text.fmt(f),
        }
    }
}

impl Display for AdminError {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            AdminError::Paused => Obstacle::Paused.fmt(f),
            AdminError::Busy => write!(f, "another request is under way; try again when it has ended"),
            AdminError::AskerIsNoMember => write!(f, "ask from a node that is a member"),
            AdminError::SteppedDown(cause) => write!(f, "the master stepped down: {cause}"),
            AdminError::AlreadyLeader(node) => write!(f, "{node} is the master already"),
            AdminError::OtherElected => write!(f, "another node was elected meanwhile"),
            AdminError::NotElected(Some(reason)) => reason.fmt(f),
            AdminError::NotElected(None) => write!(f, "it was not elected"),
            AdminError::LeaderChanged => write!(f, "the master has changed; try again"),
            AdminError::NoSuccessor => write!(f, "no other node can take over; 'leil-uraftctl status' says why"),
            AdminError::TargetUnfit(node, Some(obstacle)) => write!(f, "{node} cannot take over: {obstacle}"),
            AdminError::TargetUnfit(node, None) => {
                write!(f, "{node} cannot take over: it does not answer, or runs upstream's daemon")
            }
            AdminError::RefreshFailed(node) => {
                write!(f, "the shadow on {node} has not come back from its restart; the master stays where it is")
            }
            AdminError::WouldReturn => write!(
                f,
                "the successor is degraded, so the master would come straight back; 'leil-uraftctl drain' moves it all the same"
            ),
            AdminError::Superseded => write!(f, "a switchover with --skip-refresh has taken this one's place"),
            AdminError::VersionUnreadable => write!(f, "the master's count of changes cannot be read"),
            AdminError::NotCaughtUp => write!(f, "no successor caught up in time"),
            AdminError::QuickStopFailed => write!(f, "quick-stop failed"),
            AdminError::FinalVersionUnknown => {
                write!(f, "the master's last change is not known, and no successor is promoted until it is")
            }
            AdminError::FlushMissed => write!(f, "the last changes did not reach the successor"),
            AdminError::FlushMissedAndStopped => {
                write!(f, "no shadow received the last changes, so the old master will return from its disk")
            }
            AdminError::OtherSuccessor(node) => {
                write!(f, "the last changes did not reach the node named, so {node} takes over")
            }
            AdminError::UnknownMetalogger => write!(f, "no metalogger is known at that address"),
            AdminError::NoServer => write!(f, "that node has no metadata server"),
            AdminError::IsMaster => write!(f, "that node is the master; move it first with 'leil-uraftctl switchover'"),
            AdminError::MayBeOnlyCopy => {
                write!(f, "there is no master with a working disk to load from, so this may be the only good copy")
            }
            AdminError::NoMajority => write!(
                f,
                "no majority of the nodes answers; start their daemons, or see 'members --help' if they are gone for good"
            ),
            AdminError::RunsUpstream(node) => write!(f, "{node} runs upstream's daemon; convert or stop it first"),
            AdminError::ReplaceFailed => {
                write!(f, "the helper failed, or lacks the verb; that node's log has the cause")
            }
            AdminError::BackupReplaced => {
                write!(f, "other metadata has taken the backup's place meanwhile, so nothing was restored; try again")
            }
            AdminError::NameUnresolved => {
                write!(f, "a member's name does not resolve; write its address in the files and restart")
            }
            AdminError::LegacyMember(node) => {
                write!(f, "{node} runs upstream's daemon, which knows only its file; convert it first")
            }
            AdminError::OtherMemberList(node) => {
                write!(f, "{node} has another member list; make the files agree first")
            }
            AdminError::TooManyMembers => write!(f, "a cluster has at most {MAX_MEMBERS} nodes"),
            AdminError::MixedFamilies => write!(f, "the list would mix IPv4 and IPv6"),
            AdminError::RemovesLeader => write!(f, "the master must be moved off that node first"),
            AdminError::NoMajorityLeft => write!(f, "too few of the remaining nodes answer to make a majority"),
            AdminError::LearnerSilent(node) => write!(
                f,
                "{node} does not answer; start it with the same key, and a file that lists the members and itself"
            ),
            AdminError::LearnerNotStored(node) => {
                write!(f, "{node} has not stored the cluster's state; its log says why")
            }
            AdminError::NotStoredOnMajority => write!(f, "no majority could write its state file; their logs say why"),
            AdminError::MajorityAtWork => {
                write!(f, "a majority is still at work, so nothing needs forcing; leave out --force")
            }
            AdminError::NotASurvivor => write!(f, "run this on one of the surviving members"),
            AdminError::StillRunning(node) => {
                write!(f, "{node} is still running; list exactly the members that are left")
            }
            AdminError::OutOfReach(node) => write!(f, "{node} does not answer; list exactly the members that are left"),
            AdminError::Relayed(text) => text.fmt(f),
        }
    }
}

impl From<AdminStep> for String {
    fn from(value: AdminStep) -> String {
        value.to_string()
    }
}

impl From<String> for AdminStep {
    fn from(text: String) -> AdminStep {
        AdminStep::Relayed(text)
    }
}

impl From<AdminError> for String {
    fn from(value: AdminError) -> String {
        value.to_string()
    }
}

impl From<String> for AdminError {
    fn from(text: String) -> AdminError {
        AdminError::Relayed(text)
    }
}
