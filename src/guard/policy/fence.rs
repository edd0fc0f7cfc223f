//! One fence: what is done when, and what counts as proof that the address is gone.

use crate::node::{Rule, UnlessOff};
use crate::time::{Time, ms};
use std::time::Duration;

/// Retries begin soon enough to fit in the fence time, and then slow down.
const FIRST_RETRY_GAP: Duration = ms(10);
const MAX_RETRY_GAP: Duration = ms(1000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceVerb {
    DropIp,
    /// Confirms `drop-ip` where the kernel can't.
    IsFloatingIpAlive,
    /// The fence of a service with no floating IP.
    Demote,
}

impl FenceVerb {
    pub fn name(self) -> &'static str {
        match self {
            FenceVerb::DropIp => "drop-ip",
            FenceVerb::IsFloatingIpAlive => "is-floating-ip-alive",
            FenceVerb::Demote => "demote",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Success,
    /// It failed, timed out, or printed no answer.
    Failure,
    // The rest are for `is-floating-ip-alive`.
    SaidAlive,
    SaidDead,
    NoSuchVerb,
}

/// What the hold has shown of where its address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    OnInterface,
    /// The helper said that it had placed the address, and the kernel did not show it.
    Elsewhere,
    /// It may never have been placed.
    Unknown,
}

enum Next {
    Nothing,
    Run(FenceVerb),
    Retry(FenceVerb),
}

pub struct Fence {
    /// Half-way through the fence time. The guard then removes the address itself, and sends SIGKILL to whatever
    /// ignored SIGTERM.
    pub halfway: Time,
    pub end: Time,
    pub groups_killed: bool,
    /// The next verb that has to succeed, and when to run it.
    next_verb: Option<(FenceVerb, Time)>,
    /// `drop-ip` has succeeded at least once.
    dropped: bool,
    /// `is-floating-ip-alive` has said `alive` at least once.
    contradicted: bool,
    retry_gap: Duration,
    remove_at: Time,
    removal_tried: bool,
}

impl Fence {
    pub fn new(now: Time, fence_time: Duration, verb: Option<FenceVerb>) -> Fence {
        let halfway = now + fence_time / 2;
        Fence {
            halfway,
            end: now + fence_time,
            groups_killed: false,
            next_verb: verb.map(|verb| (verb, now)),
            dropped: false,
            contradicted: false,
            retry_gap: FIRST_RETRY_GAP,
            remove_at: if verb.is_some() { halfway } else { now },
            removal_tried: false,
        }
    }

    pub fn next_verb(&self) -> Option<(FenceVerb, Time)> {
        self.next_verb
    }

    pub fn remove_at(&self) -> Time {
        self.remove_at
    }

    /// Call while an interface has the address. Returns whether the guard is to remove it now.
    pub fn try_removal(&mut self, now: Time, has_helper: bool) -> bool {
        let is_due = now >= self.remove_at;
        if is_due {
            self.remove_at = now + MAX_RETRY_GAP;
            self.removal_tried = true;
        } else if self.removal_tried && self.next_verb.is_none() && has_helper {
            // The guard failed to remove it, perhaps for lack of CAP_NET_ADMIN, so only the helper can.
            self.next_verb = Some((FenceVerb::DropIp, now + self.retry_gap));
            self.retry_gap = MAX_RETRY_GAP;
        }
        is_due
    }

    pub fn verb_ended(&mut self, now: Time, verb: FenceVerb, ending: Ending, placement: Placement, shared_stack: bool) {
        if !self.removal_tried {
            self.remove_at = now;
        }
        self.dropped |= (verb, ending) == (FenceVerb::DropIp, Ending::Success);
        self.contradicted |= ending == Ending::SaidAlive;
        self.next_verb = match self.next_after(verb, ending, placement, shared_stack) {
            Next::Nothing => None,
            Next::Run(verb) => Some((verb, now)),
            Next::Retry(FenceVerb::Demote) => Some((FenceVerb::Demote, now + MAX_RETRY_GAP)),
            Next::Retry(verb) => {
                let at = now + self.retry_gap;
                self.retry_gap = (self.retry_gap * 2).min(MAX_RETRY_GAP);
                Some((verb, at))
            }
        };
    }

    /// `Nothing` means that the helper has done its part. The kernel must still show no address.
    fn next_after(&self, verb: FenceVerb, ending: Ending, placement: Placement, shared_stack: bool) -> Next {
        use FenceVerb::{Demote, DropIp, IsFloatingIpAlive};
        let kernel_can_tell = (placement == Placement::OnInterface).unless_off(Rule::FenceConfirmed, true);
        match (verb, ending) {
            (Demote, Ending::Success) => Next::Nothing,
            (Demote, _) => Next::Retry(Demote),

            (DropIp, _) if kernel_can_tell => Next::Nothing,
            (DropIp, _) if placement == Placement::Elsewhere && !self.dropped => Next::Retry(DropIp),
            // The check might find another member's address.
            (DropIp, _) if shared_stack => Next::Nothing,
            (DropIp, _) => Next::Run(IsFloatingIpAlive),

            (IsFloatingIpAlive, Ending::SaidDead) => Next::Nothing,
            // Even after a `drop-ip` that failed: most do when there is nothing to drop, and nothing says that there was.
            (IsFloatingIpAlive, Ending::NoSuchVerb) => Next::Nothing,
            (IsFloatingIpAlive, Ending::Failure) if self.dropped && !self.contradicted => Next::Nothing,
            (IsFloatingIpAlive, _) => Next::Retry(DropIp),
        }
    }
}
