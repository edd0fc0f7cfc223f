//! Asking a few hosts the same questions round after round, and what that says of each.
//!
//! An answer improves at once, and worsens only after several rounds. Rounds are counted and not timed, so that a stall
//! of this daemon is not taken for silence.
//!
//! What is known of a host stays when its question changes, or one that is cut off would pass for recovered.
//!
//! A busy server accepts connections slowly. So no further one is opened while a request is waiting there.

use super::attempt::{Attempt, Depth, Question};
use crate::daemon::reactor::Reactor;
use crate::node::Answer;
use crate::time::{Time, ms};
use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const PERIOD: Duration = ms(1000);
const QUICK_PERIOD: Duration = ms(200);
/// The rounds after which an answer worsens.
const TRIES: u32 = 6;
/// A request that its server has yet to answer is left with it for so many rounds.
const PATIENCE: u32 = 40;
/// Rounds stay quick until the core has had time to believe a worse answer.
const QUICK_ROUNDS: u32 = 25;
/// The shadows' port, which a firewall must let through. Any answer there shows that the network works.
const SECOND_PORT: u16 = 9419;

#[derive(Default)]
pub struct Asking {
    targets: Vec<Target>,
    last_round: Time,
}

struct Target {
    question: Question,
    /// One entry for each round, the oldest first.
    attempts: VecDeque<[Option<Attempt>; 2]>,
    /// `None` until it has answered in whole, or had its tries.
    answer: Option<Answer>,
    /// The rounds that have begun since its last whole answer, and since its last of any kind.
    since_whole: u32,
    since_any: u32,
}

impl Asking {
    pub fn answer_to(&self, question: &Question) -> Option<Answer> {
        self.target_of(question)?.answer
    }

    /// The last round has brought no answer of any kind to it.
    pub fn is_silent(&self, question: &Question) -> bool {
        self.target_of(question).is_some_and(|target| target.since_any > 1)
    }

    pub fn forget(&mut self, ip: IpAddr) {
        self.targets.retain(|target| target.question.to.ip() != ip);
    }

    fn target_of(&self, question: &Question) -> Option<&Target> {
        self.targets.iter().find(|target| target.question.to == question.to)
    }

    pub fn read(&mut self) {
        let silent_before = self.targets.iter().filter(|target| target.is_lost()).count();
        self.targets.iter_mut().for_each(Target::read);
        // If one is back the network may be, and it would be unjust to the others not to give them their tries again.
        if self.targets.iter().filter(|target| target.is_lost()).count() < silent_before {
            self.targets.retain(|target| !target.is_lost());
        }
    }

    /// Asks what is new or due. Returns when to call again, if no answer comes sooner.
    pub fn ask(&mut self, reactor: &Reactor, now: Time, questions: &[&Question]) -> Time {
        self.targets.retain_mut(|target| {
            let Some(&question) = questions.iter().find(|new| new.to == target.question.to) else { return false };
            if target.question != *question {
                target.question = question.clone();
                target.attempts.clear();
            }
            true
        });
        if now >= self.next_round() {
            self.last_round = now;
            self.targets.iter_mut().for_each(|target| target.ask(reactor));
        }
        for &question in questions {
            if self.target_of(question).is_none() {
                self.targets.push(Target::begin(reactor, question.clone()));
            }
        }
        self.next_round()
    }

    fn next_round(&self) -> Time {
        let is_in_doubt = |target: &Target| (1..QUICK_ROUNDS).contains(&target.since_whole);
        self.last_round + if self.targets.iter().any(is_in_doubt) { QUICK_PERIOD } else { PERIOD }
    }
}

impl Target {
    fn begin(reactor: &Reactor, question: Question) -> Target {
        let mut target = Target { question, attempts: VecDeque::new(), answer: None, since_whole: 0, since_any: 0 };
        target.ask(reactor);
        target
    }

    fn is_lost(&self) -> bool {
        self.answer == Some(Answer::Nothing)
    }

    /// A question that can't even be sent is one more that goes unanswered.
    fn ask(&mut self, reactor: &Reactor) {
        if self.since_whole >= TRIES {
            self.answer = Some(if self.since_any >= TRIES { Answer::Nothing } else { Answer::HostOnly });
        }
        self.since_whole = self.since_whole.wrapping_add(1);
        if self.since_whole.is_multiple_of(PATIENCE) {
            self.attempts.clear();
        } else if self.attempts.iter_mut().filter_map(|[attempt, _]| attempt.as_mut()).any(Attempt::is_waiting) {
            return;
        } else if self.attempts.len() == TRIES as usize {
            self.attempts.pop_front();
        }
        let to = SocketAddr::new(self.question.to.ip(), SECOND_PORT);
        let knock = (self.since_any > 0).then(|| Question { to, depth: Depth::Knock, ..self.question.clone() });
        let begin = |question: Option<&Question>| Attempt::begin(reactor, question?).ok();
        self.attempts.push_back([begin(Some(&self.question)), begin(knock.as_ref())]);
        self.since_any = self.since_any.saturating_add(1);
    }

    fn read(&mut self) {
        let mut best = Answer::Nothing;
        for [attempt, knock] in &mut self.attempts {
            best = best.max(attempt.as_mut().map_or(Answer::Nothing, Attempt::advance));
            if knock.take_if(|knock| knock.advance() == Answer::Whole).is_some() {
                best = best.max(Answer::HostOnly);
            }
        }
        if best == Answer::Whole {
            self.attempts.clear();
            (self.answer, self.since_whole, self.since_any) = (Some(best), 0, 0);
        } else if best == Answer::HostOnly {
            (self.answer, self.since_any) = (self.answer.map(|answer| answer.max(best)), 0);
        }
    }
}
