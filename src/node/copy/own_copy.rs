//! Which timeline this node's own copy is on, and whether it has to load the master's metadata again.
//!
//! A shadow attaches to a master by version alone, so the server never notices a fork. Each master therefore writes a
//! marker into the replicated log, and the copy is on the timeline of the last marker that it has.
//!
//! Where the master or this node's helper has no markers, there are two other ways onto the live timeline: a version
//! that shows nothing beyond its start, or a reload that this node has seen.
//!
//! | The copy is not on the live timeline, and | Verdict | It gets there |
//! |---|---|---|
//! | has not been read since that began, or is behind its marker | `Unjudged` | when the marker arrives |
//! | has no markers to go by, and nothing beyond its common version | `Matches` | once the master serves |
//! | has more than that, or is spliced | `Forked` | by a reload |

use super::history::{History, Origin, Timeline};
use crate::node::event::Event;
use crate::node::params::{Kind, NodeId};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::{Mark, Reload, Rescue, Server, ServiceStatus};
use crate::node::stored::{PersistentState, StoredCopy};
use crate::node::verb::{Motive, Outcome, Verb};
use crate::time::Time;

pub struct OwnCopy {
    me: NodeId,
    kind: Kind,
    timeline: Timeline,
    origin: Origin,
    /// What the helper last read from the copy's markers.
    mark: Mark,
    /// The last rival that the copy has been checked for.
    checked_rival: Timeline,
    /// The version of a backup that may have taken the copy's place, and since when.
    backup: Option<(u64, Time)>,
    /// The live timeline, which the copy is to join.
    target: Timeline,
    verdict: Verdict,
    /// When the target or the copy last changed. Nothing seen earlier counts.
    since: Time,
    /// The last timeline that the copy was on while that was live. Unlike `timeline`, it stays put through a download,
    /// and so tells which master's changes the files may have held before.
    joined: Timeline,
    /// How to keep the changes that a reload would overwrite.
    rescue: Option<Rescue>,
}

/// How the copy relates to the target.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Unjudged,
    Matches,
    Forked,
}

impl OwnCopy {
    pub fn new(now: Time, me: NodeId, kind: Kind, stored: &PersistentState) -> OwnCopy {
        let StoredCopy { origin, mark, checked_rival } = stored.copy;
        OwnCopy {
            me,
            kind,
            timeline: stored.timeline,
            origin,
            mark,
            checked_rival,
            backup: stored.backup.map(|version| (version, now)),
            target: stored.history.timeline,
            verdict: Verdict::Unjudged,
            since: now,
            joined: stored.timeline,
            rescue: None,
        }
    }

    pub fn timeline(&self) -> Timeline {
        self.timeline
    }

    pub fn origin(&self) -> Origin {
        if self.verdict == Verdict::Matches && !self.is_live() { Origin::Whole } else { self.origin }
    }

    pub fn to_store(&self) -> StoredCopy {
        StoredCopy { origin: self.origin, mark: self.mark, checked_rival: self.checked_rival }
    }

    pub fn rescue(&self) -> Option<Rescue> {
        self.rescue
    }

    pub fn unjudged_since(&self) -> Option<Time> {
        (!self.is_live() && self.verdict == Verdict::Unjudged).then_some(self.since)
    }

    /// What the copy needs before it can be on the live timeline.
    pub fn reload(&self, history: &History) -> Option<Reload> {
        if self.predates_restore(history) {
            return Some(Reload { after: self.since, verb: Verb::Reinit, reason: Motive::RestoredElsewhere });
        }
        let is_forked = !self.is_live() && self.verdict == Verdict::Forked;
        is_forked.then_some(Reload { after: self.since, verb: Verb::Demote, reason: Motive::Forked })
    }

    fn is_live(&self) -> bool {
        self.timeline == self.target && self.origin != Origin::Spliced
    }

