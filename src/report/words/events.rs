//! The lines of the log and of `leil-uraftctl events`.

use super::count;
use super::fitness::recovery;
use crate::node::{
    Admission, Cause, Disagreement, Disk, Event, Excuse, Motive, NodeId, Progress, Recalled, Recovery, ServerState,
    Withdrawal,
};
use crate::time::millis;
use serde::{Deserialize, Serialize};
use std::fmt::{Display, Formatter, Result};
use std::net::IpAddr;

pub const UNREAD_MASTER: &str =
    "the master's count of changes cannot be read, so no other node would be promoted automatically";

/// What scripts, hooks and counters know an event by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    /// The first line of a stream of events.
    Current,
    Leader,
    Follower,
    Candidate,
    NewLeader,
    LeaderLost,
    QuorumLost,
    /// This node's server has become master.
    Promoted,
    Health,
    Version,
    Members,
    Blocked,
    Notice,
    Warning,
}

impl EventKind {
    pub fn of(event: &Event) -> EventKind {
        use Event::*;
        match event {
            Standing { .. } => EventKind::Candidate,
            Elected { .. } | LeaseRegained { .. } => EventKind::Leader,
            Withdrew { .. } | SteppedDown { .. } => EventKind::Follower,
            LeaseEnded { .. } => EventKind::QuorumLost,
            NewLeader { .. } => EventKind::NewLeader,
            LeaderSilent { .. } | LeaderSteppedDown { .. } => EventKind::LeaderLost,
            Blocked(_) => EventKind::Blocked,
            MembersChanged(_) => EventKind::Members,
            Promoted => EventKind::Promoted,
            Degraded(_) | DefectGone(_) | DiskLow => EventKind::Health,
            ServerState(_) | ServerStopped | Loading | RefusesClients(_) | AdmitsClients(_) => EventKind::Health,
            Version(_) => EventKind::Version,
            Recovery(Some(crate::node::Recovery::Failed)) => EventKind::Warning,
            TermRaised { .. }
            | GivingWay(_)
            | Voted { .. }
            | Refused { .. }
            | LossUnknown
            | AwaitingStateFiles
            | FinalVersion(_)
            | Recovery(_)
            | StateRecalled(_)
            | HandingOver(_)
            | NothingLost { .. }
            | Refreshing { .. }
            | Refreshed { .. }
            | Paused
            | Resumed
            | Drained(_)
            | Undrained(_)
            | RequestRefused(_)
            | ChangeBegun { .. }
            | Replacing { .. }
            | ChangeEnded { result: Progress::Done, .. }
            | Running(..) => EventKind::Notice,
            ChangesLost { .. }
            | VersionUnread
            | CopyForked { .. }
            | HandoverAbandoned(_)
            | NoShadowCatchesUp
            | NoSuccessor { .. }
            | PromotionStuck
            | Restarting
            | RestartFailed
            | RefreshFailed(_)
            | RefreshCalledOff(_)
            | SessionsLost(_)
            | ChangeEnded { .. }
            | Removed
            | ListForced
            | Restoring { .. }
            | Disagrees(..)
            | QuickStopKilled
            | DemoteFailed { .. }
            | BackingOff(_) => EventKind::Warning,
        }
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Event::Standing { term, version, cause } => {
                write!(f, "asking for votes in election {term}, at change {version}: {cause}")
            }
            Event::Withdrew { term, why } => write!(f, "giving up election {term}: {why}"),
            Event::Elected { term, votes, members, version, cause } => {
                write!(f, "won election {term} with {votes} of {members} votes, at change {version}: {cause}")
            }
            Event::LeaseEnded { grace } => write!(
                f,
                "no majority answered in time; giving up the floating IP, and stepping down unless one answers within {} ms",
                millis(*grace)
            ),
            Event::LeaseRegained { term } => write!(f, "a majority answers again, so election {term} still holds"),
            Event::TermRaised { term, peer, peers_term } => {
                write!(f, "staying master, and moving on to election {term}: {peer} has seen election {peers_term}")
            }
            Event::SteppedDown { cause, successor: None } => write!(f, "stepping down: {cause}"),
            Event::SteppedDown { cause, successor: Some(next) } => {
                write!(f, "stepping down: {cause}; {next} is next")
            }
            Event::GivingWay(why) => write!(f, "leaving the master's role to another node: {why}"),
            Event::Voted { candidate, term } => write!(f, "voting for {candidate} in election {term}"),
            Event::Refused { node, refusal } => write!(f, "not voting for {node}: {refusal}"),
            Event::NewLeader { leader, term } => write!(f, "following {leader}, which won election {term}"),
            Event::LeaderSilent { leader, silence } => {
                write!(f, "no heartbeat from {leader} for {} ms", millis(*silence))
            }
            Event::LeaderSteppedDown { leader, cause } => write!(f, "{leader} has stepped down: {cause}"),
            Event::Blocked(reason) => reason.fmt(f),
            Event::Degraded(diagnosis) => write!(f, "this node is degraded: {diagnosis}"),
            Event::DefectGone(defect) => write!(f, "this node has recovered: {}", recovery(*defect)),
            Event::DiskLow => write!(f, "this node needs attention: {}", Disk::Low),
            Event::ChangesLost { count: lost, exact, excuse } => {
                let at_least = if *exact { "" } else { "at least " };
                write!(f, "this server lacks {at_least}{lost} of the last master's changes, {excuse}")
            }
            Event::LossUnknown => write!(f, "it is not known whether this server has the last master's final changes"),
            Event::VersionUnread => UNREAD_MASTER.fmt(f),
            Event::FinalVersion(version) => write!(f, "the last master ended at change {version}"),
            Event::AwaitingStateFiles => write!(
                f,
                "another shadow may have more changes, so the promotion waits until a majority has stored this election"
            ),
            Event::CopyForked { version, common_version: Some(common) } => {
                write!(f, "the server is at change {version}, but agrees with the master only up to change {common}")
            }
            Event::CopyForked { common_version: None, .. } => {
                write!(f, "the server's metadata is not known to agree with the master's")
            }
            Event::Recovery(Some(step)) => step.fmt(f),
            Event::Recovery(None) => write!(f, "the recovery holds nothing up"),
            Event::StateRecalled(how) => write!(f, "this node has recovered what its state file held, {how}"),
            Event::HandingOver(cause) => write!(f, "handing over: {cause}"),
            Event::HandoverAbandoned(why) => write!(f, "the handover is off, and this node stays master: {why}"),
            Event::NoShadowCatchesUp => write!(f, "no shadow is catching up; stopping the master all the same"),
            Event::NoSuccessor { needs } => {
                write!(f, "leaving with no successor; the next master must have reached change {needs}")
            }
            Event::PromotionStuck => write!(f, "the promotion makes no progress, and another node can take over"),
            Event::NothingLost { final_version } => {
                write!(f, "the master ended at change {final_version}, and a shadow has all of it")
            }
            Event::Restarting => {
                write!(f, "no shadow is known to have the master's last changes, so this node restarts it as master")
            }
            Event::RestartFailed => {
                write!(f, "the server cannot be restarted or keeps dying, so a shadow may take over with a loss")
            }
            Event::Refreshing { node, unknown_sessions } => {
                let mounts = count(*unknown_sessions, "mount");
                write!(f, "restarting the shadow on {node}: it does not know the sessions of {mounts}")
            }
            Event::Refreshed { node, took } => {
                write!(f, "the shadow on {node} follows the master again, after {:.1} s", took.as_secs_f64())
            }
            Event::RefreshCalledOff(node) => write!(f, "not restarting the shadow on {node}: it does not answer"),
            Event::RefreshFailed(node) => write!(f, "the shadow on {node} has not come back from its restart"),
            Event::SessionsLost(mounts) => {
                let mounts = count(*mounts, "mount");
                write!(f, "this server does not know the sessions of {mounts}, whose locks will be stuck for two hours")
            }
            Event::Paused => write!(f, "paused by an operator: no automatic failover"),
            Event::Resumed => write!(f, "resumed by an operator"),
            Event::Drained(node) => write!(f, "{node} was drained by an operator"),
            Event::Undrained(node) => write!(f, "{node} was undrained by an operator"),
            Event::RequestRefused(why) => write!(f, "refusing an operator's request: {why}"),
            Event::ChangeBegun { change, by_operator: true } => write!(f, "{change}, as an operator asks"),
            Event::ChangeBegun { change, by_operator: false } => write!(f, "{change}, as a majority's files ask"),
            Event::ChangeEnded { change, result: Progress::Done } => {
                write!(f, "{change}: done, and stored on a majority")
            }
            Event::ChangeEnded { change, result } => write!(f, "{change}: {result}"),
            Event::Replacing { node, by } => {
                write!(f, "{node} is silent, and a new host answers under its name; replacing it by {by}")
            }
            Event::Restoring { version } => write!(f, "an operator is restoring a backup of change {version} here"),
            Event::MembersChanged(members) => {
                let members: Vec<_> = members.iter().map(NodeId::to_string).collect();
                write!(f, "the members are now {}", members.join(", "))
            }
            Event::Removed => {
                write!(f, "this node has been removed from the cluster, and can no longer vote or be master")
            }
            Event::ListForced => write!(f, "an operator has forced a member list; the others must never run again"),
            Event::Disagrees(node, disagreement) => write!(f, "{node} {disagreement}"),
            Event::Running(verb, motive) => write!(f, "running {}: {motive}", verb.name()),
            Event::Promoted => write!(f, "the server is now master"),
            Event::ServerState(state) => describe(*state).fmt(f),
            Event::ServerStopped => write!(f, "the server has stopped, as planned"),
            Event::Loading => write!(f, "the server is downloading or loading the metadata"),
            Event::Version(version) => write!(f, "the server is at change {version}"),
            Event::RefusesClients(admission) | Event::AdmitsClients(admission) => write!(f, "clients are {admission}"),
            Event::QuickStopKilled => write!(f, "quick-stop is taking too long; killing it"),
            Event::DemoteFailed { retry } => write!(f, "demote failed; the next try is in {} s", retry.as_secs()),
            Event::BackingOff(length) => {
                write!(f, "staying out of elections for {} s, after failing as master", length.as_secs())
            }
        }
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Cause::Start => "there was no master at start-up",
            Cause::LeaderSilent => "the master's node fell silent",
            Cause::QuorumLost => "the master lost contact with a majority of the nodes",
            Cause::ServerDied => "the master's server died",
            Cause::ServerHung => "the master's server stopped answering",
            Cause::ServerNotMaster => "the elected node's server was no longer master",
            Cause::PromotionFailed => "the elected node's promotion failed",
            Cause::AddressFailed => "the master could not put back the floating IP",
            Cause::NoCarrier => "the master's interface for the floating IP went down",
            Cause::NoGuard => "the master's node could not start its uraft-guard process",
            Cause::Shutdown => "the daemon on the master's node was stopped",
            Cause::Switchover => "a switchover was requested",
            Cause::Drain => "the master's node was drained",
            Cause::PromoteCommand => "a promotion was requested",
            Cause::Degraded => "the master's node was degraded, and another was better off",
            Cause::CutOff => "the master was cut off from the clients' network",
            Cause::Restore => "a backup was being restored",
            Cause::Failback => "a node of higher priority had been ready for URAFT_FAILBACK_DELAY",
        })
    }
}

