//! Carrying out a change of members, whether an operator, edited files or a name's new address asks for it.

use super::state::Election;
use crate::node::copy::history::Cause;
use crate::node::event::{Event, Withdrawal};
use crate::node::leader::operation::Operation;
use crate::node::members::change::{MemberChange, Motive, Step};
use crate::node::members::list::{Change, MemberList};
use crate::node::message::{Body, Message};
use crate::node::output::Context;
use crate::node::params::NodeId;
use crate::node::request::{AdminError, AdminStep, FlagChange, Progress};
use crate::time::{Time, ms};

impl Election {
    // The leader's part in a change of members.

    pub(super) fn begin_member_change(&mut self, cx: &mut Context, change: Change, motive: Motive) {
        cx.event(match motive {
            Motive::Moved(moved) => Event::Replacing { node: self.name(moved.from), by: moved.to },
            _ => Event::ChangeBegun { change, by_operator: motive != Motive::Files },
        });
        let begun = MemberChange::new(cx.now, change, motive, self.membership.ids());
        self.replace_operation(cx, Operation::MemberChange(begun), Progress::Interrupted);
        self.next_hello = Time::ZERO;
    }

    /// Call only under a lease.
    pub(super) fn advance_member_change(&mut self, cx: &mut Context) {
        let Some(leader) = self.role.as_leader() else { return };
        let list = self.membership.list();
        // A predecessor's unfinished change must be overridden, even if this node's list is only its file's.
        let is_contested =
            self.membership.digest().is_some() && self.peers.iter().any(|peer| peer.list_version() > list.version);
        // A node that knows no hosts, as after the loss of its state, would go by a moved name unless it is sent a list.
        let has_moves = self.membership.digest().is_some() && self.membership.moves().next().is_some();
        let current = leader.operation.member_change().copied();
        if !list.is_stored() && !is_contested && !has_moves && current.is_none() {
            return;
        }
        let is_free = leader.operation.may_be_ended() && cx.now >= leader.follow_files_after;
        let committed = self.membership.reconfig_mut().commit(self.params.me);
        let Some(current) = current else {
            if let Some(change) = self.asked_by_files().filter(|_| committed && is_free) {
                self.begin_member_change(cx, change, Motive::Files);
            }
            return;
        };
        let (next, learner) = (current.next_change(self.membership.ids()), self.peers.learner());
        let hears_learner = learner.is_none_or(|learner| learner.heard_within(cx.now, self.timing().contact_timeout()));
        let verdict = self.check_own_change(next).map(|()| self.keeps_lease(next) && hears_learner);
        match current.next_step(cx.now, committed, verdict, learner) {
            Step::Wait => {}
            Step::Invite(node) => {
                self.peers.set_learner(Some(node));
                self.follow_membership(cx);
                self.admin.record_for(current.request(), Progress::Working(AdminStep::AwaitingLearner(node)));
            }
            Step::Apply => self.apply_member_change(cx, current, next),
            Step::End(result) => self.replace_operation(cx, Operation::None, result),
        }
    }

    fn apply_member_change(&mut self, cx: &mut Context, mut current: MemberChange, change: Change) {
        // Any other change is newer than what the files said until now.
        let outdated = if current.motive() == Motive::Files { Vec::new() } else { self.file_digests() };
        if let Motive::Moved(moved) = current.motive()
            && self.admin.is_drained(moved.from)
        {
            self.change_flags(cx, FlagChange::Drain(moved.to));
        }
        let changed = self.membership.change(change, &outdated);
        if change == current.change() {
            current.set_applied();
            if let Some(swap) = current.swap_into_place(self.membership.ids()) {
                self.membership.change(swap, &[]);
            }
        }
        if let Some(leader) = self.role.as_leader_mut() {
            leader.operation = Operation::MemberChange(current);
            leader.next_heartbeat = cx.now;
        }
        self.announce_members(cx, changed, true);
        self.admin.record_for(current.request(), Progress::Working(AdminStep::StoringNewList));
    }

    /// For a message from a learner, a node that has been removed, or the new host behind a member's name.
    pub(super) fn hear_outsider(&mut self, cx: &mut Context, from: NodeId, message: Message) {
        // A node may have asked for its own removal, and wants to know how that ended.
        if let Body::Ask { id, .. } = message.body {
            let progress = self.admin.progress(id).cloned().unwrap_or(Progress::Refused(AdminError::AskerIsNoMember));
            self.outbox.push((from, Body::Answer { id, progress }));
        }
        self.hear_new_host(cx, from, &message);
        let Some(learner) = self.peers.learner_mut().filter(|learner| learner.id() == from) else { return };
        learner.record(cx.now, &message, self.params.timing.contact_timeout());
        match message.body {
            Body::Hello(config) => learner.record_config(config),
            Body::Ack(reply) => {
                let promised = reply
                    .promise_ms
                    .is_ok_and(|length| self.leases.count(cx.now, from, reply.request, ms(length.into())));
                if let Some(Operation::MemberChange(change)) =
                    self.role.as_leader_mut().map(|leader| &mut leader.operation)
                {
                    change.set_learner_ready(promised && message.list_stored.version == self.membership.list().version);
                }
                // Standing in vain until now may have raised its term.
                self.meet_term(cx, from, message.term);
            }
            _ => {}
        }
    }

    fn hear_new_host(&mut self, cx: &mut Context, from: NodeId, message: &Message) {
        let Body::Hello(config) = &message.body else { return };
        let Some(moved) = self.membership.moves().find(|moved| moved.to == from) else { return };
        if config.file_list == self.membership.resolved_digest() {
            self.membership.note_new_host(cx.now, from);
        }
        if self.may_replace(moved) {
            self.begin_member_change(cx, Change::Add(from), Motive::Moved(moved));
        } else if self.most_have_moved() {
            self.give_way(cx, Withdrawal::ListChanged);
            self.membership.start_afresh();
            self.announce_members(cx, true, false);
        }
    }

    // Every node's part.

    /// Under upstream's daemon no member can be replaced, so names are then followed as they resolve.
    pub(super) fn track_hosts(&mut self, cx: &mut Context) {
        let has_legacy_peer = self.peers.iter().any(|peer| peer.is_legacy());
        if self.leader().is_some() && self.membership.learn_hosts(!has_legacy_peer) {
            self.follow_membership(cx);
        }
    }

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
        if !self.membership.accepts(list, from, self.leader()) {
            return;
        }
        if list.members != self.membership.ids() {
            self.give_way(cx, Withdrawal::ListChanged);
        }
        let was_member = self.membership.includes_me();
        let changed = self.membership.adopt(list);
        self.announce_members(cx, changed, was_member);
    }

    pub(super) fn announce_members(&mut self, cx: &mut Context, changed: bool, was_member: bool) {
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
        if let Some(leader) = self.leader().filter(|leader| !list.members.contains(leader)) {
            self.become_leaderless(cx.now, Cause::LeaderSilent, leader, None);
        }
    }
}
