//! What this node knows of how far the data has come, and so which copies may be promoted.

use super::floor::Floor;
use super::history::{Cause, History, Origin, Tail, Takeover, Timeline};
use super::own_copy::OwnCopy;
use crate::node::event::{Event, Excuse, Recalled};
use crate::node::fitness::obstacle::Obstacle;
use crate::node::message::{FloorReport, NodeState, Restart};
use crate::node::output::Context;
use crate::node::params::{Kind, NodeId, Params};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::{Server, ServiceStatus};
use crate::node::stored::PersistentState;
use crate::time::{Time, short_millis};
use std::time::Duration;

/// The fewest ids that our helper skips. A master that was lost before its shadows had its skip has used that many.
const CHANGES_OF_A_SKIP: u64 = 10_000;

pub struct Freshness {
    me: NodeId,
    max_lag: Duration,
    history: History,
    floor: Floor,
    copy: OwnCopy,
    /// The latest master that is known to have been overruled.
    rival: Timeline,
    /// The state file was unreadable, out of date or missing, so this node may once have known more.
    state_lost: bool,
    /// It remembers no master. Its state counts as lost as soon as anything shows that there has been one.
    seems_new: bool,
    /// The copy's timeline was lost with that file, and no marker tells it.
    timeline_lost: bool,
}

impl Freshness {
    pub fn new(now: Time, params: &Params, stored: &PersistentState) -> Freshness {
        Freshness {
            me: params.me,
            max_lag: params.timing.max_lag,
            history: stored.history,
            floor: Floor::from_stored(&stored.history, stored.newest),
            copy: OwnCopy::new(now, params.me, params.kind, stored),
            rival: stored.rival,
            seems_new: stored.history.term == 0 && !stored.lost,
            state_lost: stored.lost,
            timeline_lost: stored.lost || stored.timeline_lost,
        }
    }

    pub fn set_max_lag(&mut self, max_lag: Duration) {
        self.max_lag = max_lag;
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn floor(&self) -> u64 {
        self.floor.value()
    }

    /// The highest version that is known to have existed.
    pub fn newest(&self) -> u64 {
        self.floor.newest()
    }

    pub fn newest_rose_at(&self) -> Time {
        self.floor.rose_at()
    }

    pub fn report(&self) -> FloorReport {
        self.floor.report()
    }

    pub fn rival(&self) -> Timeline {
        self.rival
    }

    pub fn own_copy(&self) -> &OwnCopy {
        &self.copy
    }

    pub fn own_timeline(&self) -> Timeline {
        self.copy.timeline()
    }

    /// The timeline of this node's copy. A backup that is being restored is on none.
    pub fn timeline_of(&self, server: &Server) -> Timeline {
        if self.copy.is_backup(server) { Timeline::default() } else { self.own_timeline() }
    }

    pub fn state_is_lost(&self) -> bool {
        self.state_lost
    }

    pub fn seems_new(&self) -> bool {
        self.seems_new
    }

    pub fn timeline_is_lost(&self) -> bool {
        self.timeline_lost && self.own_timeline() == Timeline::default()
    }

    /// Whether `node`'s copy is fresh enough to be promoted unasked. "No stale master" rests on this.
    pub fn check_copy(&self, node: NodeId, state: &NodeState) -> Result<(), Obstacle> {
        self.check_against(self.floor(), node, state)
    }

    /// The same, while the last master's node tells of a restart.
    pub fn check_copy_during(&self, restart: Restart, node: NodeId, state: &NodeState) -> Result<(), Obstacle> {
        match restart {
            Restart::UnderWay { final_version: None } => Err(Obstacle::LagUnknown),
            Restart::UnderWay { final_version: Some(last) } => self.check_against(last.max(self.floor()), node, state),
            Restart::Failed { floor } => self.check_against(floor.min(self.floor()), node, state),
        }
    }

    fn check_against(&self, floor: u64, node: NodeId, state: &NodeState) -> Result<(), Obstacle> {
        let has = self.common_version(state).filter(|_| self.has_one_history(state)).ok_or(Obstacle::OtherTimeline)?;
        let needs = floor.unless_off(Rule::Floor, 0);
        let lag_is_unknown = self.history.tail == Tail::Unread && self.history.leader() != Some(node);
        if has < needs {
            Err(Obstacle::BelowFloor { has, needs })
        } else if lag_is_unknown.unless_off(Rule::UnreadMaster, false) {
            Err(Obstacle::LagUnknown)
        } else {
            Ok(())
        }
    }

    /// How much of a copy is part of the live history. `None` if nobody can tell.
    pub fn common_version(&self, state: &NodeState) -> Option<u64> {
        self.history.common_version(state.timeline, state.version()).filter(|_| state.origin != Origin::Spliced)
    }

    /// The copy is not spliced, though it may have left the live history. A copy whose timeline is lost or unheard of
    /// passes, but has no common version, so only a last resort can promote it.
    pub fn has_one_history(&self, state: &NodeState) -> bool {
        let is_within_history =
            (self.common_version(state) == Some(state.version())).unless_off(Rule::AheadOfMarker, true);
        match state.origin {
            Origin::Whole => true,
            Origin::Replicated => is_within_history || self.is_later_than_history(state) || state.timeline_lost,
            Origin::Spliced => false,
        }
    }

    /// After a power cut, a copy's marker may be all that is left of the last election.
    pub fn is_later_than_history(&self, state: &NodeState) -> bool {
        state.timeline.term > self.history.term && state.origin != Origin::Spliced
    }

    /// The latest master that has left changes in these copies, but that no node of theirs remembers.
    pub fn forgotten_master<'a>(&self, copies: impl Iterator<Item = &'a NodeState> + Clone) -> Option<Timeline> {
        let is_remembered = |timeline| copies.clone().any(|state| state.timeline == timeline && !state.state_lost);
        let timelines = copies.clone().map(|state| state.timeline);
        timelines.filter(|&timeline| timeline.term > self.history.term && !is_remembered(timeline)).max()
    }

