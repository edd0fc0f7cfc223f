//! `leil-uraftctl run` clients. Each fences its own command; a release waits for all of them.

use super::control::{ClientId, Control};
use crate::control::Response;
use crate::daemon::timers::{Timer, Wheel};
use crate::node::{Jobs, Lease};
use crate::time::{Time, ms};
use std::time::Duration;

/// For a `run` that has been stopped to be started again, before the master moves for lack of it.
const RESTART_TIME: Duration = ms(3000);
/// One that has given up counts longer, since the other nodes may be about to start theirs.
const FAILURE_MEMORY: Duration = ms(30_000);

struct Runner {
    client: ClientId,
    /// With whether to wind down.
    lease_sent: Option<(Lease, bool)>,
    job: Jobs,
    stops: u64,
    /// Unless it says so sooner, its command is gone by this time.
    gone_by: Time,
}

impl Runner {
    /// On a master, once it has disconnected.
    fn remembered_until(&self) -> Time {
        match self.job {
            Jobs { finished: true, .. } => Time::NEVER,
            Jobs { failing: true, .. } => self.gone_by + FAILURE_MEMORY,
            _ => self.gone_by + RESTART_TIME,
        }
    }
}

#[derive(Default)]
pub struct Runners {
    all: Vec<Runner>,
    /// The guard has ended the hold with this number, and the node has yet to be told.
    fenced: Option<u64>,
}

impl Runners {
    pub fn add(&mut self, control: &Control, client: ClientId) {
        for runner in self.all.iter_mut().filter(|runner| !control.is_connected(runner.client)) {
            runner.job = Jobs::default();
        }
        if self.all.iter().all(|runner| runner.client != client) {
            self.all.push(Runner { client, lease_sent: None, job: Jobs::default(), stops: 0, gone_by: Time::ZERO });
        }
    }

    pub fn tell(&mut self, now: Time, control: &mut Control, lease: Option<Lease>, wind_down: bool) {
        let lease = lease.filter(|_| self.fenced.is_none()).map(|lease| (lease, wind_down));
        let counts = |runner: &Runner| now < runner.gone_by || (lease.is_some() && now < runner.remembered_until());
        self.all.retain(|runner| control.is_connected(runner.client) || counts(runner));
        for runner in self.all.iter_mut().filter(|runner| runner.lease_sent != lease) {
            runner.lease_sent = lease;
            match lease {
                Some((Lease { until, fence }, _))
                    if control.send(runner.client, &Response::Lease { until, fence, wind_down }) =>
                {
                    runner.gone_by = runner.gone_by.max(until + fence);
                }
                Some(_) => {}
                None => {
                    runner.stops += 1;
                    control.send(runner.client, &Response::Stop { id: runner.stops });
                }
            }
        }
    }

    pub fn note_job(&mut self, client: ClientId, job: Jobs) {
        if let Some(runner) = self.all.iter_mut().find(|runner| runner.client == client) {
            runner.job = job;
        }
    }

    pub fn jobs(&self) -> Option<Jobs> {
        let any = |holds: fn(Jobs) -> bool| self.all.iter().any(|runner| holds(runner.job));
        (!self.all.is_empty()).then(|| Jobs {
            running: any(|job| job.running),
            failing: any(|job| job.failing),
            finished: !any(|job| !job.finished),
        })
    }

    pub fn stopped(&mut self, client: ClientId, id: u64) {
        let answers =
            |runner: &&mut Runner| runner.client == client && runner.lease_sent.is_none() && runner.stops == id;
        if let Some(runner) = self.all.iter_mut().find(answers) {
            runner.gone_by = Time::ZERO;
        }
    }

    pub fn note_fence(&mut self, generation: u64) {
        self.fenced = self.fenced.max(Some(generation));
    }

    /// The hold that the guard has ended, once every command has stopped too.
    pub fn take_fence(&mut self, now: Time, timers: &mut Wheel) -> Option<u64> {
        let all_gone_by = self.fenced.and(self.all.iter().map(|runner| runner.gone_by).max()).unwrap_or_default();
        if now < all_gone_by {
            timers.set(Timer::Runners, all_gone_by);
            return None;
        }
        self.fenced.take()
    }
}
