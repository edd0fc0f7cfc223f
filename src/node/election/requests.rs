//! Carrying out what operators ask for: flags, switchovers, promotions and changes of members.

use super::eligibility::admits;
use super::member_change::{self, MemberChange, Step};
use super::successor::fit_followers;
use super::{Election, View};
use crate::node::event::{Event, Withdrawal};
use crate::node::history::Cause;
use crate::node::member_list::{Change, MemberList};
use crate::node::message::{Body, Message};
use crate::node::output::Context;
use crate::node::params::NodeId;
use crate::node::request::{AdminError, AdminRequest, AdminStep, ClusterFlags, FlagChange, Progress};
use crate::time::{Time, ms};
use std::time::Duration;

/// A permission to lose data must not outlive the command that gave it.
const PROMOTION_REQUEST_LIMIT: Duration = ms(5000);
const FILE_RETRY: Duration = ms(10_000);

impl Election {
    pub fn change_flags(&mut self, cx: &mut Context, change: FlagChange) {
        self.adopt_flags(cx, self.admin.flags_after(change, self.membership.ids()));
    }

    pub(super) fn adopt_flags(&mut self, cx: &mut Context, flags: ClusterFlags) {
        let old = self.admin.replace_flags(flags);
        self.next_hello = Time::ZERO;
        if self.admin.is_drained(self.params.me) && !old.drained.contains(&self.params.me) {
            self.expect_new_plan();
        }
        let (view, new) = (self.view(cx.now), self.admin.flags());
        if new.paused != old.paused {
            cx.event(if new.paused { Event::Paused } else { Event::Resumed });
        }
        for &node in new.drained.iter().filter(|node| !old.drained.contains(node)) {
            cx.event(Event::Drained(view.name(node)));
        }
        for &node in old.drained.iter().filter(|node| !new.drained.contains(node)) {
            cx.event(Event::Undrained(view.name(node)));
        }
    }

    pub fn forward_request(&mut self, cx: &mut Context, executor: NodeId, id: u64, request: AdminRequest) {
        if executor == self.params.me {
            self.execute(cx, id, request);
        } else if self.peers.get(executor).is_some() {
            self.outbox.push((executor, Body::Ask { id, request }));
        }
    }

    pub(super) fn execute(&mut self, cx: &mut Context, id: u64, request: AdminRequest) -> Progress {
        if let Some(progress) = self.admin.progress(id) {
            return progress.clone();
        }
        let progress = self.begin_request(cx, id, request).unwrap_or_else(|error| {
            cx.event(Event::RequestRefused(error.clone()));
            Progress::Refused(error)
        });
        self.admin.record(id, progress.clone());
        progress
    }

    fn begin_request(&mut self, cx: &mut Context, id: u64, request: AdminRequest) -> Result<Progress, AdminError> {
        let view = self.view(cx.now);
        let leader_is_busy =
            view.role.as_leader().is_some_and(|leader| leader.handover.is_some() || leader.member_change.is_some());
        let changes_members = matches!(request, AdminRequest::ChangeMembers(_) | AdminRequest::ForceMembers { .. });
        // An operator who is tired of waiting for a refresh asks again.
        let cuts_in = matches!(request, AdminRequest::SwitchoverAtOnce { .. }) && view.admin.switchover().is_some();
        if view.admin.is_paused() && !changes_members {
            return Err(AdminError::Paused);
        } else if (view.admin.is_busy() && !cuts_in) || leader_is_busy {
            return Err(AdminError::Busy);
        }
        match request {
            AdminRequest::Switchover { to } | AdminRequest::SwitchoverAtOnce { to } => {
                check_switchover(&view, to, matches!(request, AdminRequest::Switchover { .. }))?;
                self.admin.report(Progress::Refused(AdminError::Superseded));
                self.admin.begin(cx.now, id, request);
                self.expect_new_plan();
                self.advance_refresh(cx);
                Ok(self.admin.progress(id).cloned().unwrap_or(Progress::Working(AdminStep::CatchingUp)))
            }
            AdminRequest::Promote { .. } => {
                if let Some(leader) = view.leader() {
                    return Err(AdminError::AlreadyLeader(view.name(leader)));
                }
                self.admin.begin(cx.now, id, request);
                Ok(Progress::Working(AdminStep::Standing))
            }
            AdminRequest::ChangeMembers(_) if view.role.lease().is_none() => Ok(Progress::Interrupted),
            AdminRequest::ChangeMembers(change) => {
                member_change::check(&view, change)?;
                self.begin_member_change(cx, change, Some(id));
                Ok(Progress::Working(AdminStep::StoringPresentList))
            }
            AdminRequest::ForceMembers { survivors } => {
                let (gone, outdated) =
                    (member_change::abandoned_by_force(&view, survivors)?, member_change::file_digests(&view));
                let was_member = self.membership.includes_me();
                let changed = self.membership.force(&gone, &outdated);
                cx.event(Event::ListForced);
                self.announce_members(cx, changed, was_member);
                Ok(Progress::Done)
            }
        }
    }