    /// A copy's common version or, where the history can't place it, its plain version, which is good only for ranking.
    pub fn ranking_version(&self, state: &NodeState) -> Option<u64> {
        if state.timeline_lost || (state.state_lost && self.is_later_than_history(state)) {
            Some(state.version())
        } else {
            self.common_version(state)
        }
    }

    /// This node was the last master, and the others wait to hear how far it came.
    pub fn owes_final_version(&self) -> bool {
        self.history.tail == Tail::Unread && self.history.leader() == Some(self.me)
    }

    // What this node learns.

    pub fn adopt(&mut self, history: &History) {
        let overruled = std::mem::replace(&mut self.history, *history);
        self.floor.follow(history);
        self.observe_timeline(overruled.timeline);
        // Under upstream's daemon there was nothing to remember.
        if history.is_upstreams() && std::mem::take(&mut self.seems_new) {
            self.state_lost = false;
        }
    }

    /// Some node remembers a master of this timeline, or has its changes.
    pub fn observe_timeline(&mut self, timeline: Timeline) {
        self.state_lost |= (self.seems_new && timeline != Timeline::default()).unless_off(Rule::MissingState, false);
        if self.history.has_overruled(timeline) {
            self.rival = self.rival.max(timeline);
        }
    }

    /// Any node's copy shows how far the history has come.
    pub fn observe_copy(&mut self, now: Time, state: &NodeState, has_leader: bool) {
        // While there is a master, files that nothing has loaded say nothing about it.
        if state.kind == Kind::Metadata
            && !(state.server.on_disk && has_leader)
            && let Some(version) = self.common_version(state)
        {
            self.floor.observe(now, version, self.max_lag);
        }
    }

    /// The version that a successor would need if the master were given up now. None will do if its own was unread.
    pub fn bound_of_loss(&self) -> u64 {
        if self.history.tail == Tail::Unread { u64::MAX } else { self.floor() }
    }

    /// The change log of a master that has crashed shows where its history ends.
    pub fn observe_crash(&mut self, now: Time, final_version: u64) {
        self.observe_masters_files(now, final_version);
        self.set_tail(Tail::Final);
    }

    /// The last master's files show how much is left, but not that nothing was lost: a full disk or a power cut leaves no trace.
    pub fn observe_masters_files(&mut self, now: Time, version: u64) {
        self.floor.observe(now, version, self.max_lag);
        if self.history.tail == Tail::Unread {
            // Nobody can tell how old those changes are.
            self.require_all_of(version);
            self.set_tail(Tail::Open);
        }
    }

    /// A peer's floor is taken over only if `trusted`. Its newest version always counts from now.
    pub fn observe_report(&mut self, now: Time, report: &FloorReport, trusted: bool) {
        let common = |version| self.history.common_version(report.timeline, version).unwrap_or(0);
        let (floor, newest) = (common(report.floor), common(report.newest));
        self.floor.observe(now, newest, self.max_lag);
        // Under upstream's leaders no floor is passed on. One that only some nodes had would block every election.
        if trusted && ![report.timeline, self.history.timeline].contains(&Timeline::default()) {
            self.floor.raise(floor);
        }
    }

