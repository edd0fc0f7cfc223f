//! Taking in a pause or a drain, from an operator or from a peer.

use super::state::Election;
use crate::node::event::Event;
use crate::node::output::Context;
use crate::node::request::{ClusterFlags, FlagChange};
use crate::time::Time;

impl Election {
    pub fn change_flags(&mut self, cx: &mut Context, change: FlagChange) {
        self.adopt_flags(cx, self.admin.flags_after(change, self.membership.ids()));
    }

    pub(super) fn adopt_flags(&mut self, cx: &mut Context, flags: ClusterFlags) {
        let old = self.admin.replace_flags(flags);
        self.next_hello = Time::ZERO;
        if self.admin.is_drained(self.params.me)
            && !old.drained.contains(&self.params.me)
            && let Some(leader) = self.role.as_leader_mut()
        {
            leader.refresh_pace.plan_is_served = false;
            leader.planner.forget_failures();
        }
        let new = self.admin.flags();
        if new.paused != old.paused {
            cx.event(if new.paused { Event::Paused } else { Event::Resumed });
        }
        for &node in new.drained.iter().filter(|node| !old.drained.contains(node)) {
            cx.event(Event::Drained(self.name(node)));
        }
        for &node in old.drained.iter().filter(|node| !new.drained.contains(node)) {
            cx.event(Event::Undrained(self.name(node)));
        }
    }
}
