//! What a node makes of itself at the start of each step, and then tells the others.

use super::state::Election;
use super::waits;
use crate::node::copy::history::Cause;
use crate::node::event::Event;
use crate::node::field::Field;
use crate::node::fitness::defect::{Defect, Defects, Diagnosis};
use crate::node::fitness::finding::Finding;
use crate::node::message::{Body, NodeState, Readiness, Restart};
use crate::node::output::Context;
use crate::node::params::Kind;
use crate::time::Time;

impl Election {
    pub(super) fn track_data(&mut self, cx: &mut Context) {
        let (leader_version, has_leader) = (self.leader_version(), self.leader().is_some());
        self.freshness.follow_own_copy(cx, &self.service, leader_version);
        let own = NodeState {
            server: self.service.server,
            timeline: self.freshness.timeline_of(&self.service.server),
            origin: self.freshness.own_copy().origin(),
            ..self.own
        };
        self.freshness.observe_copy(cx.now, &own, has_leader);
        if let Some(version) = self.crash_version() {
            self.freshness.observe_crash(cx.now, version);
        }
        self.freshness.advance(cx.now);
        let readings = leader_version.zip(self.freshness.ranking_version(&own)).zip(self.service.read_at);
        let lag = readings
            .filter(|_| own.kind == Kind::Metadata)
            .map(|((master, version), read_at)| self.lag.measure(cx.now, master, version, read_at).as_secs() as u32);
        self.own.lag_s = lag;
        self.note_master(cx.now);
        if self.role.as_leader().is_none() {
            // When all nodes stop together, the majority may be gone before the handover has ended.
            let has_lost_majority =
                self.role.leaderless().is_some_and(|leaderless| leaderless.cause == Cause::QuorumLost);
            self.freshness.tell_final_version(cx, &self.service, has_lost_majority && !self.stopping);
        }
        self.track_restart(cx);
    }

    pub(super) fn track_restart(&mut self, cx: &mut Context) {
        self.restarts.follow(cx.now, &self.params.timing, &self.service.server, self.service.obstacle);
        self.restarts.follow_history(cx.now, self.params.me, self.freshness.history());
        let restart = self.restarts.current();
        if let Some(Restart::UnderWay { final_version: Some(last) }) = restart
            && last >= self.freshness.newest()
            && self.freshness.history().served
        {
            self.freshness.observe_masters_files(cx.now, last);
        }
        match (std::mem::replace(&mut self.own.restart, restart), restart) {
            (None, Some(Restart::UnderWay { .. })) => cx.event(Event::Restarting),
            (None | Some(Restart::UnderWay { .. }), Some(Restart::Failed { .. })) => cx.event(Event::RestartFailed),
            _ => {}
        }
    }

    pub(super) fn note_master(&mut self, now: Time) {
        if self.has_master() {
            self.master_seen_at = Some(self.role.as_follower().map_or(now, |follower| follower.heard));
        }
    }

    pub fn take_finding(&mut self, finding: Finding) {
        // The others judge themselves by what this node gets from them, so they hear of it at once.
        if matches!(finding, Finding::ClientSide(_)) {
            self.next_hello = Time::ZERO;
        }
        self.checks.record(finding);
    }

    pub(super) fn track_admission(&mut self, now: Time) {
        let (history, own) = (self.freshness.history(), self.service.server);
        let server =
            if self.role.lease().is_some() { Some(own) } else { self.leaders_state().map(|state| state.server) };
        self.admitting.follow(history.timeline, server.and_then(|server| server.admission));
        if self.role.lease().is_some() && history.served && self.admitting.took().is_none() {
            // A helper that tells the server's release also tells whether it admits clients.
            let admits = own.admission.map_or(own.software.is_none(), |report| !report.refuses_clients);
            self.admitting.serve(now, admits, self.is_found_open());
        }
    }

    pub(super) fn track_defects(&mut self, cx: &mut Context) {
        let before = self.checks.defects();
        self.follow_settings();
        self.checks.observe(cx.now, self.defects_found());
        let defects = self.checks.defects();
        // A failure as leader has been logged already, and counts only for the suspicion that it leaves.
        let newly = |defects: Defects, without: Defects| {
            defects.iter().filter(move |&defect| !without.has(defect) && defect != Defect::Promotion)
        };
        for defect in newly(defects, before) {
            if let Some(leader) = self.role.as_leader_mut() {
                leader.planner.forget_failures();
            }
            let check_message = self.checks.check_message().map(str::to_owned);
            let settings = self.mismatch(self.me()).vital;
            cx.event(Event::Degraded(Diagnosis { defect, disk: self.service.server.disk, check_message, settings }));
        }
        for defect in newly(before, defects) {
            cx.event(Event::DefectGone(defect));
        }
    }

