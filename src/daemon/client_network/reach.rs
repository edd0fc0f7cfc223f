//! Whom to ask on the clients' network, and what to make of the answers. No I/O.
//!
//! The core holds it against a node that it reaches less than a peer. But members may be on different segments, or
//! know different hosts, so such a result is reported only where it shows a fault: see [`Survey::is_shown_up_by`].

use super::witnesses::Witnesses;
use crate::address::{Answer, Mac, Question};
use crate::node::{ClientLink, NodeId, Reach};
use crate::time::{Time, ms};
use std::net::IpAddr;
use std::time::Duration;

const PERIOD: Duration = ms(500);
const QUICK_PERIOD: Duration = ms(100);
/// The quick rounds after a missing answer. With two periods before them, a loss is known within 1.5 s.
const ROUNDS_OF_DOUBT: u8 = 5;
/// The quick rounds when a peer does better, which last about as long as the core waits.
const ROUNDS_TO_CATCH_UP: u8 = 12;
const WITNESSES_PER_ROUND: usize = 1;
const WITNESSES_PER_QUICK_ROUND: usize = 4;

/// What a peer says of itself.
#[derive(Clone, Copy)]
pub struct Member {
    pub id: NodeId,
    pub link: Option<ClientLink>,
    pub reach: Option<Reach>,
    /// `None` while its daemon is silent.
    pub heard_at: Option<Time>,
}

struct Known {
    said: Member,
    /// The last that it published. Its kernel goes on answering while its daemon restarts.
    link: ClientLink,
    asked_for: IpAddr,
    is_in_subnet: bool,
    has_answered: bool,
}

#[derive(Default)]
pub struct Survey {
    members: Vec<Known>,
    reach: Option<Reach>,
    changed_at: Time,
    /// For how many rounds the answers have fallen short of `reach`, and the best of them.
    doubt: Option<(u8, Reach)>,
    quick_rounds: u8,
    is_shown_up: bool,
    last_witness: Option<Answer>,
    witness_is_common: bool,
    turn: usize,
    knows_common_witnesses: bool,
    knows_witnesses: bool,
}

impl Survey {
    pub fn set_members(
        &mut self,
        members: impl Iterator<Item = Member>,
        has_address: bool,
        is_in_subnet: impl Fn(IpAddr) -> bool,
    ) {
        let before = std::mem::take(&mut self.members);
        for said in members {
            let known = before.iter().find(|known| known.said.id == said.id);
            let Some(link) = said.link.or(known.map(|known| known.link)) else { continue };
            // Linux answers for any of its addresses on any link. A host that is booting must not be asked for
            // the link's own from 0.0.0.0.
            let asked_for = link.address.filter(|_| has_address || said.heard_at.is_some()).unwrap_or(said.id.ip());
            // Every IPv6 link has the same local prefix.
            let is_telling = |ip: &IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
            self.members.push(Known {
                said,
                link,
                asked_for,
                is_in_subnet: link.address.filter(is_telling).is_some_and(&is_in_subnet),
                has_answered: known.is_some_and(|known| known.has_answered && known.link.address == link.address),
            });
        }
    }

    pub fn is_member(&self, ip: IpAddr) -> bool {
        self.members.iter().any(|known| known.said.id.ip() == ip || known.link.address == Some(ip))
    }

    pub fn take_answers(&mut self, now: Time, answers: &[Answer], witnesses: &Witnesses) {
        let mut found = Reach::Nobody;
        let asked = self.usable(witnesses);
        let was_asked = |ip| asked.contains(&ip) || self.last_witness.is_some_and(|last| last.ip == ip);
        let answered = answers.iter().filter(|answer| was_asked(answer.ip) && !self.is_member(answer.ip));
        if let Some(&witness) = answered.max_by_key(|answer| witnesses.common.contains(&answer.ip)) {
            self.last_witness = Some(witness);
            self.witness_is_common = witnesses.common.contains(&witness.ip);
            found = Reach::OtherHosts;
        }
        for known in &mut self.members {
            if answers.iter().any(|answer| answer.ip == known.asked_for) {
                known.has_answered = true;
                found = Reach::Members;
            }
        }
        self.knows_common_witnesses = !witnesses.common.is_empty();
        self.knows_witnesses = !asked.is_empty();
        self.settle(now, found);
        let is_shown_up = self.better_off().any(|known| self.is_shown_up_by(known));
        let is_news = is_shown_up && !self.is_shown_up;
        self.quick_rounds = if is_news { ROUNDS_TO_CATCH_UP } else { self.quick_rounds.saturating_sub(1) };
        self.is_shown_up = is_shown_up;
    }

