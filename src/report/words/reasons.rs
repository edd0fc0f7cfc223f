//! Why a node can't lead, refuses another or waits.

use crate::node::{NodeRef, Obstacle, Reason, Refusal, Wait};
use std::fmt::{Display, Formatter, Result};

const ACCEPT_LOSS: &str = "bring back a fresher node, or run 'leil-uraftctl promote --accept-loss'";
const GO_AHEAD: &str = "'leil-uraftctl promote' goes ahead without it";

impl Display for Obstacle {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Obstacle::Elector => write!(f, "it is an elector, which only helps to choose the master"),
            Obstacle::Stopping => write!(f, "it is shutting down"),
            Obstacle::Paused => write!(f, "the cluster is paused; 'leil-uraftctl resume' ends that"),
            Obstacle::Drained => write!(f, "it is drained; 'leil-uraftctl undrain NODE' ends that"),
            Obstacle::NotMember => {
                write!(f, "it is not a member: it was removed, or 'leil-uraftctl members add' has yet to add it")
            }
            Obstacle::NotChecked => write!(f, "its server is starting, or has yet to be checked"),
            Obstacle::ServerDead => write!(f, "its server is dead"),
            Obstacle::ServerSilent => write!(f, "its server does not answer, and may be loading"),
            Obstacle::NoVersion => {
                write!(f, "it has yet to find out how fresh its metadata is; if that lasts, its log says why")
            }
            Obstacle::NoMetadata => write!(f, "it has no metadata that its server can load"),
            Obstacle::Demoting => write!(f, "its server is being restarted as a shadow"),
            Obstacle::BackingOff => {
                write!(f, "it has just failed as master, and waits before it tries again; the log has the cause")
            }
            Obstacle::NoCarrier => {
                write!(f, "it cannot use the floating IP; 'leil-uraftctl status' on that node says why")
            }
            Obstacle::NoGuard => write!(
                f,
                "it cannot start uraft-guard, the process that removes the floating IP; the log has the cause"
            ),
            Obstacle::AddressStuck => write!(f, "its floating IP is not confirmed gone"),
            Obstacle::OtherTimeline => write!(f, "its metadata is not known to agree with the last master's"),
            Obstacle::BelowFloor { has, needs } => write!(f, "its metadata is at change {has} and {needs} is needed"),
            Obstacle::Restoring => write!(f, "an operator is restoring a backup"),
            Obstacle::HoldsBackup => {
                write!(f, "its files are a backup whose restore was interrupted; repeat 'leil-uraftctl restore'")
            }
            Obstacle::CutOff => write!(f, "it is cut off from the clients' network, which another node reaches"),
            Obstacle::OtherFloatingIp(ip) => write!(f, "its URAFT_FLOATING_IP is not the cluster's, which is {ip}"),
            Obstacle::LagUnknown => {
                write!(f, "it is not known how far the last master came, and so how much this copy lacks")
            }
        }
    }
}

impl Display for Refusal<NodeRef> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Refusal::JustStarted => write!(f, "the voter has just started, and may have been following another node"),
            Refusal::Promised(node) => write!(f, "the voter still follows {node}"),
            Refusal::AddressNotGone => write!(f, "the voter's floating IP is not confirmed gone"),
            Refusal::FenceUnconfirmed => write!(f, "the floating IP is not confirmed gone from the last master"),
            Refusal::OldTerm => write!(f, "the voter knows of a later election"),
            Refusal::AlreadyVoted => write!(f, "the voter chose another node in this election"),
            Refusal::OldList => write!(f, "the voter knows of a later member list"),
            Refusal::Unfit(obstacle) => obstacle.fmt(f),
            Refusal::Outranked(node) => write!(f, "{node} ranks higher"),
            Refusal::Unsettled => write!(f, "the voter may be fresher, and is finding out"),
            Refusal::StateLost => {
                write!(f, "the voter's state file is lost or out of date, so it cannot tell who is fresh")
            }
            Refusal::LegacyGrace => Wait::LegacyGrace.fmt(f),
        }
    }
}

