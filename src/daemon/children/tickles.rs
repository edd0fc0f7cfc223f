//! Running the tickle worker while this node has the floating IPs, and passing its list to the other members.

use crate::address::{FloatingIp, has_raw_sockets};
use crate::daemon::listeners::peers::Peers;
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::node::NodeId;
use crate::sys::{self, Job};
use crate::tickle::{self, Lists};
use crate::time::{Time, ms};
use crate::wire::{ListNote, Page};
use std::time::Duration;

const MAX_CHANGES_PER_TURN: usize = 32;
/// Lets the loop see to everything else between two batches, and the link's queue drain.
const BATCH_GAP: Duration = ms(1);
const RESTART_GAP: Duration = ms(1000);

#[derive(Default)]
pub struct Tickles {
    pub lists: Lists,
    worker: Job<Page>,
    next_start: Time,
    /// Found out at the first hold.
    is_permitted: Option<bool>,
}

impl Tickles {
    /// The worker ends as soon as the hold does, so the connections that a fence closes stay on the list.
    pub fn follow_hold(&mut self, reactor: &Reactor, now: Time, held: Option<&[FloatingIp]>) {
        match held {
            None => {
                self.lists.end_hold();
                self.worker = Job::default();
            }
            Some(addresses) if !self.worker.is_running() && now >= self.next_start => {
                self.start(reactor, now, addresses)
            }
            Some(_) => {}
        }
    }

    fn start(&mut self, reactor: &Reactor, now: Time, addresses: &[FloatingIp]) {
        let is_permitted = *self.is_permitted.get_or_insert_with(|| {
            let is_permitted = has_raw_sockets();
            if !is_permitted {
                log::warn!("without CAP_NET_RAW this node cannot wake the last master's clients");
            }
            is_permitted
        });
        let ips: Vec<_> = addresses.iter().map(|address| address.ip).collect();
        self.lists.begin_hold(now, sys::random() as u32);
        let inherited = self.lists.inherited().filter(|_| is_permitted).copied();
        let started =
            self.worker.start_lasting(c"uraft-tickle", |daemon| tickle::work(&ips, inherited.collect(), daemon));
        if let Err(error) = started.and_then(|()| reactor.watch_job(&mut self.worker, Source::Tickles)) {
            log::warn!("cannot start the process that lists connections and wakes clients: {error}");
            self.next_start = now + RESTART_GAP;
        }
    }

    pub fn take_changes(&mut self, reactor: &mut Reactor) {
        for _ in 0..MAX_CHANGES_PER_TURN {
            match self.worker.take() {
                None => return,
                Some(Ok(page)) => self.lists.change(page),
                Some(Err(_)) => {
                    log::warn!("the process that lists connections has ended; starting another");
                    return self.next_start = sys::now() + RESTART_GAP;
                }
            }
            reactor.timers.set_no_later_than(Timer::Lists, sys::now() + BATCH_GAP);
        }
        reactor.revisit(Source::Tickles);
    }

    pub fn take_note(
        &mut self,
        reactor: &mut Reactor,
        peers: &mut Peers,
        from: NodeId,
        is_leader: bool,
        note: ListNote,
    ) {
        let now = sys::now();
        if let Some(answer) = self.lists.receive(now, from, is_leader, note) {
            peers.send_note(now, from, &answer);
        }
        reactor.timers.set_no_later_than(Timer::Lists, self.lists.deadline().max(now + BATCH_GAP));
    }

    pub fn send_changes(&mut self, reactor: &mut Reactor, peers: &mut Peers) {
        let now = sys::now();
        if let Some((to, batch)) = self.lists.next_batch(now) {
            for note in &batch {
                peers.send_note(now, to, note);
            }
        }
        reactor.timers.set(Timer::Lists, self.lists.deadline().max(sys::now() + BATCH_GAP));
    }
}
