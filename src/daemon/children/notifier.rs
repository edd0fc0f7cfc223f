//! `URAFT_NOTIFY`: a program that is told of events, in order, while nothing waits for it.

use super::verbs::Call;
use crate::config::CONFIG_VARIABLE;
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::report::{EventKind, EventLine, labels};
use crate::sys::{self, process::Exit};
use crate::time::ms;
use nix::unistd::Pid;
use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

const MAX_QUEUED: usize = 32;
const TIMEOUT: Duration = ms(10_000);
/// Lets a failover finish before the program competes with it.
const DELAY: Duration = ms(20);

#[derive(Default)]
pub struct Notifier {
    queue: VecDeque<Command>,
    call: Option<Call>,
}

impl Notifier {
    pub fn wants(kind: EventKind) -> bool {
        use EventKind::*;
        matches!(kind, Leader | Follower | Candidate | NewLeader | QuorumLost | Promoted | Health | Members)
    }

    pub fn push(&mut self, reactor: &mut Reactor, program: &str, config: Option<&Path>, line: &EventLine) {
        let mut command = Command::new(program);
        command.args([labels::of(line.event), labels::of(line.role), line.leader.clone().unwrap_or_default()]);
        command.env("LEIL_URAFT_EVENT", serde_json::to_string(line).unwrap_or_default());
        command.envs(config.map(|path| (CONFIG_VARIABLE, path)));
        sys::privileges::withhold_capabilities(&mut command);
        if self.queue.len() == MAX_QUEUED {
            log::warn!("URAFT_NOTIFY is {MAX_QUEUED} events behind; dropping the oldest");
            self.queue.pop_front();
        }
        self.queue.push_back(command);
        if self.call.is_none() {
            reactor.timers.set_no_later_than(Timer::Notify, sys::now() + DELAY);
        }
    }

    pub fn timer_expired(&mut self, reactor: &mut Reactor) {
        if let Some(call) = &mut self.call {
            call.time_out();
        }
        while self.call.is_none()
            && let Some(command) = self.queue.pop_front()
        {
            self.call = Call::start(reactor, (Source::Notify, Timer::Notify), "URAFT_NOTIFY", command, TIMEOUT, None);
        }
    }

    pub fn read(&mut self) {
        if let Some(call) = &mut self.call {
            call.read(false);
        }
    }

    pub fn child_ended(&mut self, reactor: &mut Reactor, pid: Pid, exit: Exit) {
        let Some(call) = self.call.take_if(|call| call.pid() == pid) else { return };
        if call.end(reactor, exit).exit.is_some_and(|exit| !exit.succeeded()) {
            log::warn!("URAFT_NOTIFY failed: {exit}");
        }
        self.timer_expired(reactor);
    }

    pub fn is_idle(&self) -> bool {
        self.call.is_none() && self.queue.is_empty()
    }
}
