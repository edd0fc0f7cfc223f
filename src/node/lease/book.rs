//! Promises given and promises held: why two nodes never hold the address.
//!
//! 1. A node is promised to one node at a time ([`LeaseBook::grant`]), through restarts too ([`LeaseBook::new`]).
//! 2. A lease needs the promises of a majority, and any two majorities share a node ([`LeaseBook::lease`]).
//! 3. A lease ends a fence time before those promises do ([`usable_part`]), and the guard then removes the address.
//! 4. A promise ends early only by a release, which follows a confirmed fence ([`LeaseBook::release`]).
//!
//! The exhaustive check drives this type with every choice of whom to ask and whom to grant. Beyond that
//! choice, its callers must see to four things:
//!
//! - The guard holds only under the lease that this type gives (`review_lease`, `desired_state`).
//! - A verb that can add the address starts only once the guard knows of it, and so can kill it (`Order::Admit`).
//! - `address_gone` is true only after the guard has confirmed its fence (`Service::address_gone`).
//! - [`LeaseBook::runtime_state`] is on file before a message leaves (`Node::write_runtime_state`).

use crate::node::fitness::obstacle::Refusal;
use crate::node::message::{Incarnation, LeaseRequest};
use crate::node::params::{MAX_MEMBERS, NodeId, fence_time};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::stored::RuntimeState;
use crate::time::{Time, ms, short_millis};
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
    let fence = fence_time(promise, fence).unless_off(Rule::FenceTime, Duration::ZERO);
    let drift = (promise / DRIFT_DIVISOR).unless_off(Rule::DriftAllowance, Duration::ZERO);
    promise.saturating_sub(fence + drift)
}

/// The one promise that this node has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Promise {
    /// `None` after a start with no runtime file: it may be anyone, so nobody can be backed.
    to: Option<NodeId>,
    /// The incarnation and highest term of the requests that it answered. A release must name both.
    asked_in: Option<(Incarnation, u64)>,
    until: Time,
    /// A release can't end it before this time. If either node has restarted, a lease from before
    /// the restart may still rest on it, and a release says nothing of that lease.
    unreleasable_until: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeaseBook {
    me: NodeId,
    incarnation: Incarnation,
    /// Of the promises that this node makes.
    length: Duration,
    fence: Option<Duration>,
    promise: Promise,
    /// What a restart must wait: enough for any promise that may be running.
    longest: Duration,
    /// The term in which this node is collecting promises.
    requesting: Option<u64>,
    resigned_term: u64,
    released_term: u64,
    /// The lease that each promise to this node is worth. Sorted by node, this one included.
    backers: Vec<(NodeId, Lease)>,
}

impl LeaseBook {
    /// Starts as if it had just renewed whatever promise it may have made before the restart.
    pub fn new(
        now: Time,
        me: NodeId,
        incarnation: Incarnation,
        length: Duration,
        fence: Option<Duration>,
        runtime: RuntimeState,
    ) -> LeaseBook {
        let longest = length.max(ms(runtime.promise_ms.into()));
        let until = (now + longest).unless_off(Rule::StartupSilence, now);
        LeaseBook {
            me,
            incarnation,
            length,
            fence,
            promise: Promise { to: runtime.promised_to, asked_in: None, until, unreleasable_until: until },
            longest,
            requesting: None,
            resigned_term: 0,
            released_term: 0,
            backers: Vec::new(),
        }
    }

    pub fn set_timing(&mut self, length: Duration, fence: Option<Duration>) {
        self.length = length;
        self.fence = fence;
        self.longest = self.longest.max(length);
    }

    pub fn incarnation(&self) -> Incarnation {
        self.incarnation
    }

    /// Must be on file before a message that follows a change to it is sent.
    pub fn runtime_state(&self) -> RuntimeState {
        RuntimeState { promised_to: self.promise.to, promise_ms: short_millis(self.longest), ..RuntimeState::default() }
    }

    pub fn promise_end(&self) -> Time {
        self.promise.until
    }

    pub fn unreleasable_until(&self) -> Time {
        self.promise.unreleasable_until
    }

    pub fn is_promised_to(&self, now: Time, node: NodeId) -> bool {
        now < self.promise.until && self.promise.to == Some(node)
    }

    /// `address_gone` is about this host. While its own fence is unconfirmed, it helps no other node to the address.
    pub fn may_back(&self, now: Time, node: NodeId, address_gone: bool) -> Result<(), Refusal> {
        if self.is_promised_to(now, node) {
            Ok(())
        } else if (now < self.promise.until).unless_off(Rule::OnePromise, false) {
            Err(self.promise.to.map_or(Refusal::JustStarted, Refusal::Promised))
        } else if node != self.me && !address_gone {
            Err(Refusal::AddressNotGone)
        } else {
            Ok(())
        }
    }

    pub fn may_back_self(&self, now: Time) -> Result<(), Refusal> {
        self.may_back(now, self.me, false)
    }

    /// Promises to back no node but `node`, and returns for how long.
    pub fn grant(
        &mut self,
        now: Time,
        node: NodeId,
        request: LeaseRequest,
        address_gone: bool,
    ) -> Result<Duration, Refusal> {
        self.may_back(now, node, address_gone)?;
        let promise = &mut self.promise;
        if now >= promise.until {
            self.longest = self.length;
            *promise = Promise { to: None, asked_in: None, until: now, unreleasable_until: Time::ZERO };
        }
        let mut term = request.term;
        match promise.asked_in {
            Some((incarnation, earlier)) if incarnation == request.incarnation => term = term.max(earlier),
            // That node has restarted, and its old guard may hold the address on the promise so far.
            Some(_) => {
                promise.unreleasable_until =
                    promise.until.unless_off(Rule::ReleaseNamesIncarnation, promise.unreleasable_until);
            }
            None => {}
        }
        promise.to = Some(node);
        promise.asked_in = Some((request.incarnation, term));
        promise.until = promise.until.max(now + self.length);
        Ok(self.length)
    }

