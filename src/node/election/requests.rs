//! Taking in what operators ask for, and following each request to its end.

use super::restore;
use super::state::Election;
use crate::node::event::Event;
use crate::node::fitness::obstacle::Obstacle;
use crate::node::leader::plan::would_hand_back;
use crate::node::members::change::Motive;
use crate::node::message::Body;
use crate::node::output::Context;
use crate::node::params::NodeId;
use crate::node::request::{AdminError, AdminRequest, AdminStep, Progress};
use crate::time::{Time, ms};
use std::time::Duration;

/// A permission to lose data must not outlive the command that gave it.
const PROMOTION_REQUEST_LIMIT: Duration = ms(5000);

impl Election {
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

    /// The refusals that any node can foresee. A leader has more.
    pub fn foresee(&self, request: AdminRequest) -> Result<(), AdminError> {
        let changes_members = matches!(request, AdminRequest::ChangeMembers(_) | AdminRequest::ForceMembers { .. });
        // An operator who is tired of waiting for a refresh asks again.
        let cuts_in = matches!(request, AdminRequest::SwitchoverAtOnce { .. }) && self.admin.switchover().is_some();
        let moves_nothing = changes_members || matches!(request, AdminRequest::ForgetMetalogger { .. });
        if self.admin.is_paused() && !moves_nothing {
            return Err(AdminError::Paused);
        } else if (self.admin.is_busy() && !cuts_in) || !self.role.operation().may_be_ended() {
            return Err(AdminError::Busy);
        }
        match request {
            AdminRequest::Reinit => self.check_reinit(),
            AdminRequest::Restore { .. } => self.check_restore(),
            AdminRequest::ChangeMembers(change) => self.check_change(change),
            AdminRequest::ForceMembers { survivors } => self.abandoned_by_force(survivors).map(drop),
            _ => Ok(()),
        }
    }

    fn begin_request(&mut self, cx: &mut Context, id: u64, request: AdminRequest) -> Result<Progress, AdminError> {
        self.foresee(request)?;
        match request {
            AdminRequest::Switchover { to } | AdminRequest::SwitchoverAtOnce { to } => {
                self.check_switchover(to, matches!(request, AdminRequest::Switchover { .. }))?;
                self.admin.report(Progress::Refused(AdminError::Superseded));
                self.admin.begin(cx.now, id, request);
                if let Some(leader) = self.role.as_leader_mut() {
                    leader.refresh_pace.plan_is_served = false;
                }
                self.advance_refresh(cx);
                Ok(self.admin.progress(id).cloned().unwrap_or(Progress::Working(AdminStep::CatchingUp)))
            }
            AdminRequest::Promote { .. } => {
                if let Some(leader) = self.leader() {
                    return Err(AdminError::AlreadyLeader(self.name(leader)));
                }
                self.admin.begin(cx.now, id, request);
                Ok(Progress::Working(AdminStep::Standing))
            }
            AdminRequest::Reinit => {
                self.admin.begin(cx.now, id, request);
                Ok(Progress::Working(AdminStep::SettingAside))
            }
            AdminRequest::Restore { version } => {
                cx.event(Event::Restoring { version });
                self.admin.begin(cx.now, id, request);
                self.next_hello = Time::ZERO;
                Ok(Progress::Working(AdminStep::StoppingMaster))
            }
            AdminRequest::ForgetMetalogger { .. } if self.role.lease().is_none() => Err(AdminError::LeaderChanged),
            AdminRequest::ForgetMetalogger { ip } => {
                let known = self.freshness.history().metaloggers;
                if known.without(ip) == known {
                    return Err(AdminError::UnknownMetalogger);
                }
                self.freshness.revise(|history| history.metaloggers = known.without(ip));
                Ok(Progress::Done)
            }
            AdminRequest::ChangeMembers(_) if self.role.lease().is_none() => Ok(Progress::Interrupted),
            AdminRequest::ChangeMembers(change) => {
                self.check_own_change(change)?;
                self.begin_member_change(cx, change, Motive::Operator { request: id });
                Ok(Progress::Working(AdminStep::StoringPresentList))
            }
            AdminRequest::ForceMembers { survivors } => {
                let (gone, outdated) = (self.abandoned_by_force(survivors)?, self.file_digests());
                let was_member = self.membership.includes_me();
                let changed = self.membership.force(&gone, &outdated);
                cx.event(Event::ListForced);
                self.announce_members(cx, changed, was_member);
                Ok(Progress::Done)
            }
        }
    }

    pub(super) fn advance_restore(&mut self, now: Time) {
        let Some(step) = self.restore_step() else { return };
        if let restore::Step::NoteBackup(version) = step {
            self.freshness.own_copy_mut().expect_backup(now, version, &self.service.server);
        }
        let is_at_work = self.service.obstacle == Some(Obstacle::Demoting) || self.service.server.busy;
        let idle = self.admin.idle_time(now, is_at_work);
        self.admin.report(step.progress(idle, self.reason()));
    }

    pub(super) fn expire_requests(&mut self, now: Time) {
        let is_handing_over = self.role.operation().handover().is_some();
        if self.admin.is_paused() && self.admin.switchover().is_some() && !is_handing_over {
            self.admin.report(Progress::Refused(AdminError::Paused));
        }
        let Some(since) = self.admin.promote_command_at() else { return };
        if self.role.as_follower().is_some() {
            self.admin.report(Progress::Refused(AdminError::OtherElected));
        } else if now >= since + PROMOTION_REQUEST_LIMIT.max(self.params.timing.yield_timeout() * 2) {
            self.admin.report(Progress::Refused(AdminError::NotElected(self.reason())));
        }
    }

    fn check_switchover(&self, to: Option<NodeId>, awaits_refresh: bool) -> Result<(), AdminError> {
        let field = self.field();
        let eligible = || field.fit().filter(|node| node.suits(to));
        let has_successor = eligible().next().is_some();
        let awaits_one =
            awaits_refresh && self.refresh_order().is_some_and(|order| to.is_none_or(|to| to == order.node));
        let would_return =
            !self.admin.is_drained(self.me()) && eligible().all(|node| would_hand_back(&self.own, &node.state));
        match to {
            _ if self.role.lease().is_none() => Err(AdminError::LeaderChanged),
            // A promotion that hangs must be freed, whoever can or can't follow.
            None if !self.service.promoted => Ok(()),
            _ if has_successor && would_return && self.service.promoted => Err(AdminError::WouldReturn),
            _ if has_successor || awaits_one => Ok(()),
            None => Err(AdminError::NoSuccessor),
            Some(to) => {
                let target = field.in_contact().find(|node| node.id == to);
                Err(AdminError::TargetUnfit(
                    self.name(to),
                    target.and_then(|node| node.state.obstacle.or(node.admitted.err())),
                ))
            }
        }
    }
}
