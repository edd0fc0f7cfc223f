//! Who may lead.
//!
//! `backing` keeps two nodes from leading at once. `ranking` and `copy` say who should,
//! `campaign` and `voting` get that node elected, `leading` and `handover` see it through its time.
//! `ledger` keeps changes to the `members` safe, and `changing` makes them.

mod backing;
mod campaign;
mod changing;
mod classic;
mod copy;
mod errands;
mod floor;
mod freshness;
mod handover;
mod leading;
mod ledger;
mod members;
mod peer;
mod ranking;
mod reason;
mod receive;
mod view;
mod voting;

pub use backing::{Backing, Lease, usable_part};
pub use changing::INTERRUPTED;
pub use ledger::Ledger;

use super::exchange::{Cause, Mandate, Office, Standing};
use super::history::History;
use super::message::{Body, Card, Message, Orders, Packet, Profile, Readiness, Release};
use super::params::{Member, NodeId, Params};
use super::roster::Roster;
use super::stored::{KnownPeer, Lasting, Note};
use super::turn::{EventKind, Output, Turn};
use crate::time::{Time, millis};
use changing::Changing;
use copy::OwnCopy;
use errands::Errands;
use floor::Floor;
use leading::Reign;
use peer::{HELLO_PERIOD, Peer};
use reason::Reason;
use std::time::Duration;

const DOUBT_HEARTBEATS: u32 = 3;

enum Role {
    Follower,
    Candidate { since: Time },
    Leader(Reign),
}

/// The leader that this node has a promise to.
#[derive(Clone, Copy)]
struct Followed {
    id: NodeId,
    heard: Time,
    /// The leader's name for a handover under way, and when this node heard of it.
    handover: Option<(Time, Time)>,
}

/// The time without a leader, current or most recent.
struct Vacancy {
    since: Time,
    cause: Cause,
    former_leader: Option<NodeId>,
    successor: Option<NodeId>,
}

pub struct Election {
    params: Params,
    ledger: Ledger,
    /// The list in force, which may not be the file's.
    members: Vec<Member>,
    /// Digests of the two lists, once every name in them has resolved.
    list: Option<u64>,
    file_list: Option<u64>,
    /// The one under which the list was stored, if it is not this node's now.
    former_address: Option<NodeId>,
    /// Nodes that the last list had and this one lacks.
    dropped: Vec<NodeId>,
    /// The other members.
    peers: Vec<Peer>,
    /// A node that gets heartbeats but does not count yet.
    joiner: Option<Peer>,
    changing: Option<Changing>,
    follow_files_after: Time,
    started: Time,
    backing: Backing,
    lease: Option<Lease>,
    term: u64,
    voted_for: Option<NodeId>,
    role: Role,
    followed: Option<Followed>,
    /// A leader that this node has heard but may not back yet, and when.
    overheard: Option<(NodeId, Time)>,
    vacancy: Vacancy,
    grace_until: Time,
    /// Sent once the address is gone, and repeated until there is a leader again.
    farewell: Option<Release>,
    release: Option<Release>,
    history: History,
    floor: Floor,
    copy: OwnCopy,
    standing: Standing,
    card: Card,
    ready_since: Option<Time>,
    /// When a majority first came within earshot during a cold start.
    cold_since: Option<Time>,
    reason: Option<Reason>,
    logged_reason: Option<Reason>,
    reason_since: Time,
    stand_after: Time,
    /// Nobody has been heard since a candidacy that nobody answered.
    unanswered: bool,
    canvassing: bool,
    next_round: Time,
    next_hello: Time,
    next_classic_probe: Time,
    orders: Orders,
    orders_stored: u64,
    errands: Errands,
    stopping: bool,
    /// A leader that is shutting down stays to vote for its successor.
    lingering: bool,
    /// Messages are completed at the end of the turn, so that they carry its final state.
    queue: Vec<(NodeId, Body)>,
}

