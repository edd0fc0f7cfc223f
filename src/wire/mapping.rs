//! Which of the core's types, fields and variants each part of the formats stands for.
//!
//! The format's name is on the left of each `=`, and the core's on the right. A struct's
//! further fields are in `later.rs`.

use super::convert::{Convert, Extended, enums, structs, texts};
use super::{later, v1};
use crate::node;

structs! {
    v1::Message = node::Message { incarnation, term, state, history, release, held = list_held, stored = list_stored, body } + { floor, rival }
    v1::NodeState = node::NodeState {
        kind, priority, server, timeline, obstacle, readiness,
        warm = past_cold_start, accepts_loss = ignores_floor, bound = promise_is_unreleasable
    } ..default
    v1::Server = node::Server { state, version, on_disk, new } ..default
    v1::History = node::History { term, branch = timeline, served, floor, ancestors, takeover } ..default
    v1::Timeline = node::Timeline { term, tag }
    v1::Ancestor = node::Ancestor { branch = timeline, shared = common_version, served }
    v1::Takeover = node::Takeover { leader, cause, unix_time, lost } + { exact, from, outage_ms }
    v1::Release = node::Release { term, cause, successor }
    v1::LeaseRequest = node::LeaseRequest { incarnation, term, sent }
    v1::LeaseReply = node::LeaseReply { request, promise_ms }
    v1::PeerConfig = node::PeerConfig { name, file_list, changing, promise_ms, election_max_ms, heartbeat_ms, flags } ..default
    v1::ClusterFlags = node::ClusterFlags { serial, paused, drained }
    v1::MemberList = node::MemberList { stamp = version, members, former, outdated }
    v1::ListVersion = node::ListVersion { era, ballot, version = changes }
    v1::ListProgress = node::ListProgress { ballot, version }
    v1::PersistentState = node::PersistentState {
        history, branch = timeline, orders = flags, peers, address, ballot, roster = list
    } ..default
    v1::KnownPeer = node::KnownPeer { id, kind }
    v1::RuntimeState = node::RuntimeState { backed = promised_to, promise_ms, promoted } ..default
}

texts!(node::AdminStep, node::AdminError);

enums! {
    v1::Body = node::Body {
        Update = Update,
        Hello(config) = Hello,
        Call { pre_vote } = Call,
        PreVoteReply(verdict) = PreVoteReply,
        Vote(request) = Vote,
        VoteReply(reply) = VoteReply,
        Heartbeat { request, handover } = Heartbeat,
        Ack(reply) = Ack,
        Ask { id, request } = Ask,
        Answer { id, progress } = Answer,
        MemberList(list) = MemberList,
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
        FollowingHandover = FollowingHandover,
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
        OtherTimeline = OtherTimeline,
        BelowFloor { has, needs } = BelowFloor,
        NoMetadata = NoMetadata,
        NotMember = NotMember,
    } + later::Obstacle {
        LagUnknown = LagUnknown => v1::Obstacle::OtherTimeline,
        NoGuard = NoGuard => v1::Obstacle::AddressStuck,
        CutOff = CutOff => v1::Obstacle::NoCarrier,
        OtherFloatingIp(ip) = OtherFloatingIp => v1::Obstacle::NoCarrier,
        Restoring = Restoring => v1::Obstacle::Demoting,
        HoldsBackup = HoldsBackup => v1::Obstacle::OtherTimeline,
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
        LegacyGrace = LegacyGrace,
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
        Forced = PromoteCommand,
    } + later::Cause {
        NoGuard = NoGuard => v1::Cause::AddressFailed,
        Degraded = Degraded => v1::Cause::Drain,
        CutOff = CutOff => v1::Cause::NoCarrier,
        Failback = Failback => v1::Cause::Switchover,
        Restore = Restore => v1::Cause::Forced,
    }

    v1::AdminRequest = node::AdminRequest {
        Switchover { to } = Switchover,
        Promote { accept_loss } = Promote,
        ChangeMembers(change) = ChangeMembers,
        ForceMembers { survivors } = ForceMembers,
    } + later::AdminRequest {
        SwitchoverAtOnce { to } = SwitchoverAtOnce => v1::AdminRequest::Switchover { to: *to },
        // An older node refuses to go on with no survivors.
        Reinit = Reinit => v1::AdminRequest::ForceMembers { survivors: 0 },
        Restore { version } = Restore => v1::AdminRequest::ForceMembers { survivors: 0 },
        ForgetMetalogger { ip } = ForgetMetalogger => v1::AdminRequest::ForceMembers { survivors: 0 },
    }

    v1::Progress = node::Progress {
        Working(step) = Working,
        Done = Done,
        Refused(why) = Refused,
    } + later::Progress {
        Interrupted = Interrupted => v1::Progress::Refused(v1::INTERRUPTED.to_owned()),
    }

    v1::Change = node::Change {
        Add(member) = Add,
        Remove(member) = Remove,
        Swap(one, other) = Swap,
    }
}
