//! The last leader's account of the data: how fresh a copy must be, and which copies match it.

use super::metaloggers::Metaloggers;
use crate::node::params::NodeId;
use crate::node::rule::{Rule, UnlessOff};
use serde::{Deserialize, Serialize};

const ANCESTORS: usize = 4;

/// Each promotion starts a timeline, as in PostgreSQL: the same version may mean other changes on
/// another. The default is none: that of upstream's masters, of a backup, and of a copy whose own is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timeline {
    pub term: u64,
    /// Random. Votes aren't stored, so after restarts a term can be won a second time.
    pub tag: u32,
}

/// A copy on `timeline` matches the current history up to `common_version`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ancestor {
    pub timeline: Timeline,
    pub common_version: u64,
    pub served: bool,
}

/// Where a copy's changes come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// Of one history up to its common version. A shadow that was ahead of a new master has missed the marker, and may have
    /// gone on to take that master's changes.
    #[default]
    Replicated,
    /// Of one history throughout: its own server wrote them as master, or it was seen not to be ahead of the new master.
    Whole,
    /// Of two histories, as its markers show.
    Spliced,
}

/// Why a leader's time ended, and so why the next was elected. Those about its host or server are its *faults*.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    Start,
    LeaderSilent,
    QuorumLost,
    ServerDied,
    ServerHung,
    ServerNotMaster,
    PromotionFailed,
    AddressFailed,
    NoCarrier,
    NoGuard,
    Shutdown,
    Switchover,
    Drain,
    PromoteCommand,
    Degraded,
    CutOff,
    Failback,
    Restore,
}