    pub(super) fn derive_own_state(&mut self, now: Time) {
        let before = self.own;
        self.own = NodeState {
            priority: self.params.priority,
            server: self.service.server,
            timeline: self.freshness.timeline_of(&self.service.server),
            origin: self.freshness.own_copy().origin(),
            stored_timeline: self.state_file.timeline(now),
            defects: self.checks.defects(),
            suspected: self.checks.suspected(now),
            has_jobs: self.checks.jobs.is_some_and(|jobs| !jobs.finished),
            restoring: self.admin.is_restoring(),
            promise_is_unreleasable: now < self.leases.unreleasable_until(),
            state_lost: self.freshness.state_is_lost(),
            timeline_lost: self.freshness.timeline_is_lost(),
            fencing: self.service.fencing,
            address_missing: self.role.lease().is_some() && !self.service.address_in_place,
            unloaded_s: self.service.unloaded_since.map(|since| now.since(since).as_secs() as u32),
            refresh: self.role.operation().refresh().map(|refresh| refresh.order),
            recovery: self.role.as_leader().and_then(|leader| leader.recovery?.step()),
            awaits: self.admitting.awaited().filter(|_| self.freshness.history().leader() == Some(self.me())),
            refreshed: self.role.as_follower().and_then(|follower| follower.refreshed(&self.service)),
            ..before
        };
        // Each of these depends on those before it.
        let field = self.field();
        self.wait_out_cold_start(&field);
        self.own.settled = self.role.leaderless().is_some_and(|leaderless| {
            leaderless.unbacked_leader.is_none()
                && self.service.steady
                && self.service.read_at >= Some(leaderless.since)
        });
        self.own.ignores_floor = self.ignores_floor(&field);
        self.own.obstacle = self.obstacle(&field);
        self.own.readiness = self.readiness(&field);

        // The others hear of it at once if an election or a handover is waiting for it.
        if let Some(leaderless) = self.role.leaderless_mut() {
            leaderless.was_isolated |= self.own.readiness == Readiness::Isolated;
            leaderless.ready_since = self.own.contends().then(|| leaderless.ready_since.unwrap_or(now));
            if self.own.readiness == Readiness::Ready && before.readiness != Readiness::Ready {
                leaderless.next_call = now;
            }
        } else if let Some(follower) = self.role.as_follower().filter(|follower| follower.handover.is_some())
            && self.own != before
        {
            self.outbox.push((follower.leader, Body::Update));
        }
    }

    fn wait_out_cold_start(&mut self, field: &Field) {
        if self.own.past_cold_start {
            return;
        }
        let counts = self.own.kind == Kind::Metadata && self.voters_present() >= self.membership.quorum();
        let Some(leaderless) = self.role.leaderless_mut() else { return };
        let majority_since = counts.then(|| *leaderless.majority_since.get_or_insert(field.now));
        self.own.past_cold_start = waits::cold_start_is_over(field, majority_since);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::copy::history::{History, Tail, Takeover};
    use crate::node::fixture::{Fixture, history, node};

    #[test]
    fn a_restart_after_a_crash_does_not_show_that_nothing_was_lost() {
        for (before, after) in [(Tail::Open, Tail::Open), (Tail::Unread, Tail::Open), (Tail::Final, Tail::Final)] {
            let Fixture(mut election) = Fixture::new();
            let takeover = Some(Takeover::new(node(0), Cause::Start, 0));
            election.freshness.adopt(&History { tail: before, takeover, ..history(1, 0) });
            let (now, timing) = (election.now, election.params.timing);
            let cx = &mut Context::new(now, fastrand::Rng::with_seed(1));
            election.track_restart(cx);
            election.restarts.begin(now, &timing, 0, None);
            election.track_restart(cx);
            assert_eq!((election.freshness.newest(), election.freshness.history().tail), (100, after));
        }
    }
}
