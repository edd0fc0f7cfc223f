//! What the checks find. Those that may have to wait for a server, a disk or another host all run at once.

use crate::ctl::output::Output;
use crate::sys::{self, Job};
use crate::time::{Time, ms};
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::time::Duration;

/// For a check that would wait for ever for a frozen server, a hanging disk or a resolver.
const PATIENCE: Duration = ms(3000);
/// For one with timeouts of its own, which give a better finding than this would.
const BACKSTOP: Duration = ms(15_000);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    level: Level,
    text: String,
}

/// A check that runs in a process of its own.
struct Pending {
    /// Where its findings belong among the others.
    place: usize,
    subject: String,
    started: Time,
    limit: Duration,
    job: Job<Vec<Finding>>,
}

#[derive(Default)]
pub struct Findings {
    all: Vec<Finding>,
    pending: Vec<Pending>,
}

impl Findings {
    pub fn ok(&mut self, text: impl Display) {
        self.add(Level::Ok, text);
    }

    pub fn warning(&mut self, text: impl Display) {
        self.add(Level::Warning, text);
    }

    pub fn problem(&mut self, text: impl Display) {
        self.add(Level::Problem, text);
    }

    fn add(&mut self, level: Level, text: impl Display) {
        // `#` prints an error with its causes.
        self.all.push(Finding { level, text: format!("{text:#}") });
    }

    /// Starts `check`, whose findings [`Findings::gather`] puts in this place.
    pub fn meanwhile(&mut self, subject: impl Display, check: impl FnOnce(&mut Findings)) {
        self.start(subject.to_string(), PATIENCE, check);
    }

    /// The same for a check of the network, which has timeouts of its own.
    pub fn probe(&mut self, subject: impl Display, check: impl FnOnce(&mut Findings)) {
        self.start(subject.to_string(), BACKSTOP, check);
    }

    fn start(&mut self, subject: String, limit: Duration, check: impl FnOnce(&mut Findings)) {
        let mut job = Job::default();
        let work = || {
            let mut found = Findings::default();
            check(&mut found);
            found.all
        };
        match job.start(c"uraft-doctor", work) {
            Ok(()) => self.pending.push(Pending { place: self.all.len(), subject, started: sys::now(), limit, job }),
            Err(error) => self.problem(format!("cannot check {subject}: {error}")),
        }
    }

    /// Waits for the checks that have been started. One that takes too long has found a problem.
    pub fn gather(&mut self) {
        for Pending { place, subject, started, limit, mut job } in std::mem::take(&mut self.pending).into_iter().rev() {
            let text = format!("cannot check {subject}: no answer within {} s", limit.as_secs());
            let found = job.result_by(started + limit).unwrap_or_else(|| vec![Finding { level: Level::Problem, text }]);
            self.all.splice(place..place, found);
        }
    }

    /// Returns whether there is a problem.
    pub fn tell(&self, out: &mut Output) -> bool {
        for Finding { level, text } in &self.all {
            out.say(match level {
                Level::Ok => format!("ok       {text}"),
                Level::Warning => format!("warning  {text}"),
                Level::Problem => format!("PROBLEM  {text}"),
            });
        }
        let count = |level| self.all.iter().filter(|finding| finding.level == level).count();
        let (problems, warnings) = (count(Level::Problem), count(Level::Warning));
        out.say(format!("Problems: {problems}. Warnings: {warnings}."));
        out.fact("findings", &self.all);
        out.fact("problems", problems);
        out.fact("warnings", warnings);
        problems > 0
    }
}