impl Cause {
    /// The server itself is sound, and may resume as master.
    pub fn spares_the_server(self) -> bool {
        use Cause::*;
        match self {
            ServerDied | ServerHung | ServerNotMaster | PromotionFailed | AddressFailed => false,
            NoCarrier | NoGuard | CutOff => true,
            Start | LeaderSilent | QuorumLost | Shutdown | Switchover | Drain | PromoteCommand => true,
            Degraded | Failback | Restore => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Takeover {
    pub leader: NodeId,
    pub cause: Cause,
    pub unix_time: u64,
    /// Changes that an earlier master is known to have had, and this one lacked.
    pub lost: u64,
    /// That master's final version was known, so no more than `lost` are gone.
    pub exact: bool,
    /// The last node whose server was master.
    pub from: Option<NodeId>,
    /// From when that master was last seen at work until this one served. Unknown after a cold start.
    pub outage_ms: Option<u32>,
}

impl Takeover {
    pub fn new(leader: NodeId, cause: Cause, unix_time: u64) -> Takeover {
        Takeover { leader, cause, unix_time, lost: 0, exact: false, from: None, outage_ms: None }
    }
}

/// What is known of the master's last changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tail {
    /// It may have made some since its version was last seen, which was not long ago.
    #[default]
    Open,
    /// It may have made any number, so only its own copy is known to be fresh.
    Unread,
    /// It has stopped, and its final version is known.
    Final,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// The term of the leader that published this.
    pub term: u64,
    pub timeline: Timeline,
    /// The timeline's master has served, so clients may have written on it.
    pub served: bool,
    /// The leader's floor at its election, or a later one of which a majority has heard.
    pub floor: u64,
    pub tail: Tail,
    /// Counts the changes that [`Freshness::revise`](super::freshness::Freshness::revise) has made, so that the latest spreads.
    pub revision: u32,
    /// Newest first.
    pub ancestors: [Option<Ancestor>; ANCESTORS],
    pub takeover: Option<Takeover>,
    pub metaloggers: Metaloggers,
    /// The timeline begins with a marker in the change log.
    pub marked: bool,
    /// Before its master served, each of a majority had stored this timeline, or had noted that its state file is out
    /// of date. So every later election has a voter that knows of it, or that doesn't trust itself.
    pub stored_first: bool,
    /// The term of the last restore of a backup, or 0.
    pub restored_in: u64,
    /// Changes may have been lost, and no master has yet skipped the ids that they gave out. This many are known.
    pub unrecovered: Option<u64>,
    /// Chunkservers may have copies from lost changes, and no master has yet seen the last of those. There were this many.
    pub awaited: Option<u32>,
}

impl History {
    pub fn supersedes(&self, other: &History) -> bool {
        let order =
            |history: &History| (history.term, history.timeline, history.served, history.revision, history.floor);
        order(self) > order(other)
    }

    /// Which of two histories goes on, when no leader vouches for either. `newest` and `others_newest` are the highest
    /// versions known on each.
    pub fn is_preferred_to(&self, newest: u64, other: &History, others_newest: u64) -> bool {
        self.has_outlived(other, others_newest) || (self.supersedes(other) && !other.has_outlived(self, newest))
    }

    /// The higher term does not always belong to the later history:
    ///
    /// - `other`'s master won term 3 and was lost at once. Its voters restarted and forgot it, and ours won term 2.
    /// - `other` is from term 90. The cluster went back to upstream's daemon, whose terms begin anew, and ours is from term 2.
    ///
    /// Either way, ours has really gone on if its floor is beyond every version that `other` has heard of.
    fn has_outlived(&self, other: &History, others_newest: u64) -> bool {
        let (Some(parent), Some(theirs), Some(ours)) = (other.ancestors[0], other.takeover, self.takeover) else {
            return false;
        };
        let was_forgotten = self.knows(parent.timeline) && other.floor <= parent.common_version && !other.stored_first;
        let is_earlier = theirs.unix_time < ours.unix_time && !other.knows(self.timeline);
        let heard_of = parent.common_version.saturating_add(theirs.lost).max(others_newest);
        self.floor > heard_of
            && !self.knows(other.timeline)
            && (was_forgotten || (is_earlier && other.restored_in <= self.restored_in))
    }

    /// It is the live timeline or one of its ancestors.
    pub fn knows(&self, timeline: Timeline) -> bool {
        self.timeline != Timeline::default() && self.common_version(timeline, 0).is_some()
    }

    /// It is a *rival*: its master was elected, but this history went on without it.
    pub fn has_overruled(&self, timeline: Timeline) -> bool {
        let oldest = self.ancestors.iter().flatten().last().map_or(self.timeline, |oldest| oldest.timeline);
        self.timeline != Timeline::default() && !self.knows(timeline) && timeline.term > oldest.term
    }

    /// The live timeline began with every change that a client was told of on `parent`.
    pub fn lost_nothing_of(&self, parent: Timeline) -> bool {
        self.ancestors[0].is_some_and(|last| last.timeline == parent)
            && self.takeover.is_some_and(|takeover| takeover.exact && takeover.lost == 0)
    }

    /// Upstream's leaders record no timelines.
    pub fn is_upstreams(&self) -> bool {
        self.timeline == Timeline::default() && self.served
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.takeover.map(|takeover| takeover.leader)
    }

    /// The last node whose server clients could write to.
    pub fn last_master(&self) -> Option<NodeId> {
        self.takeover.and_then(|last| if self.served { Some(last.leader) } else { last.from })
    }

    /// How much of a copy is part of this history; `None` if nobody can tell.
    pub fn common_version(&self, timeline: Timeline, version: u64) -> Option<u64> {
        if (timeline == self.timeline || self.timeline == Timeline::default()).unless_off(Rule::Timeline, true) {
            return Some(version);
        }
        let ancestor = self.ancestors.iter().flatten().find(|ancestor| ancestor.timeline == timeline)?;
        Some(version.min(ancestor.common_version))
    }

    /// What promotions that never served have given up, and the copy on `timeline` at `version` doesn't bring back.
    pub fn lost_by_failed_promotions(&self, timeline: Timeline, version: u64) -> u64 {
        let lost = self.takeover.filter(|_| !self.served).map_or(0, |takeover| takeover.lost);
        let last_served = self.ancestors.iter().flatten().find(|ancestor| ancestor.served);
        let regained = last_served
            .filter(|ancestor| ancestor.timeline == timeline)
            .map_or(0, |ancestor| version.saturating_sub(ancestor.common_version));
        lost.saturating_sub(regained)
    }

    /// The history that starts when a copy on `former` at `version` is promoted.
    pub fn fork(&self, timeline: Timeline, former: Timeline, version: u64, takeover: Takeover) -> History {
        let common = self.common_version(former, version);
        // Where no node remembers a history, the copy's own timeline is the parent.
        let parent = if self.term == 0 { former } else { self.timeline };
        History {
            term: timeline.term,
            timeline,
            served: false,
            floor: self.floor.min(common.unwrap_or(version)),
            tail: Tail::Open,
            revision: 0,
            ancestors: common.map(|common| self.ancestors_of_fork(parent, common)).unwrap_or_default(),
            takeover: Some(takeover),
            metaloggers: self.metaloggers,
            marked: false,
            stored_first: false,
            restored_in: self.restored_in,
            unrecovered: self.unrecovered,
            awaited: self.awaited,
        }
    }

    fn ancestors_of_fork(&self, parent: Timeline, common: u64) -> [Option<Ancestor>; ANCESTORS] {
        // Copies may rest on the unnamed timeline although nobody announced it as served.
        let served = self.served || self.timeline == Timeline::default();
        let mut ancestors = vec![Ancestor { timeline: parent, common_version: common, served }];
        let older = self.ancestors.iter().flatten();
        ancestors.extend(older.map(|old| Ancestor { common_version: old.common_version.min(common), ..*old }));
        if ancestors.len() > ANCESTORS {
            // Hardly any copy is on a timeline that never served. Forgetting those first keeps
            // a run of failed promotions from making strangers of all other copies.
            let unserved = ancestors[1..].iter().rposition(|ancestor| !ancestor.served);
            ancestors.remove(unserved.map_or(ANCESTORS, |position| position + 1));
        }
        std::array::from_fn(|position| ancestors.get(position).copied())
    }

    /// The history that starts with a backup at `version`. No other copy is part of it.
    pub fn restored(timeline: Timeline, version: u64, takeover: Takeover) -> History {
        let term = timeline.term;
        History { term, timeline, floor: version, takeover: Some(takeover), restored_in: term, ..History::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline(term: u64) -> Timeline {
        Timeline { term, tag: 7 }
    }

    fn fork(history: &History, term: u64, former: u64, version: u64, served: bool) -> History {
        let leader = "127.0.0.1:1".parse().unwrap();
        let takeover = Takeover::new(leader, Cause::Start, 0);
        History { served, ..history.fork(timeline(term), timeline(former), version, takeover) }
    }

    fn first() -> History {
        fork(&History::default(), 1, 0, 10, true)
    }

    #[test]
    fn changes_beyond_the_takeover_do_not_count() {
        let history = fork(&first(), 2, 1, 100, true);
        assert_eq!(history.common_version(timeline(1), 90), Some(90));
        assert_eq!(history.common_version(timeline(1), 120), Some(100));
        assert_eq!(history.common_version(timeline(2), 120), Some(120));
        assert_eq!(history.common_version(timeline(9), 120), None);
    }

    #[test]
    fn a_later_term_wins_unless_the_earlier_history_has_outlived_it() {
        let brief = fork(&first(), 5, 1, 100, true);
        let with_loss =
            History { takeover: brief.takeover.map(|takeover| Takeover { lost: 900, ..takeover }), ..brief };
        let lasting = History { floor: 101, ..brief };
        let cases = [
            (1000, brief, 110, true),
            (100, brief, 100, false),
            (150, brief, 400, false),
            (1000, with_loss, 110, false),
            (1000, lasting, 110, false),
            (1000, History { stored_first: true, ..brief }, 110, false),
        ];
        for (floor, other, reached, goes_on) in cases {
            let resumed = History { term: 2, floor, ..first() };
            let sibling = History { floor, ..fork(&first(), 2, 1, 100, true) };
            for one in [resumed, sibling] {
                assert_eq!(one.is_preferred_to(floor, &other, reached), goes_on);
                assert_eq!(other.is_preferred_to(reached, &one, floor), !goes_on);
            }
        }
    }

    #[test]
    fn a_conversion_that_began_its_terms_anew_is_preferred_to_the_history_before_it() {
        let at = |unix_time, history: History| History {
            takeover: history.takeover.map(|takeover| Takeover { unix_time, ..takeover }),
            ..history
        };
        let before = at(1000, History { floor: 300, ..fork(&first(), 500, 1, 100, true) });
        for (unix_time, floor, is_preferred) in [(2000, 900, true), (2000, 300, false), (999, 900, false)] {
            let upstreams = History { term: 2, served: true, ..History::default() };
            let after = at(unix_time, History { floor, ..fork(&upstreams, 3, 0, 300, true) });
            assert_eq!(after.is_preferred_to(floor, &before, 300), is_preferred);
            assert_eq!(before.is_preferred_to(300, &after, floor), !is_preferred);
        }
    }

    #[test]
    fn a_timeline_is_a_rival_unless_it_is_known_or_older_than_all_that_are() {
        let history = (3..9).fold(fork(&first(), 2, 1, 50, true), |last, term| fork(&last, term, term - 1, 50, true));
        let other = |term| Timeline { term, tag: 8 };
        let timelines = [timeline(2), timeline(6), other(6), other(20)];
        assert_eq!(timelines.map(|each| history.has_overruled(each)), [false, false, true, true]);
    }

    #[test]
    fn promoting_a_forked_copy_limits_every_ancestor() {
        let history = fork(&fork(&first(), 2, 1, 100, true), 3, 1, 120, true);
        assert_eq!(history.common_version(timeline(2), 110), Some(100));
        assert_eq!(history.common_version(timeline(1), 120), Some(100));
    }

    #[test]
    fn failed_promotions_leave_an_absent_copy_in_the_history() {
        let history = (2..20).fold(first(), |history, term| fork(&history, term, term - 1, 50, false));
        assert_eq!(history.common_version(timeline(1), 50), Some(50));
    }

    #[test]
    fn the_old_masters_copy_brings_back_what_a_failed_promotion_lacked() {
        let mut history = fork(&first(), 2, 1, 100, false);
        history.takeover.as_mut().unwrap().lost = 30;
        assert_eq!([100, 110, 130].map(|version| history.lost_by_failed_promotions(timeline(1), version)), [30, 20, 0]);
    }

    #[test]
    fn the_floor_is_inherited_unless_the_promoted_copy_is_below_it() {
        let history = History { floor: 80, ..first() };
        assert_eq!(fork(&history, 2, 1, 100, true).floor, 80);
        assert_eq!(fork(&history, 2, 1, 60, true).floor, 60);
    }
}