    pub(super) fn expire_requests(&mut self, now: Time) {
        let is_handing_over = self.role.as_leader().is_some_and(|leader| leader.handover.is_some());
        if self.admin.is_paused() && self.admin.switchover().is_some() && !is_handing_over {
            self.admin.report(Progress::Refused(AdminError::Paused));
        }
        let Some(since) = self.admin.promote_command_at() else { return };
        if self.role.as_follower().is_some() {
            self.admin.report(Progress::Refused(AdminError::OtherElected));
        } else if now >= since + PROMOTION_REQUEST_LIMIT.max(self.params.timing.yield_timeout()) {
            self.admin.report(Progress::Refused(AdminError::NotElected(self.view(now).reason())));
        }
    }

    // The leader's part in a change of members.

    fn begin_member_change(&mut self, cx: &mut Context, change: Change, request: Option<u64>) {
        cx.event(Event::ChangeBegun { change, by_operator: request.is_some() });
        let begun = MemberChange::new(&self.view(cx.now), change, request);
        if let Some(leader) = self.role.as_leader_mut() {
            leader.member_change = Some(begun);
        }
        self.next_hello = Time::ZERO;
    }

    /// Call only under a lease.
    pub(super) fn advance_member_change(&mut self, cx: &mut Context) {
        let Some(leader) = self.role.as_leader() else { return };
        let list = self.membership.list();
        // A predecessor's unfinished change must be overridden, even if this node's list is only its file's.
        let is_contested =
            self.membership.digest().is_some() && self.peers.iter().any(|peer| peer.list_version() > list.version);
        if !list.is_stored() && !is_contested && leader.member_change.is_none() {
            return;
        }
        let committed = self.membership.reconfig_mut().commit(self.params.me);
        let view = self.view(cx.now);
        let Some(current) = leader.member_change else {
            if committed
                && leader.handover.is_none()
                && cx.now >= leader.follow_files_after
                && let Some(change) = member_change::asked_by_files(&view)
            {
                self.begin_member_change(cx, change, None);
            }
            return;
        };
        match current.next_step(&view, committed) {
            Step::Wait => {}
            Step::Invite(node) => {
                self.peers.set_learner(Some(node));
                self.follow_membership(cx);
                self.report_member_change(current, Progress::Working(AdminStep::AwaitingLearner(node)));
            }
            Step::Apply => self.apply_member_change(cx, current),
            Step::End(result) => self.end_member_change(cx, result),
        }
    }

    fn apply_member_change(&mut self, cx: &mut Context, mut current: MemberChange) {
        // An operator's change is newer than anything that the files said until now.
        let outdated =
            if current.request().is_some() { member_change::file_digests(&self.view(cx.now)) } else { Vec::new() };
        let changed = self.membership.change(current.change(), &outdated);
        current.set_applied();
        if let Some(leader) = self.role.as_leader_mut() {
            leader.member_change = Some(current);
            leader.next_heartbeat = cx.now;
        }
        self.announce_members(cx, changed, true);
        self.report_member_change(current, Progress::Working(AdminStep::StoringNewList));
    }

    /// Whether a change that is under way holds is now for the next lease to settle.
    pub(super) fn interrupt_member_change(&mut self, cx: &mut Context) {
        self.membership.reconfig_mut().lease_ended();
        self.end_member_change(cx, Progress::Interrupted);
    }

    fn end_member_change(&mut self, cx: &mut Context, result: Progress) {
        let Some(leader) = self.role.as_leader_mut() else { return };
        let Some(ended) = leader.member_change.take() else { return };
        leader.follow_files_after = cx.now + if result == Progress::Done { Duration::ZERO } else { FILE_RETRY };
        cx.event(Event::ChangeEnded { change: ended.change(), result: result.clone() });
        self.peers.set_learner(None);
        self.follow_membership(cx);
        self.report_member_change(ended, result);
    }