    /// Promises this node to itself, and returns the request to send to the others.
    pub fn request(&mut self, now: Time, term: u64) -> Option<LeaseRequest> {
        if (term <= self.resigned_term).unless_off(Rule::ReleaseIsFinal, false) {
            return None;
        }
        let request = LeaseRequest { incarnation: self.incarnation, term, sent: now };
        let length = self.grant(now, self.me, request, false).ok()?;
        self.requesting = Some(term);
        self.count(now, self.me, request, length);
        Some(request)
    }

    /// Takes in another node's promise. Returns whether it answered a request that still stands.
    pub fn count(&mut self, now: Time, from: NodeId, request: LeaseRequest, promise: Duration) -> bool {
        let Some(term) = self.requesting else { return false };
        let is_ours = request.incarnation == self.incarnation && request.term == term && request.sent <= now;
        if !is_ours.unless_off(Rule::ReplyEchoesRequest, true) {
            return false;
        }
        // The promise began some time after the request was sent, and nobody knows how long after.
        let start = request.sent.unless_off(Rule::LeaseFromSending, now);
        let lease = Lease { until: start + usable_part(promise, self.fence), fence: fence_time(promise, self.fence) };
        match self.backers.binary_search_by_key(&from, |(node, _)| *node) {
            Ok(known) if self.backers[known].1.until < lease.until => self.backers[known].1 = lease,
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
        let mut count = 0;
        for (end, (_, lease)) in ends.iter_mut().zip(backers()) {
            *end = lease.until;
            count += 1;
        }
        ends[..count].sort_unstable();
        let until = ends[count.checked_sub(quorum)?].min(own.until);
        let counted = backers().filter(|(_, lease)| lease.until >= until);
        Some(Lease { until, fence: counted.map(|(_, lease)| lease.fence).min()? })
    }

    pub fn forget_all_but(&mut self, keep: &[NodeId]) {
        self.backers.retain(|(node, _)| *node == self.me || keep.contains(node));
    }

    /// Gives up the lease, or the attempt at one, for this term and all before it.
    pub fn resign(&mut self) {
        self.resigned_term = self.resigned_term.max(self.requesting.take().unwrap_or(0));
        self.backers.clear();
    }

    /// The term to release, once, as soon as that is safe after resigning.
    pub fn release(&mut self, address_gone: bool) -> Option<u64> {
        if !address_gone.unless_off(Rule::ReleaseAfterFence, true) || self.released_term == self.resigned_term {
            return None;
        }
        self.released_term = self.resigned_term;
        self.accept_release(self.me, self.incarnation, self.released_term);
        Some(self.released_term)
    }

    /// Returns whether this ended a promise, or part of one.
    pub fn accept_release(&mut self, from: NodeId, incarnation: Incarnation, term: u64) -> bool {
        let promise = &mut self.promise;
        let Some((asked_by, asked_in)) = promise.asked_in else { return false };
        let ends = promise.to == Some(from)
            && (asked_by == incarnation).unless_off(Rule::ReleaseNamesIncarnation, true)
            && (asked_in <= term).unless_off(Rule::ReleaseNamesTerm, true);
        if ends {
            promise.asked_in = None;
            promise.until = promise.unreleasable_until;
        }
        ends
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, node};

    fn book(me: u8, promised_to: Option<NodeId>) -> LeaseBook {
        LeaseBook::new(at(0), node(me), me.into(), ms(400), None, RuntimeState { promised_to, ..Default::default() })
    }

    #[test]
    fn after_a_start_only_the_node_on_file_is_backed() {
        assert_eq!(book(0, None).may_back(at(399), node(1), true), Err(Refusal::JustStarted));
        assert_eq!(book(0, Some(node(1))).may_back(at(1), node(1), true), Ok(()));
        assert_eq!(book(0, Some(node(1))).may_back(at(399), node(2), true), Err(Refusal::Promised(node(1))));
        assert_eq!(book(0, None).may_back(at(400), node(2), true), Ok(()));
        assert_eq!(book(0, None).may_back(at(400), node(2), false), Err(Refusal::AddressNotGone));
    }

    #[test]
    fn a_lease_runs_from_the_request_and_leaves_time_for_the_fence() {
        let mut leader = book(0, None);
        let members = [0, 1, 2].map(node);
        let request = leader.request(at(1000), 1).unwrap();
        assert_eq!(leader.lease(&members, 2), None);
        assert!(leader.count(at(1200), node(1), request, ms(400)));
        assert_eq!(leader.lease(&members, 2), Some(Lease { until: at(1290), fence: ms(100) }));
    }

    #[test]
    fn a_release_follows_the_fence_and_frees_the_voter() {
        let mut leader = book(0, None);
        let mut voter = book(1, None);
        voter.grant(at(1000), node(0), leader.request(at(1000), 1).unwrap(), true).unwrap();
        leader.resign();
        assert_eq!((leader.release(false), leader.release(true), leader.release(true)), (None, Some(1), None));
        assert!(!voter.accept_release(node(0), 99, 1));
        assert!(voter.accept_release(node(0), 0, 1));
        assert_eq!(voter.may_back(at(1001), node(2), true), Ok(()));
        assert_eq!(leader.request(at(1001), 1), None);
    }
}
