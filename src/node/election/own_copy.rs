//! Which timeline this node's own copy of the data is on.
//!
//! A shadow attaches to a new master by version number alone. One that was ahead of that master
//! keeps changes the master never had, and nothing in the server notices.

use crate::node::event::Event;
use crate::node::history::{Ancestor, History, Timeline};
use crate::node::output::Outcome;
use crate::node::params::{Kind, NodeId};
use crate::node::status::{Replacement, Server, ServiceStatus, Source};
use crate::node::stored::PersistentState;
use crate::time::Time;
use std::time::Duration;

/// Another node's clock is taken to gain no more than one part in this many.
const CLOCK_TOLERANCE: u32 = 50;

pub struct OwnCopy {
    me: NodeId,
    kind: Kind,
    timeline: Timeline,
    /// The version of a backup that may have taken the copy's place, and since when.
    backup: Option<(u64, Time)>,
    /// The state file says so.
    backup_is_stored: bool,
    /// The cluster's timeline, which the copy is to join, and when this node learned of it.
    target: Timeline,
    target_since: Time,
    /// A timeline, and a time from which on its master has been the only one.
    master_since: Option<(Timeline, Time)>,
    verdict: Verdict,
    /// The successor and the final version of a handover that this node has just made.
    handed_over: Option<(NodeId, u64)>,
    /// The last new master's timeline, and how much of this copy that master is certain to have had.
    fork: Option<(Timeline, u64)>,
}

/// How the copy relates to the target.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Unjudged,
    /// The target began with this very copy, or with all of it.
    Origin,
    /// Its version shows nothing beyond what the new master began with, or it has loaded all from that master.
    Matches,
    Forked,
}

impl OwnCopy {
    pub fn new(now: Time, me: NodeId, kind: Kind, stored: &PersistentState) -> OwnCopy {
        OwnCopy {
            me,
            kind,
            timeline: stored.timeline,
            backup: stored.backup.map(|version| (version, now)),
            backup_is_stored: stored.backup.is_some(),
            target: stored.history.timeline,
            target_since: now,
            master_since: None,
            verdict: Verdict::Unjudged,
            handed_over: None,
            fork: None,
        }
    }

    pub fn timeline(&self) -> Timeline {
        self.timeline
    }

    pub fn backup(&self) -> Option<u64> {
        self.backup.map(|(version, _)| version)
    }

    /// Call before the files change. However far a restore then gets, the version tells the backup from the old copy.
    pub fn expect_backup(&mut self, now: Time, version: u64, server: &Server) {
        // The files of an earlier restore would otherwise pass for the old copy.
        let may_hold_another = self.is_backup(server) || (self.backup.is_some() && server.version.is_none());
        if may_hold_another && self.backup() != Some(version) {
            (self.timeline, self.verdict, self.target_since) = (Timeline::default(), Verdict::Forked, now);
        }
        self.backup_is_stored &= self.backup() == Some(version);
        self.backup = Some((version, now));
    }

    pub fn backup_is_stored(&self) -> bool {
        self.backup_is_stored
    }

    pub fn note_stored(&mut self, stored: &PersistentState) {
        self.backup_is_stored = stored.backup == self.backup();
    }

    /// A shadow loads nothing but its master's metadata, so one that has loaded is rid of the backup.
    pub fn is_backup(&self, server: &Server) -> bool {
        server.on_disk && self.backup.is_some() && server.version == self.backup()
    }

    /// Its change logs may hold numbers that the restored filesystem has yet to reach, so a reload is not enough.
    pub fn predates_restore(&self, history: &History) -> bool {
        self.kind == Kind::Metadata && self.timeline.term < history.restored_in && self.verdict != Verdict::Origin
    }

    pub fn replacement(&self, history: &History) -> Option<Replacement> {
        self.predates_restore(history).then_some(Replacement { since: self.target_since, source: Source::Master })
    }

    pub fn fork(&self) -> Option<(Timeline, u64)> {
        self.fork
    }

    pub fn unjudged_since(&self) -> Option<Time> {
        self.since_if(Verdict::Unjudged)
    }

    pub fn forked_since(&self) -> Option<Time> {
        self.since_if(Verdict::Forked)
    }

    fn since_if(&self, verdict: Verdict) -> Option<Time> {
        (self.timeline != self.target && self.verdict == verdict).then_some(self.target_since)
    }

    pub fn become_master_of(&mut self, timeline: Timeline) {
        self.timeline = timeline;
        self.backup = None;
        self.handed_over = None;
    }

    pub fn hand_over(&mut self, successor: Option<NodeId>, final_version: u64) {
        self.handed_over = successor.map(|successor| (successor, final_version));
    }

    /// The master of `timeline` has served for `span`, by its own clock.
    pub fn hear_master(&mut self, now: Time, timeline: Timeline, span: Duration) {
        self.master_since = Some((timeline, now - (span - span / CLOCK_TOLERANCE)));
    }

    /// Such a shadow can have reached no other master, even if no daemon saw it load.
    pub fn is_younger_than_master(&self, history: &History, server: &Server) -> bool {
        self.master_since.is_some_and(|(timeline, since)| timeline == history.timeline && server.started >= Some(since))
    }

