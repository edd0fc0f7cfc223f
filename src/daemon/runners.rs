//! `leil-uraftctl run` clients. Each fences its own command; a release waits for all of them.

use super::control::{ClientId, Control};
use crate::control::Response;
use crate::node::Lease;
use crate::time::Time;

struct Runner {
    client: ClientId,
    lease_sent: Option<Lease>,
    stops: u64,
    /// Unless it says so sooner, its command is gone by this time.
    gone_by: Time,
}

#[derive(Default)]
pub struct Runners(Vec<Runner>);

impl Runners {
    pub fn add(&mut self, client: ClientId) {
        if self.0.iter().all(|runner| runner.client != client) {
            self.0.push(Runner { client, lease_sent: None, stops: 0, gone_by: Time::ZERO });
        }
    }

    pub fn tell(&mut self, now: Time, control: &mut Control, lease: Option<Lease>) {
        self.0.retain(|runner| control.is_connected(runner.client) || now < runner.gone_by);
        for runner in self.0.iter_mut().filter(|runner| runner.lease_sent != lease) {
            runner.lease_sent = lease;
            match lease {
                Some(Lease { until, fence }) if control.send(runner.client, &Response::Lease { until, fence }) => {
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

    pub fn stopped(&mut self, client: ClientId, id: u64) {
        let answers =
            |runner: &&mut Runner| runner.client == client && runner.lease_sent.is_none() && runner.stops == id;
        if let Some(runner) = self.0.iter_mut().find(answers) {
            runner.gone_by = Time::ZERO;
        }
    }

    pub fn all_gone_by(&self) -> Time {
        self.0.iter().map(|runner| runner.gone_by).max().unwrap_or_default()
    }
}