/// Completes "clients are".
impl Display for Admission {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (chunkservers, missing) = (count(self.chunkservers, "chunkserver"), count(self.missing_chunks, "chunk"));
        if self.refuses_clients && self.missing_chunks == 0 {
            return write!(f, "refused for a moment, until the master sees that no chunk is missing");
        } else if self.refuses_clients {
            return write!(
                f,
                "refused, with {missing} missing and {chunkservers} connected; the master waits for more, up to 2 minutes"
            );
        }
        write!(f, "admitted, with {chunkservers}")?;
        if let Some(millis) = self.chunkservers_back_ms {
            write!(f, " back {:.1} s after the promotion", f64::from(millis) / 1000.0)?;
        }
        if self.missing_chunks > 0 {
            write!(f, " and {missing} missing")?;
        }
        Ok(())
    }
}

impl Display for Recovery {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Recovery::SkippingIds => "clients wait until the ids that lost changes may have used are skipped",
            Recovery::SkippingMoreIds => "clients may work while the master goes on skipping ids",
            Recovery::EndingWrites => "the master is ending any writes that the failover has cut in two",
            Recovery::AwaitingChunkservers => {
                "a chunkserver is away or lacks copies, so the master sees to it that old ones cannot hide later writes"
            }
            Recovery::Mending => {
                "the failover has left chunks missing; they return with their chunkservers, or are then mended"
            }
            Recovery::Failed => {
                "the recovery after the failover has failed, so files may be harmed; it is tried again every 10 s, and \
                 the master's node logs the cause after 'recover:'"
            }
        })
    }
}

