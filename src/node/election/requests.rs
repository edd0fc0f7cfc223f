//! Taking in what operators ask for, and following each request to its end.

use super::eligibility::admits;
use super::member_change::{self, Motive};
use super::successor::fit_followers;
use super::{Election, View};
use super::{plan, restore};
use crate::node::event::Event;
use crate::node::message::Body;
use crate::node::obstacle::Obstacle;
use crate::node::output::Context;
use crate::node::params::NodeId;
use crate::node::request::{AdminError, AdminRequest, AdminStep, ClusterFlags, FlagChange, Progress};
use crate::time::{Time, ms};
use std::time::Duration;

/// A permission to lose data must not outlive the command that gave it.
const PROMOTION_REQUEST_LIMIT: Duration = ms(5000);

impl Election {
    pub fn change_flags(&mut self, cx: &mut Context, change: FlagChange) {
        self.adopt_flags(cx, self.admin.flags_after(change, self.membership.ids()));
    }

    pub(super) fn adopt_flags(&mut self, cx: &mut Context, flags: ClusterFlags) {
        let old = self.admin.replace_flags(flags);
        self.next_hello = Time::ZERO;
        if self.admin.is_drained(self.params.me) && !old.drained.contains(&self.params.me) {
            self.expect_new_plan();
            self.forget_failed_tries();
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
        let moves_nothing = changes_members || matches!(request, AdminRequest::ForgetMetalogger { .. });
        if view.admin.is_paused() && !moves_nothing {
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
            AdminRequest::Reinit => {
                restore::check_reinit(&view)?;
                self.admin.begin(cx.now, id, request);
                Ok(Progress::Working(AdminStep::SettingAside))
            }
            AdminRequest::Restore { version } => {
                restore::check_restore(&view)?;
                cx.event(Event::Restoring { version });
                self.admin.begin(cx.now, id, request);
                self.next_hello = Time::ZERO;
                Ok(Progress::Working(AdminStep::StoppingMaster))
            }
            AdminRequest::ForgetMetalogger { .. } if view.role.lease().is_none() => Err(AdminError::LeaderChanged),
            AdminRequest::ForgetMetalogger { ip } => {
                let known = view.freshness.history().metaloggers;
                if known.without(ip) == known {
                    return Err(AdminError::UnknownMetalogger);
                }
                self.freshness.set_metaloggers(known.without(ip));
                Ok(Progress::Done)
            }
            AdminRequest::ChangeMembers(_) if view.role.lease().is_none() => Ok(Progress::Interrupted),
            AdminRequest::ChangeMembers(change) => {
                member_change::check(&view, change)?;
                self.begin_member_change(cx, change, Motive::Operator { request: id });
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

    pub(super) fn advance_restore(&mut self, now: Time) {
        let Some(step) = restore::next_step(&self.view(now)) else { return };
        if let restore::Step::NoteBackup(version) = step {
            self.freshness.own_copy_mut().expect_backup(now, version, &self.service.server);
        }
        let is_at_work = self.service.obstacle == Some(Obstacle::Demoting) || self.service.server.busy;
        let idle = self.admin.idle_time(now, is_at_work);
        self.admin.report(step.progress(&self.view(now), idle));
    }

    pub(super) fn expire_requests(&mut self, now: Time) {
        let is_handing_over = self.role.as_leader().is_some_and(|leader| leader.handover.is_some());
        if self.admin.is_paused() && self.admin.switchover().is_some() && !is_handing_over {
            self.admin.report(Progress::Refused(AdminError::Paused));
        }
        let Some(since) = self.admin.promote_command_at() else { return };
        if self.role.as_follower().is_some() {
            self.admin.report(Progress::Refused(AdminError::OtherElected));
        } else if now >= since + PROMOTION_REQUEST_LIMIT.max(self.params.timing.yield_timeout() * 2) {
            self.admin.report(Progress::Refused(AdminError::NotElected(self.view(now).reason())));
        }
    }
}

fn check_switchover(view: &View, to: Option<NodeId>, awaits_refresh: bool) -> Result<(), AdminError> {
    let refreshing = view.refresh_order().filter(|_| awaits_refresh).map(|order| order.node);
    let mut successors = fit_followers(view).map(|(node, _)| node).chain(refreshing);
    let mut eligible = fit_followers(view).filter(|&(node, _)| to.is_none_or(|to| to == node)).peekable();
    let would_return = eligible.peek().is_some() && eligible.all(|(_, state)| plan::would_return(view, state));
    match to {
        _ if view.role.lease().is_none() => Err(AdminError::LeaderChanged),
        // A promotion that hangs must be freed, whoever can or can't follow.
        None if !view.service.promoted => Ok(()),
        _ if would_return && view.service.promoted => Err(AdminError::WouldReturn),
        _ if successors.any(|node| to.is_none_or(|to| to == node)) => Ok(()),
        None => Err(AdminError::NoSuccessor),
        Some(to) => {
            let state = view.in_contact().find(|&(node, _)| node == to).map(|(_, state)| state);
            let obstacle = state.and_then(|state| state.obstacle.or(admits(view, to, state).err()));
            Err(AdminError::TargetUnfit(view.name(to), obstacle))
        }
    }
}