    /// The reach rises with one answer, and falls only after many questions.
    fn settle(&mut self, now: Time, found: Reach) {
        let (rounds, best) = self.doubt.take().map_or((0, found), |(rounds, best)| (rounds + 1, best.max(found)));
        if self.members.is_empty() {
            self.reach = None;
        } else if best < self.reach.unwrap_or(Reach::Members) && rounds < ROUNDS_OF_DOUBT {
            self.doubt = Some((rounds, best));
        } else if self.reach != Some(best) {
            self.reach = Some(best);
            self.changed_at = now;
        }
    }

    /// Only while no member answers, and one is there to be compared with.
    pub fn needs_witnesses(&self) -> bool {
        let is_rival = |known: &Known| known.said.heard_at.is_some() && (known.has_answered || known.is_in_subnet);
        !self.hears_members() && self.members.iter().any(is_rival)
    }

    fn hears_members(&self) -> bool {
        self.reach == Some(Reach::Members) && self.doubt.is_none()
    }

    /// Until a member has answered, the network may pass only some probes, and then a neighbour that only
    /// this host knows would make it look better than the others.
    fn usable(&self, witnesses: &Witnesses) -> Vec<IpAddr> {
        let has_met = self.members.iter().any(|known| known.has_answered);
        witnesses.common.iter().chain(witnesses.neighbours.iter().filter(|_| has_met)).copied().collect()
    }

    pub fn questions(&mut self, witnesses: &Witnesses) -> Vec<Question> {
        let mut questions = Vec::new();
        for known in &self.members {
            let question = Question { ip: known.asked_for, to: Some(Mac(known.link.mac)) };
            questions.push(question);
            if self.is_quick() {
                // The broadcast finds one whose MAC address has just changed.
                questions.extend([question, Question { to: None, ..question }]);
            }
        }
        if self.needs_witnesses() {
            questions.extend(self.last_witness.map(|last| Question { ip: last.ip, to: Some(last.from) }));
            let count = match self.reach {
                _ if self.is_quick() => WITNESSES_PER_QUICK_ROUND,
                Some(Reach::OtherHosts) if self.witness_is_common => 0,
                _ => WITNESSES_PER_ROUND,
            };
            let all = self.usable(witnesses);
            questions.extend(all.iter().cycle().skip(self.turn).take(count).map(|&ip| Question { ip, to: None }));
            self.turn = (self.turn + count) % all.len().max(1);
        }
        questions
    }

    fn is_quick(&self) -> bool {
        self.doubt.is_some() || (self.is_shown_up && self.quick_rounds > 0)
    }

    pub fn period(&self) -> Duration {
        if self.is_quick() { QUICK_PERIOD } else { PERIOD }
    }

    /// What to tell the core.
    pub fn verdict(&self) -> Option<Reach> {
        self.reach.filter(|_| self.is_shown_up || self.better_off().next().is_none())
    }

    fn better_off(&self) -> impl Iterator<Item = &Known> {
        self.members
            .iter()
            .filter(|known| self.reach.is_some() && known.said.heard_at.is_some() && known.said.reach > self.reach)
    }

    /// Whether it is this node's fault that it reaches less than `better`.
    fn is_shown_up_by(&self, better: &Known) -> bool {
        // Followers hear from each other once a second, so its word may date from before a failure of all.
        let is_current = better.said.heard_at >= Some(self.changed_at - QUICK_PERIOD);
        let should_do_as_well = if better.has_answered {
            better.said.reach == Some(Reach::Members) || self.knows_witnesses
        } else {
            // As when this node has started with its network dead.
            better.is_in_subnet && self.reach == Some(Reach::Nobody) && self.knows_common_witnesses
        };
        // It may be the other members that have lost the router and the clients, together.
        let reaches_clients = self.reach == Some(Reach::OtherHosts) && self.witness_is_common;
        is_current && should_do_as_well && !reaches_clients
    }
}

#[cfg(test)]
mod tests;