    pub fn follow_own_copy(&mut self, cx: &mut Context, service: &ServiceStatus, leader_version: Option<u64>) {
        if let Some(event) = self.copy.follow(cx.now, &self.history, service, leader_version) {
            cx.event(event);
        }
        self.observe_timeline(self.own_timeline());
        // Only a master that serves can give the shadow its metadata.
        if self.history.served && leader_version.is_some() && service.server.version.is_some() {
            self.copy.hear_rival(
                cx.now,
                &self.history,
                self.rival.unless_off(Rule::Rival, Timeline::default()),
                &service.server,
            );
        }
    }

    pub fn own_copy_mut(&mut self) -> &mut OwnCopy {
        &mut self.copy
    }

    pub fn advance(&mut self, now: Time) {
        self.floor.advance(now, self.max_lag);
    }

    pub fn recall_state(&mut self, cx: &mut Context, how: Recalled) {
        let seemed_new = std::mem::take(&mut self.seems_new);
        if !std::mem::take(&mut self.state_lost) {
            return;
        }
        if how == Recalled::FromPeers {
            // The dates are lost, as at any restart.
            self.floor.raise(self.newest());
        }
        if !seemed_new {
            cx.event(Event::StateRecalled(how));
        }
    }

    // What a leader writes.

    /// Starts a timeline with this node's copy, and tells what that loses.
    pub fn begin_timeline(&mut self, cx: &mut Context, term: u64, cause: Cause, own: &NodeState) {
        // A backup is on no timeline, and must not pass for a copy from before the first.
        let common_version = self.ranking_version(own).filter(|_| cause != Cause::Restore);
        let lost = self.newest().saturating_sub(common_version.unwrap_or(own.version()));
        // The winner of an election in between may have served, and been cut off before anyone heard of it.
        let tail_is_known = self.history.tail == Tail::Final && term == self.history.term.saturating_add(1);
        let exact = own.kind == Kind::Plain || (tail_is_known && common_version.is_some() && !own.timeline_lost);
        if lost > 0 {
            cx.event(Event::ChangesLost { count: lost, exact, excuse: self.excuse(cause, own) });
        } else if !exact && self.history.served && self.history.leader() != Some(self.me) {
            cx.event(Event::LossUnknown);
        }
        let lost = lost.saturating_add(self.history.lost_by_failed_promotions(own.timeline, own.version()));
        let is_first_master = own.server.new && self.history.term == 0;
        let may_have_lost = lost > 0 || !(exact || is_first_master);
        let unseen_skip = if self.history.served && self.history.unrecovered.is_some() { CHANGES_OF_A_SKIP } else { 0 };
        let from = self.history.last_master();
        let takeover = Takeover { lost, exact, from, ..Takeover::new(self.me, cause, cx.wall_clock) };
        let timeline = Timeline { term, tag: cx.rng.u32(..) };
        self.publish_floor(u64::MAX);
        let known = self.history.metaloggers;
        // A marker vouches for all that comes before it. Beyond a fork, a shadow's changes may not be this copy's.
        let starts_afresh = cause == Cause::Restore || own.origin == Origin::Spliced;
        let marked = own.server.mark.is_some() && (starts_afresh || common_version == Some(own.version()));
        self.adopt(&match cause {
            Cause::Restore => History::restored(timeline, own.version(), takeover),
            _ => self.history.fork(timeline, own.timeline, own.version(), takeover),
        });
        self.history.marked = marked;
        self.revise(|history| history.metaloggers = if may_have_lost { known.all_in_doubt() } else { known });
        self.copy.become_master_of(timeline);
        if may_have_lost {
            self.suspect_loss(lost.saturating_add(unseen_skip));
        }
    }

    /// Clients may have been given ids that this master doesn't know to be taken.
    pub fn suspect_loss(&mut self, known: u64) {
        let unrecovered = self.history.unrecovered.unwrap_or(0).saturating_add(known);
        self.revise(|history| history.unrecovered = Some(unrecovered).unless_off(Rule::SkipIds, None));
    }

    fn excuse(&self, cause: Cause, own: &NodeState) -> Excuse {
        if self.check_copy(self.me, own).is_ok() && !self.state_lost && cause != Cause::Restore {
            Excuse::WithinMaxLag
        } else if matches!(cause, Cause::PromoteCommand | Cause::Restore) {
            Excuse::OperatorAccepted
        } else if own.ignores_floor {
            Excuse::BestCopyLeft
        } else {
            Excuse::RestartFailed
        }
    }

    /// The same master goes on in a later term.
    pub fn continue_timeline(&mut self, term: u64) {
        self.history.term = term;
        self.copy.become_master_of(self.history.timeline);
    }

    pub fn publish_floor(&mut self, at_most: u64) {
        self.history.floor = self.history.floor.max(self.floor().min(at_most));
    }

    pub fn mark_served(&mut self, outage: Option<Duration>) {
        self.history.served = true;
        if let Some(takeover) = &mut self.history.takeover {
            takeover.outage_ms = outage.map(short_millis);
        }
    }

