//! Resolving host names in worker processes, until each has an address.

use super::reactor::{Reactor, Source};
use super::timers::Timer;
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

enum Lookup {
    Due(Time),
    Running(Lines),
    Resolved(IpAddr),
}

pub struct Names {
    lookups: BTreeMap<String, Lookup>,
    /// Names that have failed at least once.
    failed: Vec<String>,
}

impl Names {
    pub fn new<'a>(hosts: impl Iterator<Item = &'a String>) -> Names {
        let begin = |host: &String| resolve::literal(host).map_or(Lookup::Due(Time::ZERO), Lookup::Resolved);
        Names { lookups: hosts.map(|host| (host.clone(), begin(host))).collect(), failed: Vec::new() }
    }

    pub fn get(&self, host: &str) -> Option<IpAddr> {
        if let Some(Lookup::Resolved(ip)) = self.lookups.get(host) { Some(*ip) } else { None }
    }

    pub fn all_tried(&self) -> bool {
        self.lookups.keys().all(|host| self.get(host).is_some() || self.failed.contains(host))
    }

    /// Returns whether a name has newly resolved.
    pub fn advance(&mut self, reactor: &mut Reactor) -> bool {
        let now = sys::now();
        let mut newly_resolved = false;
        for (host, lookup) in &mut self.lookups {
            let outcome = match lookup {
                Lookup::Due(at) if *at <= now => start(reactor, host).map_err(anyhow::Error::from),
                Lookup::Running(lines) => match lines.read(false).pop() {
                    Some(line) => line.parse().map(Lookup::Resolved).map_err(|_| anyhow!(line)),
                    None if lines.source().is_none() => Err(anyhow!("the lookup of {host} ended without an answer")),
                    None => continue,
                },
                Lookup::Due(at) => Ok(Lookup::Due(*at)),
                Lookup::Resolved(_) => continue,
            };
            *lookup = outcome.unwrap_or_else(|error| {
                log::warn!("{error:#}; going on without it, and trying again");
                if !self.failed.contains(host) {
                    self.failed.push(host.clone());
                }
                Lookup::Due(now + RETRY_PERIOD)
            });
            match lookup {
                Lookup::Due(at) => reactor.timers.set_no_later_than(Timer::Names, *at),
                Lookup::Running(_) => {}
                Lookup::Resolved(ip) => {
                    log::info!("{host} is {ip}");
                    newly_resolved = true;
                }
            }
        }
        newly_resolved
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