impl Display for Wait {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Wait::NoMajority { present, members, needed } => {
                write!(f, "no majority: {present} of {members} nodes in contact, {needed} needed")
            }
            Wait::JustStarted => write!(f, "this node has just started, and first listens for a master"),
            Wait::Promised(node) => write!(f, "this node still follows {node}"),
            Wait::Fence(node) => write!(f, "the floating IP is not confirmed gone from {node}; its log says why"),
            Wait::StateLost => write!(
                f,
                "this node's state file is lost or out of date, so it waits for all metadata nodes and the freshest of them; \
                 'leil-uraftctl promote --accept-loss' goes ahead without them"
            ),
            Wait::LegacyGrace => {
                write!(f, "the last master ran upstream's daemon, which is slow to give up the floating IP")
            }
            Wait::MasterElsewhere => {
                write!(f, "this node's server follows a master that it has not heard from; it has yet to be added")
            }
            Wait::LoadedMaster(node) => {
                write!(
                    f,
                    "this node has no metadata loaded, so it waits a little in case {node} comes back; {GO_AHEAD}"
                )
            }
            Wait::Settling => write!(f, "waiting for this node's metadata to stop changing"),
            Wait::ColdStart(node) => {
                write!(f, "cold start: waiting for {node}, which may have fresher metadata; {GO_AHEAD}")
            }
            Wait::NewFilesystem(node) => {
                write!(f, "this node's filesystem is new and empty, and {node} may hold the real one; {GO_AHEAD}")
            }
        }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Reason::Unfit(obstacle) => write!(f, "this node cannot be master: {obstacle}"),
            Reason::BestIsUnfit(node, obstacle) => write!(f, "{node} is the freshest but cannot be master: {obstacle}"),
            Reason::NoFreshCopy(None, obstacle) => write!(f, "{}; {ACCEPT_LOSS}", Reason::Unfit(*obstacle)),
            Reason::NoFreshCopy(Some(node), obstacle) => {
                write!(f, "{}; {ACCEPT_LOSS}", Reason::BestIsUnfit(*node, *obstacle))
            }
            Reason::Loading => write!(f, "this node is not ready: its server is still taking in the metadata"),
            Reason::Restarting(node) => write!(
                f,
                "the master on {node} has crashed with changes that no shadow is known to have, so it is being started \
                 again; 'leil-uraftctl promote --accept-loss' on another node goes ahead without them"
            ),
            Reason::Waiting(wait) => wait.fmt(f),
            Reason::Unanswered => write!(f, "no other node answers"),
            Reason::AwaitingPeer(node) => write!(f, "waiting to hear how fresh {node} is"),
            Reason::Yielding(node) => write!(f, "leaving the election to {node}, which ranks higher"),
            Reason::RefusedBy(node, refusal) => write!(f, "{node} refuses this one: {refusal}"),
            Reason::Electing => write!(f, "an election is under way"),
            Reason::NoLease => write!(f, "elected, but no majority is answering"),
        }
    }
}

/// Why this host cannot use a floating IP. The core knows only that it can't.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkTrouble {
    Missing { interface: String },
    Down { interface: String },
    Unresolved { host: String },
    Refused { host: String },
}

impl Display for LinkTrouble {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            LinkTrouble::Missing { interface } => {
                write!(f, "it has no interface {interface} for the floating IP; check URAFT_FLOATING_IFACE")
            }
            LinkTrouble::Down { interface } => {
                write!(f, "its interface {interface}, which the floating IP goes on, is down or has no carrier")
            }
            LinkTrouble::Unresolved { host } => write!(f, "the floating IP's name {host} does not resolve"),
            LinkTrouble::Refused { host } => {
                write!(f, "its floating IP {host} is refused; a warning in the status says why")
            }
        }
    }
}

/// The reason, with what the core doesn't know: this node's UDP port, and what is wrong with its link.
pub fn explain(reason: Reason, port: u16, link: Option<&LinkTrouble>) -> String {
    let firewall = format!("a firewall blocks UDP port {port}");
    match (reason, link) {
        (Reason::Unfit(Obstacle::NoCarrier), Some(link)) => format!("this node cannot be master: {link}"),
        (Reason::Unanswered, _) => format!("{reason}: they are down, {firewall}, or this one has yet to be added"),
        (Reason::Waiting(Wait::NoMajority { present: 1, .. }), _) => {
            format!("{reason}; the others are down, {firewall}, or this one has yet to be added")
        }
        _ => reason.to_string(),
    }
}