    /// Judges the copy against a new timeline, and moves it there once it matches or has been reloaded.
    pub fn follow(
        &mut self,
        now: Time,
        history: &History,
        service: &ServiceStatus,
        leader_version: Option<u64>,
    ) -> Option<Event> {
        self.backup.take_if(|(_, since)| {
            !service.replacing
                && leader_version.is_some()
                && service.reload.is_some_and(|reload| reload.after >= *since)
        });
        if self.target != history.timeline {
            self.verdict = if self.is_origin_of(history) { Verdict::Origin } else { Verdict::Unjudged };
            self.target = history.timeline;
            self.target_since = now;
            self.handed_over = None;
        }
        if self.timeline == self.target {
            return None;
        }
        // Even a copy that seems to match may have been reloaded before this node could look.
        if history.served && self.verdict != Verdict::Origin && self.target != Timeline::default() {
            self.fork = Some((self.target, history.common_version(self.timeline, u64::MAX).unwrap_or(0)));
        }
        if self.is_younger_than_master(history, &service.server)
            && service.server.is_loaded_shadow()
            && !self.predates_restore(history)
            && self.verdict != Verdict::Origin
        {
            self.verdict = Verdict::Matches;
        }
        let reload = service.reload.filter(|reload| reload.after >= self.target_since);
        // After a reload, a version beyond the common one is most likely the new master's own, and no news.
        let event = self.judge(history, service).filter(|_| reload.is_none());
        // The helper keeps a restarted server from replaying its own log on top of what it downloads.
        // Where it could not, a reload that ends up ahead of the master has brought the fork back.
        // After a restore that is not enough. A helper that lacks `reinit` can do no better, and counts as done.
        let is_replaced = self.replacement(history).is_none_or(|due| {
            service.replaced.is_some_and(|(done, outcome)| done == due && outcome != Outcome::Failure)
        });
        let reloaded = is_replaced && reload.is_some_and(|reload| Some(reload.version) <= leader_version);
        let joins = history.served && (reloaded || matches!(self.verdict, Verdict::Origin | Verdict::Matches));
        if joins || self.target == Timeline::default() {
            self.timeline = self.target;
        }
        event
    }

    fn is_origin_of(&self, history: &History) -> bool {
        // After a handover the server is down and can't be asked, and this daemon may exit before it is back.
        let handed_over = self.handed_over.is_some_and(|(successor, version)| {
            let parent = Ancestor { timeline: self.timeline, common_version: version, served: true };
            history.leader() == Some(successor) && history.ancestors[0] == Some(parent)
        });
        // A crash may have come before this node stored that it led.
        let led = history.leader() == Some(self.me) && self.target.term < history.timeline.term;
        handed_over || led
    }

    fn judge(&mut self, history: &History, service: &ServiceStatus) -> Option<Event> {
        let version = service.server.version.filter(|_| self.verdict == Verdict::Unjudged)?;
        let common_version = history.common_version(self.timeline, version);
        // An earlier reading may have missed the old master's last changes.
        let is_current = service.read_at >= Some(self.target_since);
        if self.kind != Kind::Metadata || (is_current && common_version == Some(version)) {
            self.verdict = Verdict::Matches;
        } else if is_current {
            self.verdict = Verdict::Forked;
            return Some(Event::CopyForked { version, common_version });
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{at, history, node, service, timeline};
    use crate::node::status::Reload;

    /// The second master began at version 100.
    fn follow(copy: &mut OwnCopy, service: ServiceStatus) -> Option<Event> {
        copy.follow(at(10), &history(2, 100), &ServiceStatus { read_at: Some(at(10)), ..service }, Some(150))
    }

    fn on_the_first_timeline() -> OwnCopy {
        let stored = PersistentState { history: history(1, 0), timeline: timeline(1), ..PersistentState::default() };
        OwnCopy::new(at(0), node(0), Kind::Metadata, &stored)
    }

    #[test]
    fn a_copy_that_was_not_ahead_joins_as_it_is() {
        let mut copy = on_the_first_timeline();
        assert_eq!(follow(&mut copy, service(100)), None);
        assert_eq!((copy.timeline(), copy.fork()), (timeline(2), Some((timeline(2), 100))));
    }

    #[test]
    fn a_shadow_that_is_ahead_joins_only_if_it_started_after_this_very_master() {
        for (started, master, joined) in [(6, 2, 2), (4, 2, 1), (6, 1, 1)] {
            let mut copy = on_the_first_timeline();
            copy.hear_master(at(10), timeline(master), crate::time::ms(5));
            let server = Server { started: Some(at(started)), ..service(140).server };
            follow(&mut copy, ServiceStatus { server, ..service(140) });
            assert_eq!(copy.timeline(), timeline(joined));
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

    #[test]
    fn a_copy_that_was_ahead_joins_only_after_a_true_reload() {
        let mut copy = on_the_first_timeline();
        assert_eq!(
            follow(&mut copy, service(101)),
            Some(Event::CopyForked { version: 101, common_version: Some(100) })
        );
        for (after, version, joined) in [(9, 140, 1), (11, 151, 1), (11, 140, 2)] {
            follow(&mut copy, ServiceStatus { reload: Some(Reload { after: at(after), version }), ..service(version) });
            assert_eq!(copy.timeline(), timeline(joined));
        }
    }
}
