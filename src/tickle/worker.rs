//! The process that tickles and lists connections for as long as one hold lasts. Both take as long as the kernel
//! likes, so neither the daemon nor the guard may do them.

use super::pages::{MAX_CONNECTIONS, Pages};
use crate::address::{Interfaces, Monitor, TcpCounters, list_connections, tickle};
use crate::sys::{self, Owner};
use crate::time::{Time, ms};
use crate::wire::{Connection, Page};
use nix::time::{ClockId, clock_gettime};
use std::io;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

/// The pause after each round of tickles. Linux answers one stray ACK on a connection in 500 ms, so a quicker repeat
/// would be wasted if the answer went to the old holder's hardware address.
const ROUND_GAP: Duration = ms(600);
const ROUNDS: usize = 5;
/// Small bursts leave room in the link's queue for heartbeats.
const TICKLES_PER_BURST: usize = 64;
const BURST_GAP: Duration = ms(1);
const LISTING_GAP: Duration = ms(500);
/// All peers come back early in a hold. One that is not on the list yet would sleep through a second move.
const RETURN_TIME: Duration = ms(10_000);
const EARLY_LISTING_GAP: Duration = ms(25);
/// While the counters are level. One client's reset could hide another's arrival.
const LEVEL_LISTING_GAP: Duration = ms(5000);
/// The pause after a listing is at least this many times its CPU time.
const REST_FACTOR: u32 = 100;

/// Call once `ips` have been announced. `asleep` are the last master's connections.
pub fn work(ips: &[IpAddr], mut asleep: Vec<Connection>, daemon: &Owner<Page>) {
    let mut lister = Lister {
        ips,
        daemon,
        pages: Pages::default(),
        live: Vec::new(),
        counters: None,
        listed_at: None,
        warned: false,
    };
    asleep.retain(|connection| ips.contains(&connection.floating.0));
    asleep.sort_unstable();
    asleep.dedup();
    let began = sys::now();
    let (mut round, mut next_round) = (0, began);
    loop {
        let before = cpu_time();
        let is_early = sys::now() < began + RETURN_TIME;
        lister.refresh(is_early);
        let gap = if is_early { EARLY_LISTING_GAP } else { LISTING_GAP };
        let next_listing = sys::now() + gap.max(cpu_time().saturating_sub(before) * REST_FACTOR);
        if sys::now() >= next_round {
            // This host has kept such a connection, or its peer has come back from the same port.
            asleep.retain(|connection| lister.live.binary_search(connection).is_err());
            match tickle_all(&asleep) {
                _ if round > 0 || asleep.is_empty() => {}
                Ok(()) => {
                    log::info!("woke {} connections of the last master, so that their clients reconnect", asleep.len())
                }
                Err(error) => log::warn!("cannot wake all of {} connections: {error}", asleep.len()),
            }
            round += 1;
            next_round = if round < ROUNDS && !asleep.is_empty() { sys::now() + ROUND_GAP } else { Time::NEVER };
        }
        sleep(next_listing.min(next_round).since(sys::now()));
    }
}

/// `connections` is sorted. One that fails doesn't stop the rest.
fn tickle_all(connections: &[Connection]) -> io::Result<()> {
    let monitor = Monitor::open()?;
    let mut interfaces = Interfaces::read()?;
    let mut result = Ok(());
    let by_address = connections.chunk_by(|one, other| one.floating.0 == other.floating.0);
    for burst in by_address.flat_map(|connections| connections.chunks(TICKLES_PER_BURST)) {
        // The guard may have fenced for a daemon that is frozen, and so can't end this process.
        if !monitor.changes(None).is_empty() {
            interfaces = Interfaces::read()?;
        }
        result = result.and(tickle(&interfaces, burst));
        sleep(BURST_GAP);
    }
    result
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

struct Lister<'a> {
    ips: &'a [IpAddr],
    daemon: &'a Owner<Page>,
    pages: Pages,
    /// Sorted.
    live: Vec<Connection>,
    /// From just before `live` was listed.
    counters: Option<TcpCounters>,
    listed_at: Option<Time>,
    warned: bool,
}

impl Lister<'_> {
    /// Tells the daemon what has changed.
    fn refresh(&mut self, is_early: bool) {
        let counters = TcpCounters::read();
        let may_wait = !is_early && sys::now().is_within(LEVEL_LISTING_GAP, self.listed_at);
        let is_alike = |(now, before): (&TcpCounters, _)| now == before || (may_wait && now.are_level_with(before));
        if counters.as_ref().zip(self.counters.as_ref()).is_some_and(is_alike) {
            return;
        }
        self.live = match list_connections(self.ips) {
            Ok(live) => live,
            Err(error) => {
                return self.warn_once(&format!("cannot list the floating IP's connections ({error})"), "any");
            }
        };
        self.counters = counters;
        self.listed_at = Some(sys::now());
        if self.live.len() > MAX_CONNECTIONS {
            self.warn_once(&format!("the floating IP has more than {MAX_CONNECTIONS} connections"), "the newest");
        }
        for page in self.pages.update(&self.live) {
            self.daemon.send(&page);
        }
    }

    fn warn_once(&mut self, cause: &str, which: &str) {
        if !std::mem::replace(&mut self.warned, true) {
            log::warn!("{cause}, so a failover will not wake {which} of their peers");
        }
    }
}
