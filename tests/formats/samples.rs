//! The values behind the recordings in `tests/data`, which the code of commit 2a7d43b made from them.
//!
//! Every variant of version 1 appears, and neighbouring fields differ, so that a swap shows.
//! A field added since that commit must have its default value here.

use leil_uraft::node::*;
use leil_uraft::time::Time;

fn member(last: u8) -> NodeId {
    ([192, 0, 2, last], 9427).into()
}

fn far_member() -> NodeId {
    "[2001:db8::4]:9500".parse().unwrap()
}

const CAUSES: [Cause; 13] = {
    use Cause::*;
    [
        Start,
        LeaderSilent,
        QuorumLost,
        ServerDied,
        ServerHung,
        ServerNotMaster,
        PromotionFailed,
        AddressFailed,
        NoCarrier,
        Shutdown,
        Switchover,
        Drain,
        PromoteCommand,
    ]
};

fn history(cause: Cause) -> History {
    let ancestor =
        |term, served| Some(Ancestor { timeline: Timeline { term, tag: 5 }, common_version: 250 + term, served });
    History {
        term: 4,
        timeline: Timeline { term: 3, tag: 7 },
        served: true,
        floor: 300,
        ancestors: [ancestor(2, false), ancestor(1, true), None, None],
        takeover: Some(Takeover { lost: 2, ..Takeover::new(member(1), cause, 1_798_700_000) }),
        ..History::default()
    }
}

fn flags() -> ClusterFlags {
    ClusterFlags { serial: 2, paused: true, drained: vec![member(2)] }
}

fn list() -> MemberList {
    MemberList {
        version: ListVersion { era: 1, ballot: 2, changes: 3 },
        members: vec![member(1), member(2), far_member()],
        former: vec![member(3)],
        outdated: vec![12_345_678_901_234_567_890],
    }
}

fn bodies() -> Vec<Body> {
    let request = LeaseRequest { incarnation: 9, term: 3, sent: Time::from_micros(5_000_000) };
    let config = PeerConfig {
        name: "mds1".into(),
        file_list: Some(0xfeed_0000_beef),
        changing: Some(Change::Add(member(5))),
        promise_ms: 400,
        election_max_ms: 600,
        heartbeat_ms: 20,
        flags: flags(),
        ..PeerConfig::default()
    };
    let mut bodies = vec![
        Body::Update,
        Body::Hello(Box::new(config)),
        Body::Call { pre_vote: true },
        Body::PreVoteReply(Ok(())),
        Body::Vote(request),
        Body::VoteReply(LeaseReply { request, promise_ms: Ok(400) }),
        Body::VoteReply(LeaseReply { request, promise_ms: Err(Refusal::Unfit(Obstacle::Drained)) }),
        Body::Heartbeat { request, handover: Some(Time::from_micros(6_000_000)) },
        Body::Ack(LeaseReply { request, promise_ms: Ok(400) }),
        Body::Ack(LeaseReply { request, promise_ms: Err(Refusal::OldTerm) }),
        Body::MemberList(Box::new(list())),
    ];
    let refusals = [
        Refusal::JustStarted,
        Refusal::Promised(member(2)),
        Refusal::AddressNotGone,
        Refusal::OldTerm,
        Refusal::AlreadyVoted,
        Refusal::Unfit(Obstacle::OtherTimeline),
        Refusal::Outranked(far_member()),
        Refusal::Unsettled,
        Refusal::OldList,
        Refusal::LegacyGrace,
    ];
    bodies.extend(refusals.map(|refusal| Body::PreVoteReply(Err(refusal))));
    let requests = [
        AdminRequest::Switchover { to: Some(member(2)) },
        AdminRequest::Promote { accept_loss: true },
        AdminRequest::ChangeMembers(Change::Remove(member(3))),
        AdminRequest::ChangeMembers(Change::Swap(member(1), member(2))),
        AdminRequest::ForceMembers { survivors: 0b101 },
    ];
    bodies.extend(requests.map(|request| Body::Ask { id: 77, request }));
    let steps =
        [Progress::Working("wait".to_owned().into()), Progress::Done, Progress::Refused("no".to_owned().into())];
    bodies.extend(steps.map(|progress| Body::Answer { id: 77, progress }));
    bodies
}

/// The sender's state goes through its variants alongside the bodies.
pub fn messages() -> Vec<Message> {
    let kinds = [Kind::Metadata, Kind::Elector, Kind::Plain];
    let states = {
        use ServerState::*;
        [Unknown, Dead, Silent, Alive, Master, Shadow, Disconnected]
    };
    let readiness = {
        use Readiness::*;
        [Leading, Following, FollowingHandover, Isolated, Waiting, Ready]
    };
    let obstacles = {
        use Obstacle::*;
        [
            Elector,
            Stopping,
            Paused,
            Drained,
            NotChecked,
            ServerDead,
            ServerSilent,
            NoVersion,
            Demoting,
            BackingOff,
            NoCarrier,
            AddressStuck,
            OtherTimeline,
            BelowFloor { has: 290, needs: 300 },
            NoMetadata,
            NotMember,
        ]
    };
    let message = |(n, body): (usize, Body)| {
        let bit = |place: usize| n >> place & 1 == 1;
        let state = NodeState {
            kind: kinds[n % kinds.len()],
            priority: 100,
            server: Server {
                state: states[n % states.len()],
                version: Some(334),
                on_disk: bit(0),
                new: bit(1),
                ..Server::default()
            },
            timeline: Timeline { term: 2, tag: 5 },
            obstacle: obstacles.get(n).copied(),
            readiness: readiness[n % readiness.len()],
            past_cold_start: bit(2),
            ignores_floor: bit(3),
            promise_is_unreleasable: bit(4),
            ..NodeState::default()
        };
        Message {
            incarnation: 0x0123_4567_89ab_cdef,
            rival: Timeline::default(),
            term: 6,
            state,
            history: (n != 8).then(|| history(CAUSES[(n + 1) % CAUSES.len()])),
            release: (n < 20).then(|| Release { term: 5, cause: CAUSES.get(n).copied(), successor: Some(member(2)) }),
            list_held: ListProgress { ballot: 14, version: ListVersion { era: 1, ballot: 12, changes: 13 } },
            list_stored: ListProgress { ballot: 11, version: ListVersion { era: 0, ballot: 9, changes: 10 } },
            body,
            floor: FloorReport::default(),
        }
    };
    bodies().into_iter().enumerate().map(message).collect()
}

/// A node that knows nothing, and then one for each cause, since a file spells out its name.
pub fn states() -> Vec<PersistentState> {
    let peers = [(member(2), Kind::Metadata), (member(3), Kind::Elector), (far_member(), Kind::Plain)];
    let state = |cause| PersistentState {
        history: history(cause),
        timeline: Timeline { term: 2, tag: 5 },
        flags: flags(),
        peers: peers.map(|(id, kind)| KnownPeer { id, kind }).into(),
        address: Some(member(1)),
        ballot: 8,
        list: list(),
        ..PersistentState::default()
    };
    [PersistentState::default()].into_iter().chain(CAUSES.map(state)).collect()
}

pub const BOOT_ID: &str = "3f0c8a52-7d1e-4b69-9a40-5c2e6f81d7b3";

pub fn note() -> RuntimeState {
    RuntimeState { promised_to: Some(member(2)), promise_ms: 400, promoted: true, ..RuntimeState::default() }
}