impl Display for Withdrawal {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Withdrawal::Unfit(obstacle) => obstacle.fmt(f),
            Withdrawal::PromisedToAnother => write!(f, "this node has voted for another"),
            Withdrawal::Refused => write!(f, "too many nodes refused"),
            Withdrawal::Unanswered => write!(f, "no majority answered"),
            Withdrawal::ListChanged => write!(f, "the member list has changed"),
            Withdrawal::LaterMaster => write!(f, "another node has been master since"),
            Withdrawal::OtherStands(node) => write!(f, "{node} is asking for votes"),
            Withdrawal::OtherLeads(node) => write!(f, "{node} has been elected"),
            Withdrawal::HigherTerm(node, term) => write!(f, "{node} has moved on to election {term}"),
        }
    }
}

impl Display for Excuse {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Excuse::WithinMaxLag => "all of them known for less than URAFT_MAX_LAG",
            Excuse::OperatorAccepted => "as an operator accepted",
            Excuse::RestartFailed => "since that master has crashed and could not be restarted",
            Excuse::BestCopyLeft => "but every metadata node is present and none has more",
        })
    }
}

impl Display for Recalled {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Recalled::FromLeader => "from the master's node",
            Recalled::FromLegacyLeader => "as far as upstream's daemon keeps any of it",
            Recalled::FromPeers => "from the other nodes",
            Recalled::Elected => "by being elected",
        })
    }
}

