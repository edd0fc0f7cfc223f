//! Running the tickle worker while this node has the floating IPs, and passing its list to the other members.

use super::guard_supervisor::GuardSupervisor;
use crate::address::may_tickle;
use crate::daemon::event_loop::Daemon;
use crate::daemon::reactor::Source;
use crate::daemon::timers::Timer;
use crate::node::NodeId;
use crate::sys::{self, process::Exit};
use crate::tickle::{Lists, Worker};
use crate::time::{Time, ms};
use crate::wire::ListNote;
use mio::Interest;
use nix::unistd::Pid;
use std::io;
use std::time::Duration;

const MAX_CHANGES_PER_TURN: usize = 32;
/// Lets the loop see to everything else between two batches, and the link's queue drain.
const BATCH_GAP: Duration = ms(1);
const RESTART_GAP: Duration = ms(1000);

#[derive(Default)]
pub struct Tickles {
    pub lists: Lists,
    worker: Option<Worker>,
    next_start: Time,
    /// Found out at the first hold.
    is_permitted: Option<bool>,
}

impl Tickles {
    pub fn child_ended(&mut self, pid: Pid, exit: Exit) {
        if self.worker.take_if(|worker| worker.pid == pid).is_some() {
            log::warn!("the process that lists connections has ended ({exit}); starting another");
            self.next_start = sys::now() + RESTART_GAP;
        }
    }
}

impl Daemon {
    /// A node that can't hold a floating IP asks for no list.
    pub fn set_hello_note(&mut self, now: Time) {
        let may_hold = self.guard_supervisor.as_ref().is_some_and(|supervisor| !supervisor.addresses().is_empty());
        self.peers.wire.hello_note = may_hold.then(|| self.state.tickles.lists.note(now));
    }

    /// The worker ends as soon as the hold does, so the connections that a fence closes stay on the list.
    pub fn follow_hold(&mut self, now: Time) {
        let tickles = &mut self.state.tickles;
        if !self.guard_supervisor.as_ref().is_some_and(GuardSupervisor::holds_addresses) {
            tickles.lists.end_hold();
            if let Some(worker) = tickles.worker.take() {
                worker.kill();
            }
        } else if tickles.worker.is_none()
            && now >= tickles.next_start
            && let Err(error) = self.start_worker(now)
        {
            log::warn!("cannot start the process that lists connections and wakes clients: {error}");
            self.state.tickles.next_start = now + RESTART_GAP;
        }
    }

    fn start_worker(&mut self, now: Time) -> io::Result<()> {
        let tickles = &mut self.state.tickles;
        let is_permitted = *tickles.is_permitted.get_or_insert_with(|| {
            let is_permitted = may_tickle();
            if !is_permitted {
                log::warn!("without CAP_NET_RAW this node cannot wake the last master's clients");
            }
            is_permitted
        });
        let ips: Vec<_> =
            self.guard_supervisor.iter().flat_map(GuardSupervisor::addresses).map(|address| address.ip).collect();
        tickles.lists.begin_hold(now, sys::random() as u32);
        let worker = Worker::start(&ips, tickles.lists.inherited().filter(|_| is_permitted))?;
        let watched = self.reactor.watch(&worker, Source::Tickles, Interest::READABLE);
        match watched {
            Ok(()) => tickles.worker = Some(worker),
            Err(_) => worker.kill(),
        }
        watched
    }

    pub fn take_changed_connections(&mut self) {
        let tickles = &mut self.state.tickles;
        for _ in 0..MAX_CHANGES_PER_TURN {
            let Some(page) = tickles.worker.as_ref().and_then(Worker::next_change) else { return };
            tickles.lists.change(page);
            self.reactor.timers.set_no_later_than(Timer::Lists, sys::now() + BATCH_GAP);
        }
        self.reactor.revisit(Source::Tickles);
    }

    pub fn take_list_note(&mut self, now: Time, from: NodeId, note: ListNote) {
        let is_leader = self.node.election().leader() == Some(from);
        let lists = &mut self.state.tickles.lists;
        if let Some(answer) = lists.receive(now, from, is_leader, note) {
            self.peers.send_note(now, from, &answer);
        }
        self.reactor.timers.set_no_later_than(Timer::Lists, lists.deadline().max(now + BATCH_GAP));
    }

    pub fn send_changed_connections(&mut self) {
        let now = sys::now();
        let lists = &mut self.state.tickles.lists;
        if let Some((to, batch)) = lists.next_batch(now) {
            for note in &batch {
                self.peers.send_note(now, to, note);
            }
        }
        self.reactor.timers.set(Timer::Lists, lists.deadline().max(sys::now() + BATCH_GAP));
    }
}