    /// Changes what a history says of the present master, in a way that the others take over.
    pub fn revise(&mut self, change: impl FnOnce(&mut History)) {
        let before = self.history;
        change(&mut self.history);
        self.history.revision = before.revision.saturating_add((self.history != before).into());
    }

    pub fn set_tail(&mut self, tail: Tail) {
        self.revise(|history| history.tail = tail);
    }

    /// The master has stopped writing, so whoever follows must have everything.
    pub fn require_all_of(&mut self, final_version: u64) {
        self.floor.raise(final_version.max(self.newest()));
    }

    /// Call while this node doesn't lead.
    pub fn tell_final_version(&mut self, cx: &mut Context, service: &ServiceStatus, was_cut_off: bool) {
        // A lower version than is known, or another timeline, means that the copy has been replaced.
        if let Some(version) = service.final_version
            && self.owes_final_version()
            && self.own_timeline() == self.history.timeline
            && version >= self.newest()
        {
            cx.event(Event::FinalVersion(version));
            self.observe_masters_files(cx.now, version);
            if service.master_ended_at.is_some() {
                self.set_tail(Tail::Final);
            }
        } else if let Some(version) = service.master_ended_at
            && (self.history.tail, self.history.leader()) == (Tail::Open, Some(self.me))
            && self.history.served
            // The majority that it lost may have elected another master, and forgotten that since.
            && !was_cut_off
        {
            // Nobody waits for this. It lets the next master say what it lacks, even after a stop of all nodes.
            self.floor.observe(cx.now, version, self.max_lag);
            self.set_tail(Tail::Final);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, at, history, node, shadow, timeline};

    #[test]
    fn a_copy_is_admitted_by_what_it_shares_with_the_live_history() {
        let mut freshness = Fixture::new().0.freshness;
        freshness.adopt(&History { floor: 120, ..history(2, 100) });
        let cases = [
            (2, 120, Ok(())),
            (2, 119, Err(Obstacle::BelowFloor { has: 119, needs: 120 })),
            (1, 500, Err(Obstacle::BelowFloor { has: 100, needs: 120 })),
            (9, 500, Err(Obstacle::OtherTimeline)),
        ];
        for (term, version, verdict) in cases {
            assert_eq!(
                freshness.check_copy(
                    node(0),
                    &NodeState { timeline: timeline(term), origin: Origin::Whole, ..shadow(version) }
                ),
                verdict
            );
        }
    }

    #[test]
    fn a_shadow_that_was_ahead_of_a_new_master_is_refused_but_not_the_old_master() {
        let mut freshness = Fixture::new().0.freshness;
        freshness.adopt(&history(2, 100));
        let cases = [(Origin::Whole, 101, true), (Origin::Replicated, 100, true), (Origin::Replicated, 101, false)];
        for (origin, version, is_admitted) in cases.into_iter().chain([(Origin::Spliced, 100, false)]) {
            assert_eq!(freshness.check_copy(node(0), &NodeState { origin, ..shadow(version) }).is_ok(), is_admitted);
        }
    }

    #[test]
    fn a_floor_from_before_a_leader_of_upstreams_is_not_taken_over() {
        let report = FloorReport { timeline: timeline(2), floor: 381, newest: 381 };
        let upstreams = History { term: 5, served: true, floor: 325, ..History::default() };
        for (history, floor) in [(history(2, 100), 381), (upstreams, 325)] {
            let mut freshness = Fixture::new().0.freshness;
            freshness.adopt(&history);
            freshness.observe_report(at(0), &report, true);
            assert_eq!(freshness.floor(), floor);
        }
    }

    #[test]
    fn a_restore_loses_what_came_after_the_backup() {
        let mut freshness = Fixture::new().0.freshness;
        let mut first = History { floor: 19, tail: Tail::Final, ..history(2, 0) };
        first.ancestors[0].as_mut().unwrap().timeline = Timeline::default();
        freshness.adopt(&first);
        let backup = NodeState { timeline: Timeline::default(), ..shadow(12) };
        freshness.begin_timeline(&mut Context::new(at(0), fastrand::Rng::with_seed(1)), 3, Cause::Restore, &backup);
        let takeover = freshness.history().takeover.unwrap();
        assert_eq!((takeover.lost, takeover.exact), (7, false));
    }

    #[test]
    fn after_an_unread_master_only_its_own_copy_is_admitted() {
        let mut freshness = Fixture::new().0.freshness;
        freshness.set_tail(Tail::Unread);
        assert_eq!(freshness.check_copy(node(1), &shadow(100)), Err(Obstacle::LagUnknown));
        assert_eq!(freshness.check_copy(node(2), &shadow(100)), Ok(()));
    }
}
