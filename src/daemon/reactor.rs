//! Waiting for descriptors, signals and timers together.

use super::timers::Wheel;
use crate::sys::{self, Job, child::Child};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

const MAX_EVENTS: usize = 64;

/// The part of the daemon that a descriptor belongs to. When one is ready, that part reads all of its descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Guard,
    Peers,
    Signals,
    Store,
    Verb,
    Probe,
    Recovery,
    Notify,
    HealthCheck,
    Reload,
    Names,
    Control,
    Status,
    Http,
    ClientNetwork,
    Tickles,
}

/// In order of urgency.
const SOURCES: [Source; 16] = {
    use Source::*;
    [
        Guard,
        Peers,
        Signals,
        Store,
        Verb,
        Probe,
        Recovery,
        Notify,
        HealthCheck,
        Reload,
        Names,
        Control,
        Status,
        Http,
        ClientNetwork,
        Tickles,
    ]
};

pub struct Reactor {
    poll: Poll,
    events: Events,
    ready: [bool; SOURCES.len()],
    pub signals: Signals,
    pub timers: Wheel,
}

impl Reactor {
    pub fn new() -> io::Result<Reactor> {
        let poll = Poll::new()?;
        let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP, SIGCHLD])?;
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        poll.registry().register(&mut signals, Token(Source::Signals as usize), Interest::READABLE)?;
        let events = Events::with_capacity(MAX_EVENTS);
        let timers = Wheel::new(sys::now());
        Ok(Reactor { poll, events, ready: Default::default(), signals, timers })
    }

    /// Lasts until the descriptor is closed.
    pub fn watch(&self, descriptor: impl AsFd, source: Source, interest: Interest) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&descriptor.as_fd().as_raw_fd()), Token(source as usize), interest)
    }

    /// Ends a job that cannot be watched, since its result would never be read.
    pub fn watch_job<T>(&self, job: &mut Job<T>, source: Source) -> io::Result<()> {
        let watched = job.source().map_or(Ok(()), |socket| self.watch(socket, source, Interest::READABLE));
        watched.inspect_err(|_| *job = Job::default())
    }

    pub fn watch_output(&self, child: &Child, source: Source) {
        for descriptor in [child.output.sources(), child.errors.sources()].into_iter().flatten() {
            // Without this the output is still read when the child ends.
            let _ = self.watch(descriptor, source, Interest::READABLE);
        }
    }

    /// Readiness is reported once, so a source that stops at its limit must ask for another turn.
    pub fn revisit(&mut self, source: Source) {
        self.ready[source as usize] = true;
    }

    /// Sleeps until a source is ready or a timer is due.
    pub fn wait(&mut self) -> io::Result<impl Iterator<Item = Source> + use<>> {
        let until_timer = || self.timers.next_deadline().map(|deadline| deadline.since(sys::now()));
        let timeout = if self.ready.contains(&true) { Some(Duration::ZERO) } else { until_timer() };
        match self.poll.poll(&mut self.events, timeout) {
            // This also happens after SIGCONT. Read what arrived meanwhile, before any timer is taken to have
            // expired.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
            }
            result => result?,
        }
        for event in &self.events {
            self.ready[event.token().0] = true;
        }
        let ready = std::mem::take(&mut self.ready);
        Ok(SOURCES.into_iter().filter(move |&source| ready[source as usize]))
    }
}
