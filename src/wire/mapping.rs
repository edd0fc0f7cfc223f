//! Which of the core's types, fields and variants each part of the formats stands for.
//!
//! The format's name is on the left of each `=`, and the core's on the right. A change to the core
//! that these tables don't follow fails to compile.

use super::convert::{Convert, Extended, enums, structs};
use super::{later, v1};
use crate::node;

structs! {
    v1::Message = node::Message { incarnation = start, term, state = card, history, release, held, stored, body }
        + { known }
    v1::NodeState = node::Card {
        kind, priority, server, timeline = branch, obstacle, readiness, warm, accepts_loss = waiver, bound
    } + { state_lost, branch_lost, fencing, address_missing }
    v1::Server = node::Server { state, version, on_disk, new }
    v1::History = node::History { term, branch, served, floor, ancestors, takeover } + { tail, revision }
    v1::Timeline = node::Branch { term, tag }
    v1::Ancestor = node::Ancestor { branch, shared, served }
    v1::Takeover = node::Takeover { leader, cause, unix_time, lost } + { exact }
    v1::Release = node::Release { term, cause, successor }
    v1::LeaseRequest = node::Ticket { incarnation = start, term, sent }
    v1::LeaseReply = node::Reply { request = ticket, promise_ms }
    v1::PeerConfig = node::Profile {
        name, file_list, changing, promise_ms, election_max_ms, heartbeat_ms, flags = orders
    } + { orders_stored }
    v1::ClusterFlags = node::Orders { serial, paused, drained }
    v1::Membership = node::Roster { stamp, members, former, outdated }
    v1::ConfigVersion = node::Stamp { era, ballot, version }
    v1::ConfigProgress = node::Mark { ballot, version = stamp }
    v1::PersistentState = node::Lasting { history, branch, orders, peers, address, ballot, roster }
        + { newest, lost, branch_lost }
    v1::KnownPeer = node::KnownPeer { id, kind }
    v1::RuntimeState = node::Note { backed, promise_ms, promoted }
    later::Freshness = node::Known { timeline = branch, floor, newest }
}

enums! {
    v1::Body = node::Body {
        Update = Update,
        Hello(config) = Hello,
        Seek { pre_vote } = Seek,
        PreVoteReply(verdict) = PreVoteReply,
        Vote(request) = Vote,
        VoteReply(reply) = VoteReply,
        Heartbeat { request = ticket, handover } = Heartbeat,
        Ack(reply) = Ack,
        Ask { id, request = errand } = Ask,
        Answer { id, progress } = Answer,
        Membership(list) = Roster,
    }

    v1::Kind = node::Kind {
        Metadata = Metadata,
        Elector = Elector,
        Plain = Plain,
    }

    v1::ServerState = node::ServerState {
        Unknown = Unknown,
        Dead = Dead,
        Silent = Silent,
        Alive = Alive,
        Master = Master,
        Shadow = Shadow,
        Disconnected = Disconnected,
    }

    v1::Readiness = node::Readiness {
        Leading = Leading,
        Following = Following,
        Attentive = Attentive,
        Isolated = Isolated,
        Waiting = Waiting,
        Ready = Ready,
    }

    v1::Obstacle = node::Obstacle {
        Elector = Elector,
        Stopping = Stopping,
        Paused = Paused,
        Drained = Drained,
        NotChecked = NotChecked,
        ServerDead = ServerDead,
        ServerSilent = ServerSilent,
        NoVersion = NoVersion,
        Demoting = Demoting,
        BackingOff = BackingOff,
        NoCarrier = NoCarrier,
        AddressStuck = AddressStuck,
        OtherTimeline = OtherBranch,
        BelowFloor { has, needs } = BelowFloor,
        NoMetadata = NoMetadata,
        NotMember = NotMember,
    } + later::Obstacle {
        LagUnknown = LagUnknown => v1::Obstacle::OtherTimeline,
        NoGuard = NoGuard => v1::Obstacle::AddressStuck,
    }

    v1::Refusal = node::Refusal {
        JustStarted = JustStarted,
        Promised(to) = Promised,
        AddressNotGone = AddressNotGone,
        OldTerm = OldTerm,
        AlreadyVoted = AlreadyVoted,
        Unfit(obstacle) = Unfit,
        Outranked(by) = Outranked,
        Unsettled = Unsettled,
        OldList = OldList,
        ClassicGrace = ClassicGrace,
    } + later::Refusal {
        StateLost = StateLost => v1::Refusal::Unsettled,
        FenceUnconfirmed = FenceUnconfirmed => v1::Refusal::AddressNotGone,
    }

    v1::Cause = node::Cause {
        Start = Start,
        LeaderSilent = LeaderSilent,
        QuorumLost = QuorumLost,
        ServerDied = ServerDied,
        ServerHung = ServerHung,
        ServerNotMaster = ServerNotMaster,
        PromotionFailed = PromotionFailed,
        AddressFailed = AddressFailed,
        NoCarrier = NoCarrier,
        Shutdown = Shutdown,
        Switchover = Switchover,
        Drain = Drain,
        Forced = Forced,
    } + later::Cause {
        NoGuard = NoGuard => v1::Cause::AddressFailed,
    }

    later::Tail = node::Tail {
        Open = Open,
        Unread = Unread,
        Final = Final,
    }

    v1::AdminRequest = node::Errand {
        Switchover { to } = Switchover,
        Promote { accept_loss } = Promote,
        ChangeMembers(change) = ChangeMembers,
        ForceMembers { survivors } = ForceMembers,
    }

    v1::Progress = node::Progress {
        Working(step) = Working,
        Done = Done,
        Refused(why) = Refused,
    }

    v1::Change = node::Change {
        Add(member) = Add,
        Remove(member) = Remove,
        Swap(one, other) = Swap,
    }
}