impl Election {
    pub fn new(turn: &mut Turn, params: Params, note: Note, lasting: Lasting) -> Election {
        let (now, timing) = (turn.now, params.timing);
        // Under a new address only the file can be right, unless it is too short to be up to date.
        let renumbered = lasting.address != Some(params.me) && !lasting.roster.members.contains(&params.me);
        let discards = renumbered && params.members.len() >= lasting.roster.members.len();
        let roster = if discards { Roster::default() } else { lasting.roster };
        let mut election = Election {
            ledger: Ledger::new(lasting.ballot, roster),
            members: Vec::new(),
            former_address: lasting.address.filter(|_| renumbered && !discards),
            dropped: Vec::new(),
            list: None,
            file_list: None,
            joiner: None,
            changing: None,
            follow_files_after: now,
            peers: Vec::new(),
            started: now,
            backing: Backing::new(now, params.me, turn.rng.u64(..), timing.promise, timing.fence, note),
            lease: None,
            term: lasting.history.term,
            voted_for: None,
            role: Role::Follower,
            followed: None,
            overheard: None,
            vacancy: Vacancy { since: now, cause: Cause::Start, former_leader: None, successor: None },
            grace_until: Time::ZERO,
            farewell: None,
            release: None,
            history: lasting.history,
            floor: Floor::restored(&lasting.history, lasting.newest),
            copy: OwnCopy::new(now, lasting.branch, lasting.history.branch),
            standing: Standing::default(),
            card: Card {
                kind: params.kind,
                priority: params.priority,
                server: Default::default(),
                branch: lasting.branch,
                obstacle: None,
                readiness: Readiness::Isolated,
                warm: false,
                waiver: false,
                bound: true,
                state_lost: lasting.lost,
                branch_lost: lasting.lost || lasting.branch_lost,
                fencing: false,
                address_missing: false,
            },
            ready_since: None,
            cold_since: None,
            reason: None,
            logged_reason: None,
            reason_since: now,
            stand_after: now,
            unanswered: false,
            canvassing: false,
            next_round: now,
            next_hello: now,
            next_classic_probe: now,
            orders_stored: lasting.orders.serial,
            orders: lasting.orders,
            errands: Errands::default(),
            stopping: false,
            lingering: false,
            queue: Vec::new(),
            params: params.clone(),
        };
        election.set_params(turn, params);
        for peer in &mut election.peers {
            peer.kind = lasting.peers.iter().find(|known| known.id == peer.id).map(|known| known.kind);
        }
        election
    }

    pub fn update(&mut self, turn: &mut Turn, standing: Standing) -> Mandate {
        self.standing = standing;
        self.notice_lost_leader(turn);
        self.track_own_copy(turn);
        self.track_floor(turn);
        self.expire_errand(turn);
        self.refresh_card(turn);
        if matches!(self.role, Role::Follower) {
            self.seek_leader(turn);
        }
        if let Role::Candidate { since } = self.role {
            self.campaign(turn, since);
        }
        if matches!(self.role, Role::Leader(_)) {
            self.lead(turn);
        }
        self.release_once_fenced(turn);
        self.explain(turn);
        if turn.due(&mut self.next_hello, HELLO_PERIOD) {
            self.broadcast(Body::Hello(Box::new(self.profile())));
        }
        let wait = if self.owes_final_version() { self.params.timing.stall_limit() } else { self.patience() };
        self.lingering &= self.followed.is_none() && !turn.reached(self.vacancy.since + wait);
        self.mandate(turn)
    }

    fn mandate(&self, turn: &Turn) -> Mandate {
        let replaced = self.history.served && self.history.leader() != Some(self.params.me);
        let may_act = matches!(&self.role, Role::Leader(reign) if turn.reached(reign.act_after));
        let office = if self.lease.is_some() && may_act {
            Office::Lead
        } else if !replaced && !turn.reached(self.grace_until) {
            Office::Grace
        } else {
            Office::Follow
        };
        let handover = match &self.role {
            Role::Leader(reign) => reign.handover.as_ref().map(|handover| handover.since),
            _ => self.followed.and_then(|leader| leader.handover).map(|(_, heard)| heard),
        };
        let vacant_since = self.leader().is_none().then_some(self.vacancy.since);
        // A node with a shorter timeout may soon ask how fresh this one is.
        let heard = self.followed.map(|leader| leader.heard).or(self.overheard.map(|(_, heard)| heard));
        let doubt = heard.map(|at| at + self.params.timing.heartbeat * DOUBT_HEARTBEATS).filter(|&at| turn.reached(at));
        Mandate {
            office,
            paused: self.orders.paused,
            flush: self.wants_flush(),
            read_after: handover.max(vacant_since).max(doubt).max(self.copy.unjudged_since()),
            keep_reading: handover.is_some() && self.followed.is_some(),
            reload_after: self.copy.forked_since().filter(|_| self.history.served && self.followed.is_some()),
            parted: self.copy.parted,
            leader_version: self.leader_version(),
        }
    }

    fn leader_version(&self) -> Option<u64> {
        self.peer(self.followed?.id)?.version()
    }

    fn notice_lost_leader(&mut self, turn: &mut Turn) {
        let promise = self.params.timing.promise;
        if let Some((leader, _)) = self.overheard.filter(|(_, heard)| turn.reached(*heard + self.earshot())) {
            self.begin_vacancy(turn, Cause::LeaderSilent, leader, None);
        }
        if let Some(leader) = self.followed.filter(|_| turn.reached(self.backing.promise_end())) {
            let silence = millis(promise);
            turn.event(EventKind::LeaderLost, format!("no heartbeat from {} for {silence} ms", self.label(leader.id)));
            self.begin_vacancy(turn, Cause::LeaderSilent, leader.id, None);
        }
    }