    pub fn become_master_of(&mut self, timeline: Timeline) {
        (self.timeline, self.joined) = (timeline, timeline);
        if self.origin == Origin::Spliced {
            // An operator has chosen it.
            self.origin = Origin::Replicated;
        }
        self.backup = None;
    }

    /// Takes in the latest reading. `leader_version` is that of the master that this node follows, if it does.
    pub fn follow(
        &mut self,
        now: Time,
        history: &History,
        service: &ServiceStatus,
        leader_version: Option<u64>,
    ) -> Option<Event> {
        let has_reloaded_since = |time| service.reloaded.is_some_and(|reload| reload.after >= time);
        self.backup.take_if(|(_, since)| !service.replacing && leader_version.is_some() && has_reloaded_since(*since));
        self.follow_target(now, history);
        if let Some(mark) = service.server.mark.unless_off(Rule::Marker, None) {
            self.follow_mark(now, mark);
        }
        // The marker names a rival, so the copy has followed it, even if this node's state file never said so.
        if history.has_overruled(self.timeline) && self.timeline.term <= history.term {
            self.joined = self.timeline;
        }
        if self.predates_restore(history) {
            self.rescue = Some(Rescue { term: history.restored_in, verb: Verb::KeepCopy });
        } else if history.served
            && self.joined != self.target
            && !history.is_upstreams()
            && !history.lost_nothing_of(self.joined)
        {
            // Even a copy that now matches may have been ahead, and have downloaded before this node could look.
            let common_version = history.common_version(self.joined, u64::MAX).unwrap_or(0);
            self.rescue = Some(Rescue { term: self.target.term, verb: Verb::SaveChanges(common_version) });
        }
        let event = self.judge(history, service).filter(|_| !has_reloaded_since(self.since));
        let joins = self.verdict == Verdict::Matches || self.has_reloaded(history, service, leader_version);
        if history.served && !self.is_live() && (joins || history.is_upstreams()) {
            (self.timeline, self.origin) = (self.target, Origin::Replicated);
        }
        if service.promoted || service.exposed {
            self.origin = Origin::Whole;
        } else if self.origin == Origin::Whole && service.server.is_loaded_shadow() {
            self.origin = Origin::Replicated;
        }
        // A copy on any timeline since the restore is of the restored filesystem, even before the live marker arrives.
        let is_restored = self.origin != Origin::Spliced && self.timeline.term >= history.restored_in;
        if (history.served && self.is_live()) || (is_restored && self.predates_restore(history)) {
            self.joined = self.timeline;
        }
        event
    }

    fn follow_target(&mut self, now: Time, history: &History) {
        if self.target == history.timeline {
            return;
        }
        // A crash may have come before this node stored that it led. If it was to write a marker, its log tells.
        let has_led_since = history.leader() == Some(self.me) && self.target.term < history.timeline.term;
        if has_led_since && !history.marked && self.mark == Mark::default() {
            self.timeline = history.timeline;
        }
        (self.target, self.verdict, self.since) = (history.timeline, Verdict::Unjudged, now);
    }

    fn follow_mark(&mut self, now: Time, mark: Mark) {
        let is_news =
            std::mem::replace(&mut self.mark, mark) != mark || (mark.timeline == self.target && !self.is_live());
        let was_written_here = mark.timeline == self.timeline && self.origin == Origin::Whole;
        if !is_news || was_written_here || mark == Mark::default() {
            return;
        }
        let origin = if mark.spliced { Origin::Spliced } else { Origin::Replicated };
        if (mark.timeline, origin) != (self.timeline, self.origin) {
            (self.timeline, self.origin) = (mark.timeline, origin);
            (self.verdict, self.since) = (Verdict::Unjudged, now);
        }
    }