impl Display for Disagreement {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Disagreement::MemberList => {
                write!(f, "has another member list: compare URAFT_NODE_ADDRESS, and its order, on both")
            }
            Disagreement::FloatingIps { theirs, ours } => {
                let list = |ips: &[IpAddr]| match ips {
                    [] => "none".to_owned(),
                    ips => ips.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" and "),
                };
                write!(f, "has another URAFT_FLOATING_IP: {}, where this node has {}", list(theirs), list(ours))
            }
            Disagreement::Timing { key, theirs, ours } => write!(f, "has {key} = {theirs}, and this node has {ours}"),
            Disagreement::PromiseTooShort => {
                write!(f, "has an ELECTION_TIMEOUT_MIN too short for this node's HEARTBEAT_PERIOD and URAFT_FENCE_TIME")
            }
            Disagreement::SameName => write!(f, "has the same URAFT_NODE_NAME as this node"),
        }
    }
}

impl Display for Motive {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Motive::OperatorAsked => "an operator asks for it",
            Motive::RestoredElsewhere => "a backup has been restored, and this copy is from before that",
            Motive::HoldsLease => "this node has been elected",
            Motive::LeaseIsBack => "a majority answers again, and the server is still master",
            Motive::AddressMissing => "the floating IP is missing",
            Motive::AddressVanished => "the floating IP has vanished",
            Motive::SuccessorReady => "a successor is ready for the last changes",
            Motive::FinalVersionOnDisk => "the server has stopped, and only its files know its last change",
            Motive::PromotionFailed => "the promotion failed",
            Motive::ServerDied => "the server has died",
            Motive::StaysDead => "the server is still dead",
            Motive::MayBeMaster => "this node is not the master, so its server must start again as a shadow",
            Motive::StoppedFollowing => "the server is connected to the master, but has applied no change for 75 s",
            Motive::DownloadStalled => "the server has nothing loaded, and its download has not advanced for 75 s",
            Motive::Frozen => "the server has neither answered nor done anything for URAFT_HANG_TIMEOUT",
            Motive::UnknownSessions => "the server must restart to learn the sessions of new mounts",
            Motive::ShadowsLackChanges => "the server has died, and its disk has changes that the successor lacks",
            Motive::ServerHung => "the server hangs, and its disk may have changes that the shadows lack",
            Motive::Forked => "the server may hold changes that the master lacks, and must load the master's metadata",
        })
    }
}

fn describe(state: ServerState) -> &'static str {
    match state {
        ServerState::Unknown => "the server's state is unknown",
        ServerState::Dead => "the server is dead",
        ServerState::Silent => "the server is running but does not answer",
        ServerState::Alive => "the server is alive",
        ServerState::Master => "the server is alive, as master",
        ServerState::Shadow => "the server is alive, as a shadow connected to the master",
        ServerState::Disconnected => "the server is alive, as a shadow with no master",
    }
}
