//! Resolving host names in worker processes: until each has an address, and again on request.

use crate::config::Endpoint;
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::node::NodeId;
use crate::sys::{self, Job, resolve};
use crate::time::{Time, ms};
use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

const RETRY_PERIOD: Duration = ms(1000);
const REPEAT_PERIOD: Duration = ms(2000);

struct Name {
    /// The last answer. It stays while later lookups fail.
    address: Option<IpAddr>,
    lookup: Lookup,
    has_failed: bool,
}

enum Lookup {
    Due(Time),
    Running(Job<Result<IpAddr, String>>),
    Done(Time),
}

pub struct Names(BTreeMap<String, Name>);

impl Names {
    pub fn new<'a>(hosts: impl Iterator<Item = &'a String>) -> Names {
        let begin = |host: &String| {
            let address = resolve::literal(host);
            let lookup = if address.is_some() { Lookup::Done(Time::NEVER) } else { Lookup::Due(Time::ZERO) };
            Name { address, lookup, has_failed: false }
        };
        Names(hosts.map(|host| (host.clone(), begin(host))).collect())
    }

    /// For a name that was looked up elsewhere.
    pub fn insert(&mut self, host: &str, ip: IpAddr) {
        let at = if resolve::literal(host).is_some() { Time::NEVER } else { sys::now() };
        self.0.insert(host.to_owned(), Name { address: Some(ip), lookup: Lookup::Done(at), has_failed: false });
    }

    /// Stops looking up a name that the file no longer has.
    pub fn remove(&mut self, host: &str) {
        self.0.remove(host);
    }

    pub fn get(&self, host: &str) -> Option<IpAddr> {
        self.0.get(host)?.address
    }

    pub fn node_id(&self, entry: &Endpoint) -> Option<NodeId> {
        Some(NodeId::new(self.get(&entry.host)?, entry.port))
    }

    pub fn all_tried(&self) -> bool {
        self.0.values().all(|name| name.address.is_some() || name.has_failed)
    }

    /// For a name whose address leads nowhere. It may be called at any rate.
    pub fn look_up_again(&mut self, reactor: &mut Reactor, host: &str) {
        if let Some(name) = self.0.get_mut(host)
            && let Lookup::Done(at) = name.lookup
            && at < Time::NEVER
        {
            name.lookup = Lookup::Due(at + REPEAT_PERIOD);
            reactor.timers.set_no_later_than(Timer::Names, at + REPEAT_PERIOD);
        }
    }

    /// Returns whether a name has a new address.
    pub fn advance(&mut self, reactor: &mut Reactor) -> bool {
        let now = sys::now();
        let mut has_changed = false;
        for (host, name) in &mut self.0 {
            let answer = match &mut name.lookup {
                Lookup::Due(at) if *at <= now => match start(reactor, host) {
                    Ok(running) => {
                        name.lookup = running;
                        continue;
                    }
                    Err(error) => Err(error.to_string()),
                },
                Lookup::Due(at) => {
                    reactor.timers.set_no_later_than(Timer::Names, *at);
                    continue;
                }
                Lookup::Running(job) => match job.take() {
                    Some(answer) => {
                        answer.unwrap_or_else(|_| Err(format!("the lookup of {host} ended without an answer")))
                    }
                    None => continue,
                },
                Lookup::Done(_) => continue,
            };
            name.lookup = Lookup::Done(now);
            match answer {
                Ok(ip) if name.address.replace(ip) != Some(ip) => {
                    log::info!("{host} is {ip}");
                    has_changed = true;
                }
                Err(error) if name.address.is_none() => {
                    log::warn!("{error}; going on without it, and trying again");
                    name.has_failed = true;
                    name.lookup = Lookup::Due(now + RETRY_PERIOD);
                    reactor.timers.set_no_later_than(Timer::Names, now + RETRY_PERIOD);
                }
                _ => {}
            }
        }
        has_changed
    }
}

fn start(reactor: &Reactor, host: &str) -> io::Result<Lookup> {
    let mut job = Job::default();
    job.start(c"uraft-resolve", || resolve::resolve(host).map_err(|error| format!("{error:#}")))?;
    reactor.watch_job(&mut job, Source::Names).map(|()| Lookup::Running(job))
}
