//! Resolving host names in worker processes: until each has an address, and again on request.

use crate::config::Endpoint;
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::node::NodeId;
use crate::sys::child::Lines;
use crate::sys::process::fork_worker;
use crate::sys::{self, resolve};
use crate::time::{Time, ms};
use anyhow::anyhow;
use mio::Interest;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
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
    Running(Lines),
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
                    Err(error) => Err(error.into()),
                },
                Lookup::Due(at) => {
                    reactor.timers.set_no_later_than(Timer::Names, *at);
                    continue;
                }
                Lookup::Running(lines) => match lines.read(false).pop() {
                    Some(line) => line.parse().map_err(|_| anyhow!(line)),
                    None if lines.source().is_none() => Err(anyhow!("the lookup of {host} ended without an answer")),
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
                    log::warn!("{error:#}; going on without it, and trying again");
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
    let (reader, mut writer) = io::pipe()?;
    reactor.watch(&reader, Source::Names, Interest::READABLE)?;
    fork_worker(c"uraft-resolve", &[writer.as_raw_fd()], || {
        let answer = resolve::resolve(host).map_or_else(|error| format!("{error:#}"), |ip| ip.to_string());
        i32::from(writer.write_all(format!("{answer}\n").as_bytes()).is_err())
    })?;
    Lines::new(reader).map(Lookup::Running)
}
