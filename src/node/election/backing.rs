//! Promises given and promises held: all that "one master" rests on.
//!
//! The rest of the election only decides whom to ask and whom to grant. The exhaustive check
//! drives this type with every such policy.

use crate::node::message::{Refusal, Ticket};
use crate::node::params::{MAX_MEMBERS, NodeId};
use crate::node::rule::Rule;
use crate::node::stored::Note;
use crate::time::{Time, millis, ms};
use std::time::Duration;

/// Two clocks that are each off by 1% differ by a little over 2%; this allows 2.5%.
const DRIFT_DIVISOR: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub until: Time,
    /// How long the fence may take after that.
    pub fence: Duration,
}

/// How much lease a promise is worth.
pub fn usable_part(promise: Duration, fence: Option<Duration>) -> Duration {
    let fence = if Rule::FenceTime.applies() { fence.unwrap_or(promise / 4) } else { Duration::ZERO };
    let drift = if Rule::DriftAllowance.applies() { promise / DRIFT_DIVISOR } else { Duration::ZERO };
    promise.saturating_sub(fence + drift)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Promise {
    /// `None` after a start with no runtime file: it may be anyone, so nobody can be backed.
    holder: Option<NodeId>,
    /// The holder's start and highest term under which it was made.
    under: Option<(u64, u64)>,
    until: Time,
    /// The part made under another start of either node, which no release ends.
    firm_until: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Backing {
    me: NodeId,
    start: u64,
    length: Duration,
    fence: Option<Duration>,
    promise: Promise,
    /// What a restart must wait: enough for any promise that may be running.
    longest: Duration,
    /// The term in which this node is collecting promises.
    soliciting: Option<u64>,
    resigned_term: u64,
    released_term: u64,
    /// Sorted by node, this one included.
    backers: Vec<(NodeId, Lease)>,
}

impl Backing {
    pub fn new(now: Time, me: NodeId, start: u64, length: Duration, fence: Option<Duration>, note: Note) -> Backing {
        let longest = length.max(ms(note.promise_ms.into()));
        let until = if Rule::StartupSilence.applies() { now + longest } else { now };
        Backing {
            me,
            start,
            length,
            fence,
            promise: Promise { holder: note.backed, under: None, until, firm_until: until },
            longest,
            soliciting: None,
            resigned_term: 0,
            released_term: 0,
            backers: Vec::new(),
        }
    }

    pub fn set_timing(&mut self, length: Duration, fence: Option<Duration>) {
        (self.length, self.fence, self.longest) = (length, fence, self.longest.max(length));
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    /// Must be on file before a message that follows a change to it is sent.
    pub fn note(&self) -> Note {
        let promise_ms = millis(self.longest).try_into().unwrap_or(u32::MAX);
        Note { backed: self.promise.holder, promise_ms, promoted: false }
    }

    pub fn promise_end(&self) -> Time {
        self.promise.until
    }

    /// Until when a release would not free this node.
    pub fn firm_until(&self) -> Time {
        self.promise.firm_until
    }

    pub fn is_promised_to(&self, now: Time, node: NodeId) -> bool {
        now < self.promise.until && self.promise.holder == Some(node)
    }

    pub fn may_back(&self, now: Time, node: NodeId, address_gone: bool) -> Result<(), Refusal> {
        if self.is_promised_to(now, node) {
            Ok(())
        } else if now < self.promise.until && Rule::OnePromise.applies() {
            Err(self.promise.holder.map_or(Refusal::JustStarted, Refusal::Promised))
        } else if node != self.me && !address_gone {
            Err(Refusal::AddressNotGone)
        } else {
            Ok(())
        }
    }

    /// Promises to back no node but `node`, and returns for how long.
    pub fn grant(&mut self, now: Time, node: NodeId, ticket: Ticket, address_gone: bool) -> Result<Duration, Refusal> {
        self.may_back(now, node, address_gone)?;
        let promise = &mut self.promise;
        if now >= promise.until {
            self.longest = self.length;
            *promise = Promise { holder: Some(node), under: None, until: now, firm_until: Time::ZERO };
        }
        promise.holder = Some(node);
        promise.under = match promise.under {
            Some((start, term)) if start == ticket.start => Some((start, term.max(ticket.term))),
            earlier => {
                if earlier.is_some() && Rule::ReleaseNamesStart.applies() {
                    promise.firm_until = promise.until;
                }
                Some((ticket.start, ticket.term))
            }
        };
        promise.until = promise.until.max(now + self.length);
        Ok(self.length)
    }

    /// Promises this node to itself, and returns the ticket with which to ask the others.
    pub fn solicit(&mut self, now: Time, term: u64) -> Option<Ticket> {
        if term <= self.resigned_term && Rule::ReleaseIsFinal.applies() {
            return None;
        }
        let ticket = Ticket { start: self.start, term, sent: now };
        let length = self.grant(now, self.me, ticket, false).ok()?;
        self.soliciting = Some(term);
        self.count(now, self.me, ticket, length);
        Some(ticket)
    }

    /// Takes in another node's promise. Returns whether it answered a request that still stands.
    pub fn count(&mut self, now: Time, from: NodeId, ticket: Ticket, promise: Duration) -> bool {
        let echoes = ticket.start == self.start && Some(ticket.term) == self.soliciting && ticket.sent <= now;
        if self.soliciting.is_none() || (!echoes && Rule::ReplyEchoesStartAndTerm.applies()) {
            return false;
        }
        let from_time = if Rule::LeaseFromSending.applies() { ticket.sent } else { now };
        let until = from_time + usable_part(promise, self.fence);
        let lease = Lease { until, fence: self.fence.unwrap_or(promise / 4) };
        match self.backers.binary_search_by_key(&from, |(node, _)| *node) {
            Ok(known) if self.backers[known].1.until < until => self.backers[known].1 = lease,
            Ok(_) => {}
            Err(place) => self.backers.insert(place, (from, lease)),
        }
        true
    }

    /// The lease that `quorum` members' promises give, this node's among them. It may have run out.
    pub fn lease(&self, members: &[NodeId], quorum: usize) -> Option<Lease> {
        let backers = || self.backers.iter().filter(|(node, _)| members.contains(node));
        let own = backers().find(|(node, _)| *node == self.me)?.1;
        let mut ends = [Time::ZERO; MAX_MEMBERS];
        let count = ends.iter_mut().zip(backers()).map(|(end, (_, lease))| *end = lease.until).count();
        ends[..count].sort_unstable();
        let until = ends[count.checked_sub(quorum)?].min(own.until);
        let counted = backers().filter(|(_, lease)| lease.until >= until);
        Some(Lease { until, fence: counted.map(|(_, lease)| lease.fence).min()? })
    }

    pub fn forget_all_but(&mut self, keep: impl Fn(NodeId) -> bool) {
        self.backers.retain(|(node, _)| keep(*node));
    }

    /// Gives up the lease, or the attempt at one, for this term and all before it.
    pub fn resign(&mut self) {
        self.resigned_term = self.resigned_term.max(self.soliciting.take().unwrap_or(0));
        self.backers.clear();
    }

    /// The term to release, once, as soon as that is safe after resigning.
    pub fn release(&mut self, address_gone: bool) -> Option<u64> {
        let fenced = address_gone || !Rule::ReleaseAfterFence.applies();
        if !fenced || self.released_term == self.resigned_term {
            return None;
        }
        self.released_term = self.resigned_term;
        self.accept_release(self.me, self.start, self.released_term);
        Some(self.released_term)
    }

    /// Returns whether this ended a promise, or part of one.
    pub fn accept_release(&mut self, from: NodeId, start: u64, term: u64) -> bool {
        let promise = &mut self.promise;
        let covered = promise.under.is_some_and(|(promised_start, promised_term)| {
            (promised_start == start || !Rule::ReleaseNamesStart.applies())
                && (promised_term <= term || !Rule::ReleaseNamesTerm.applies())
        });
        let ends = covered && promise.holder == Some(from);
        if ends {
            (promise.under, promise.until) = (None, promise.firm_until);
        }
        ends
    }
}
