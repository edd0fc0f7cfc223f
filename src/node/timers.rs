//! When the node next has something to do.
//!
//! The times themselves are state, in the part or role that they belong to. After every step each
//! part enters its own here, so a timer can't outlive its cause. A wait that is not listed, such as
//! for a silent peer, is looked at again with the next heartbeat, or at rest with one of the next few.

use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    Hello,
    /// The promise that this node has made, to its leader or anyone else, ends.
    PromiseEnd,
    /// So does the part of it that dates from before a restart of either node, and that no release ends.
    BindingPromiseEnd,
    /// A few heartbeats are missing, so a follower reads its version in case of an election.
    MissedHeartbeats,
    /// A leader that this node could not back has fallen silent.
    UnbackedLeader,
    /// A node with no leader says so again, or asks for pre-votes again.
    LeaderlessCall,
    /// The pause after a lost election ends, or the wait for a node that may be fresher.
    MayStand,
    VoteRequest,
    /// A candidate has had no majority for too long, or a winner no lease.
    ElectionTimeout,
    Heartbeat,
    LeaseEnd,
    /// A master without a lease is demoted.
    GraceEnd,
    LegacyGraceEnd,
    HandoverStalled,
    LogReason,
    Probe,
    AddressCheck,
    CarrierLost,
    SlowPromotion,
    PromotionBackoff,
    Restart,
    QuickStop,
    Store,
}

pub struct Timers {
    now: Time,
    deadlines: [Time; Timer::Store as usize + 1],
}

impl Timers {
    pub fn new(now: Time) -> Timers {
        Timers { now, deadlines: [Time::NEVER; _] }
    }

    /// A deadline that has passed was seen by the step that has just ended, and is ignored.
    pub fn set(&mut self, timer: Timer, deadline: Time) {
        if deadline > self.now {
            self.set_due(timer, deadline);
        }
    }

    /// For work that is still to be done, even if its time has passed.
    pub fn set_due(&mut self, timer: Timer, deadline: Time) {
        let slot = &mut self.deadlines[timer as usize];
        *slot = deadline.max(self.now).min(*slot);
    }

    pub fn get(&self, timer: Timer) -> Time {
        self.deadlines[timer as usize]
    }

    pub fn next_but(&self, timer: Timer) -> Time {
        let (before, from) = self.deadlines.split_at(timer as usize);
        before.iter().chain(&from[1..]).copied().min().unwrap_or(Time::NEVER)
    }

    pub fn next(&self) -> Time {
        self.deadlines.iter().copied().min().unwrap_or(Time::NEVER)
    }
}