    /// The rule for a copy without markers: it may have followed any rival master unseen.
    pub fn hear_rival(&mut self, now: Time, history: &History, rival: Timeline, server: &Server) {
        let is_news = std::mem::replace(&mut self.checked_rival, rival) != rival;
        let has_markers = history.marked && server.mark.is_some();
        if is_news && history.has_overruled(rival) && !has_markers && history.leader() != Some(self.me) {
            self.doubt(now);
        }
    }

    fn doubt(&mut self, now: Time) {
        (self.timeline, self.verdict, self.since) = (Timeline::default(), Verdict::Forked, now);
    }

    fn judge(&mut self, history: &History, service: &ServiceStatus) -> Option<Event> {
        // An earlier reading may have missed the old master's last changes.
        let is_current = service.read_at >= self.unjudged_since() || self.kind != Kind::Metadata;
        let version = service.server.version.filter(|_| self.unjudged_since().is_some() && is_current)?;
        let common_version = history.common_version(self.timeline, version).filter(|_| self.origin != Origin::Spliced);
        if self.kind == Kind::Metadata && common_version != Some(version) {
            self.verdict = Verdict::Forked;
            return Some(Event::CopyForked { version, common_version });
        }
        let awaits_marker = history.marked && service.server.mark.is_some();
        if !awaits_marker.unless_off(Rule::Marker, false) {
            self.verdict = Verdict::Matches;
        }
        None
    }

    fn has_reloaded(&self, history: &History, service: &ServiceStatus, leader_version: Option<u64>) -> bool {
        // A helper that lacks `reinit` can do no better than a reload, and counts as done.
        let is_replaced = !self.predates_restore(history)
            || service.replaced.is_some_and(|(done, outcome)| done.after == self.since && outcome != Outcome::Failure);
        // One that ends up ahead of the master has replayed its own log on top of the download.
        is_replaced
            && service
                .reloaded
                .is_some_and(|reload| reload.after >= self.since && Some(reload.version) <= leader_version)
    }

    // Restores.

    pub fn backup(&self) -> Option<u64> {
        self.backup.map(|(version, _)| version)
    }

    /// Call before the files change. However far a restore then gets, the version tells the backup from the old copy.
    pub fn expect_backup(&mut self, now: Time, version: u64, server: &Server) {
        // The files of an earlier restore would otherwise pass for the old copy.
        let may_hold_another = self.is_backup(server) || (self.backup.is_some() && server.version.is_none());
        if may_hold_another && self.backup() != Some(version) {
            self.doubt(now);
        }
        self.backup = Some((version, now));
    }

    /// A shadow loads nothing but its master's metadata, so one that has loaded is rid of the backup.
    pub fn is_backup(&self, server: &Server) -> bool {
        server.on_disk && self.backup.is_some() && server.version == self.backup()
    }

    /// Its change logs may hold numbers that the restored filesystem has yet to reach, so a reload is not enough.
    fn predates_restore(&self, history: &History) -> bool {
        self.kind == Kind::Metadata && self.joined.term < history.restored_in && history.leader() != Some(self.me)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, history, node, service, timeline};
    use crate::node::status::Reloaded;

    /// The second master began at version 100.
    fn follow(copy: &mut OwnCopy, service: ServiceStatus) -> Option<Event> {
        let history = History { marked: true, ..history(2, 100) };
        copy.follow(at(10), &history, &ServiceStatus { read_at: Some(at(10)), ..service }, Some(150))
    }

    fn marked(term: u64, spliced: bool, version: u64) -> ServiceStatus {
        let mark = Some(Mark { timeline: timeline(term), spliced });
        ServiceStatus { server: Server { mark, ..service(version).server }, ..service(version) }
    }

    #[test]
    fn the_changes_of_a_master_that_no_node_has_stored_are_saved() {
        let stored = PersistentState { history: history(2, 100), timeline: timeline(2), ..PersistentState::default() };
        let mut copy = OwnCopy::new(at(0), node(0), Kind::Metadata, &stored);
        let mut service = marked(2, false, 120);
        follow(&mut copy, service);
        assert_eq!(copy.rescue(), None);
        service.server.mark = Some(Mark { timeline: Timeline { term: 2, tag: 9 }, spliced: false });
        follow(&mut copy, service);
        assert_eq!(copy.rescue().map(|rescue| rescue.verb), Some(Verb::SaveChanges(0)));
    }

