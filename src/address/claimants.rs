//! The other hosts that answer for a floating IP, and which of them are strangers. No I/O.
//!
//! One that also answers for a member's own address is that member, whichever daemon it runs, or else a proxy that
//! answers for everybody, as in some clouds. Neither is a stranger.

use super::interfaces::Mac;
use super::prober::{Answer, Question};
use std::net::IpAddr;

const MAX_CLAIMANTS: usize = 8;
/// Gives a member a few chances to show that it is one.
const ANSWERS_TO_CONFIRM: u8 = 4;
const SILENT_ROUNDS_TO_FORGET: u8 = 8;

pub struct Claimants {
    floating: IpAddr,
    all: Vec<Claimant>,
}

struct Claimant {
    mac: Mac,
    is_member: bool,
    answers: u8,
    silent_rounds: u8,
}

impl Claimants {
    pub fn of(floating: IpAddr) -> Claimants {
        Claimants { floating, all: Vec::new() }
    }

    /// Takes the answers to the last round's questions, and returns the next. `members` are the others' addresses.
    pub fn round(&mut self, answers: &[Answer], members: &[IpAddr], is_known: impl Fn(Mac) -> bool) -> Vec<Question> {
        for answer in answers.iter().filter(|answer| answer.ip == self.floating) {
            if self.all.len() < MAX_CLAIMANTS && self.all.iter().all(|claimant| claimant.mac != answer.from) {
                self.all.push(Claimant { mac: answer.from, is_member: false, answers: 0, silent_rounds: 0 });
            }
        }
        let mut questions = vec![Question { ip: self.floating, to: None }];
        for claimant in &mut self.all {
            let mac = claimant.mac;
            let claims = |ip: &IpAddr| answers.contains(&Answer { ip: *ip, from: mac });
            claimant.is_member |= is_known(mac) || members.iter().any(claims);
            if claims(&self.floating) {
                claimant.answers = claimant.answers.saturating_add(1);
                claimant.silent_rounds = 0;
            } else {
                claimant.silent_rounds += 1;
            }
            if !claimant.is_member {
                questions.extend(members.iter().map(|&ip| Question { ip, to: Some(mac) }));
            }
        }
        self.all.retain(|claimant| claimant.silent_rounds < SILENT_ROUNDS_TO_FORGET);
        questions
    }

    pub fn strangers(&self) -> impl Iterator<Item = Mac> {
        let is_stranger = |claimant: &&Claimant| !claimant.is_member && claimant.answers >= ANSWERS_TO_CONFIRM;
        self.all.iter().filter(is_stranger).map(|claimant| claimant.mac)
    }

    pub fn include_a_member(&self) -> bool {
        self.all.iter().any(|claimant| claimant.is_member)
    }

    /// More rounds would change nothing, unless a host comes or goes.
    pub fn are_settled(&self) -> bool {
        let is_confirmed = |claimant: &Claimant| claimant.answers >= ANSWERS_TO_CONFIRM && claimant.silent_rounds == 0;
        self.all.iter().all(|claimant| claimant.is_member || is_confirmed(claimant))
    }

    pub fn warning(&self, stranger: Mac) -> String {
        format!(
            "a host outside the cluster, with the MAC address {stranger}, answers for the floating IP {}, so clients \
             may reach it instead of the master",
            self.floating
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(last: u8, host: u8) -> Answer {
        Answer { ip: [192, 0, 2, last].into(), from: Mac([host; 6]) }
    }

    fn strangers_after(claimants: &mut Claimants, rounds: usize, answers: &[Answer]) -> Vec<u8> {
        for _ in 0..rounds {
            claimants.round(answers, &[[192, 0, 2, 1].into()], |mac| mac == Mac([2; 6]));
        }
        claimants.strangers().map(|mac| mac.0[0]).collect()
    }

    #[test]
    fn only_a_host_that_keeps_answering_and_is_no_member_is_a_stranger() {
        let mut claimants = Claimants::of([192, 0, 2, 100].into());
        let answers = [answer(100, 1), answer(1, 1), answer(100, 2), answer(100, 9), answer(50, 8)];
        assert!(strangers_after(&mut claimants, 3, &answers).is_empty());
        assert_eq!(strangers_after(&mut claimants, 1, &answers), [9]);
        assert_eq!(strangers_after(&mut claimants, 7, &[]), [9]);
        assert!(strangers_after(&mut claimants, 1, &[]).is_empty());
    }

    #[test]
    fn a_crowd_is_cut_short() {
        let crowd: Vec<_> = (10..200).map(|host| answer(100, host)).collect();
        assert_eq!(strangers_after(&mut Claimants::of([192, 0, 2, 100].into()), 300, &crowd).len(), 8);
    }
}