    fn report_member_change(&mut self, change: MemberChange, progress: Progress) {
        if let Some(id) = change.request() {
            self.admin.record(id, progress);
        }
    }

    /// For a message from a learner, or from a node that has been removed.
    pub(super) fn hear_outsider(&mut self, cx: &mut Context, from: NodeId, message: Message) {
        // A node may have asked for its own removal, and wants to know how that ended.
        if let Body::Ask { id, .. } = message.body {
            let progress = self.admin.progress(id).cloned().unwrap_or(Progress::Refused(AdminError::AskerIsNoMember));
            self.outbox.push((from, Body::Answer { id, progress }));
        }
        let Some(learner) = self.peers.learner_mut().filter(|learner| learner.id() == from) else { return };
        learner.record(cx.now, &message, self.params.timing.contact_timeout());
        match message.body {
            Body::Hello(config) => learner.record_config(config),
            Body::Ack(reply) => {
                let promised = reply
                    .promise_ms
                    .is_ok_and(|length| self.leases.count(cx.now, from, reply.request, ms(length.into())));
                if let Some(change) = self.role.as_leader_mut().and_then(|leader| leader.member_change.as_mut()) {
                    change.set_learner_ready(promised && message.list_stored.version == self.membership.list().version);
                }
                // Standing in vain until now may have raised its term.
                self.meet_term(cx, from, message.term);
            }
            _ => {}
        }
    }

    // Every node's part.

    /// For a message from any contact, member or not: whoever has the older list gets the newer.
    pub(super) fn compare_lists(&mut self, cx: &mut Context, from: NodeId, message: &Message) {
        self.membership.reconfig_mut().hear(message.list_held);
        let (theirs, ours) = (message.list_held.version, self.membership.list());
        match &message.body {
            Body::MemberList(list) => self.consider_list(cx, from, list),
            _ if theirs < ours.version => self.outbox.push((from, Body::MemberList(Box::new(ours.clone())))),
            Body::Hello(_) if theirs > ours.version => self.outbox.push((from, Body::Update)),
            _ => {}
        }
    }

    fn consider_list(&mut self, cx: &mut Context, from: NodeId, list: &MemberList) {
        if !self.membership.accepts(list, from, self.view(cx.now).leader()) {
            return;
        }
        if list.members != self.membership.ids() {
            self.give_way(cx, |_| Withdrawal::ListChanged);
        }
        let was_member = self.membership.includes_me();
        let changed = self.membership.adopt(list);
        self.announce_members(cx, changed, was_member);
    }

    fn announce_members(&mut self, cx: &mut Context, changed: bool, was_member: bool) {
        self.follow_membership(cx);
        if !changed {
            return;
        }
        let (me, list) = (self.params.me, self.membership.list());
        cx.event(Event::MembersChanged(list.members.clone()));
        if was_member && list.former.contains(&me) {
            cx.event(Event::Removed);
        }
        for &removed in self.membership.dropped().iter().filter(|&&node| node != me) {
            self.outbox.push((removed, Body::MemberList(Box::new(list.clone()))));
        }
        if let Some(leader) = self.view(cx.now).leader().filter(|leader| !list.members.contains(leader)) {
            self.become_leaderless(cx.now, Cause::LeaderSilent, leader, None);
        }
    }
}

fn check_switchover(view: &View, to: Option<NodeId>, awaits_refresh: bool) -> Result<(), AdminError> {
    let refreshing = view.refresh_order().filter(|_| awaits_refresh).map(|order| order.node);
    let mut successors = fit_followers(view).map(|(node, _)| node).chain(refreshing);
    match to {
        _ if view.role.lease().is_none() => Err(AdminError::LeaderChanged),
        // A promotion that hangs must be freed, whoever can or can't follow.
        None if !view.service.promoted => Ok(()),
        _ if successors.any(|node| to.is_none_or(|to| to == node)) => Ok(()),
        None => Err(AdminError::NoSuccessor),
        Some(to) => {
            let state = view.in_contact().find(|&(node, _)| node == to).map(|(_, state)| state);
            let obstacle = state.and_then(|state| state.obstacle.or(admits(view, to, state).err()));
            Err(AdminError::TargetUnfit(view.name(to), obstacle))
        }
    }
}