    fn on_the_first_timeline() -> OwnCopy {
        let stored = PersistentState { history: history(1, 0), timeline: timeline(1), ..PersistentState::default() };
        OwnCopy::new(at(0), node(0), Kind::Metadata, &stored)
    }

    #[test]
    fn a_copy_is_on_the_timeline_of_its_last_marker_and_reloads_unless_that_is_part_of_the_history() {
        let cases = [
            (marked(1, false, 100), 1, false),
            (marked(2, false, 140), 2, false),
            (marked(1, false, 101), 1, true),
            (marked(7, false, 90), 7, true),
            (marked(2, true, 140), 2, true),
        ];
        for (service, term, reloads) in cases {
            let mut copy = on_the_first_timeline();
            follow(&mut copy, service);
            assert_eq!(
                (copy.timeline(), copy.reload(&history(2, 100)).is_some()),
                (timeline(term), reloads),
                "{service:?}"
            );
        }
    }

    #[test]
    fn a_copy_without_markers_that_was_not_ahead_joins_as_it_is() {
        let mut copy = on_the_first_timeline();
        assert_eq!(follow(&mut copy, service(100)), None);
        assert_eq!(
            (copy.timeline(), copy.rescue()),
            (timeline(2), Some(Rescue { term: 2, verb: Verb::SaveChanges(100) }))
        );
    }

    #[test]
    fn a_copy_without_markers_that_was_ahead_joins_only_after_a_true_reload() {
        let mut copy = on_the_first_timeline();
        assert_eq!(
            follow(&mut copy, service(101)),
            Some(Event::CopyForked { version: 101, common_version: Some(100) })
        );
        for (after, version, joined) in [(9, 140, 1), (11, 151, 1), (11, 140, 2)] {
            follow(
                &mut copy,
                ServiceStatus { reloaded: Some(Reloaded { after: at(after), version }), ..service(version) },
            );
            assert_eq!(copy.timeline(), timeline(joined));
        }
    }

    #[test]
    fn only_a_copy_without_markers_reloads_for_a_rival() {
        for (service, reloads) in [(service(100), true), (marked(2, false, 140), false)] {
            let mut copy = on_the_first_timeline();
            follow(&mut copy, service);
            copy.hear_rival(at(10), &History { marked: true, ..history(2, 100) }, timeline(7), &service.server);
            assert_eq!(copy.reload(&history(2, 100)).is_some(), reloads);
        }
    }

    #[test]
    fn a_download_of_the_restored_filesystem_is_not_set_aside_again() {
        let history = History { marked: true, restored_in: 2, ..history(3, 100) };
        for (term, spliced, verb) in [(1, false, Some(Verb::Reinit)), (2, true, Some(Verb::Reinit)), (2, false, None)] {
            let mut copy = on_the_first_timeline();
            copy.follow(at(10), &history, &marked(term, spliced, 100), Some(150));
            assert_eq!(copy.reload(&history).map(|reload| reload.verb), verb, "{term}, {spliced}");
        }
    }

    #[test]
    fn one_backup_does_not_pass_for_the_copy_when_another_is_expected() {
        let mut copy = on_the_first_timeline();
        let on_disk = |version| Server { on_disk: true, ..service(version).server };
        copy.expect_backup(at(1), 500, &on_disk(100));
        assert_eq!([100, 500].map(|version| copy.is_backup(&on_disk(version))), [false, true]);
        assert_eq!(copy.timeline(), timeline(1));
        copy.expect_backup(at(2), 50, &on_disk(500));
        assert_eq!(copy.timeline(), Timeline::default());
    }
}