    fn begin_vacancy(&mut self, turn: &mut Turn, cause: Cause, former: NodeId, successor: Option<NodeId>) {
        (self.followed, self.overheard) = (None, None);
        self.vacancy = Vacancy { since: turn.now, cause, former_leader: Some(former), successor };
        // Long enough for a quick reading of the version, which saves a round of messages.
        self.next_round = turn.now + self.params.timing.heartbeat / 8;
    }

    fn release_once_fenced(&mut self, turn: &Turn) {
        if let Some(term) = self.backing.release(self.standing.address_gone) {
            let farewell = self.farewell.take().unwrap_or(Release { term, cause: None, successor: None });
            self.release = Some(Release { term, ..farewell });
            self.refresh_card(turn);
            self.broadcast(Body::Update);
        }
    }

    fn profile(&self) -> Profile {
        let narrow = |span: Duration| millis(span).try_into().unwrap_or(u32::MAX);
        Profile {
            name: self.params.name.clone(),
            file_list: self.file_list,
            changing: self.changing.map(|changing| changing.change),
            promise_ms: narrow(self.params.timing.promise),
            election_max_ms: narrow(self.params.timing.election_max),
            heartbeat_ms: narrow(self.params.timing.heartbeat),
            orders: self.orders.clone(),
            orders_stored: Some(self.orders_stored),
        }
    }

    pub fn greet(&mut self, peer: NodeId) {
        self.queue.push((peer, Body::Hello(Box::new(self.profile()))));
    }

    fn broadcast(&mut self, body: Body) {
        self.queue.extend(self.peers.iter().chain(&self.joiner).map(|peer| (peer.id, body.clone())));
    }

    pub fn send_queued(&mut self, turn: &mut Turn) {
        for (to, body) in self.queue.drain(..) {
            let accepts = matches!(body, Body::Ack(reply) if reply.promise_ms.is_ok());
            let message = Message {
                start: self.backing.start(),
                term: self.term,
                card: self.card,
                history: (!accepts).then_some(self.history),
                release: self.release,
                held: self.ledger.held(),
                stored: self.ledger.stored(),
                body,
                known: self.floor.known(),
            };
            turn.output(Output::Send { to, packet: Packet::Native(message) });
        }
    }

    pub fn stop(&mut self) {
        self.stopping = true;
        if let Role::Leader(reign) = &mut self.role {
            reign.tries = 0;
        }
        self.next_hello = Time::ZERO;
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.role, Role::Follower) && !self.lingering
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.lease.map(|_| self.params.me).or(self.followed.map(|leader| leader.id))
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn state_is_lost(&self) -> bool {
        self.card.state_lost
    }

    pub fn floor_differs_from(&self, stored: &Lasting) -> bool {
        (self.history.floor, self.floor.newest()) != (stored.history.floor, stored.newest)
    }

    pub fn note(&self) -> Note {
        self.backing.note()
    }

    fn known_peers(&self) -> impl Iterator<Item = KnownPeer> {
        self.peers.iter().filter_map(|peer| Some(KnownPeer { id: peer.id, kind: peer.kind? }))
    }

    pub fn lasting(&self) -> Lasting {
        let peers = self.known_peers().collect();
        let roster = Some(self.ledger.roster()).filter(|roster| roster.is_stored()).cloned().unwrap_or_default();
        Lasting {
            history: self.history,
            branch: self.copy.branch,
            orders: self.orders.clone(),
            peers,
            address: self.former_address.filter(|_| !self.is_member()).or(Some(self.params.me)),
            ballot: self.ledger.held().ballot,
            roster,
            newest: self.floor.newest(),
            lost: false,
            branch_lost: self.card.branch_lost,
        }
    }

    pub fn note_stored(&mut self, stored: &Lasting) {
        self.ledger.note_stored(stored.mark());
        if std::mem::replace(&mut self.orders_stored, stored.orders.serial) != stored.orders.serial {
            self.next_hello = Time::ZERO;
        }
    }

    pub fn differs_from(&self, stored: &Lasting, ignore_floor: bool) -> bool {
        History { floor: stored.history.floor, ..self.history } != stored.history
            || (!ignore_floor && self.floor_differs_from(stored))
            || stored.lost
            || self.copy.branch != stored.branch
            || self.orders != stored.orders
            || self.ledger.held() != stored.mark()
            || !self.known_peers().eq(stored.peers.iter().copied())
    }

    fn adopt_term(&mut self, term: u64) {
        if term > self.term {
            (self.term, self.voted_for) = (term, None);
        }
    }
}
