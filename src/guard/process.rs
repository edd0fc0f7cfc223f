//! The guard process's loop: it looks at the host, asks the policy, and does what that says.

use super::address_manager::AddressManager;
use super::channel::{Channel, Closed, LeaseTimer, Order, Report};
use super::config::GuardConfig;
use super::policy::{Action, Ending, FenceVerb, Observed, Policy};
use crate::address::End;
use crate::helper_output::VerbOutput;
use crate::node::AddressState;
use crate::sys::child::Child;
use crate::sys::process::{Exit, reap};
use crate::sys::{self, logging, privileges};
use crate::time::Time;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::io;
use std::os::fd::AsFd;

/// One above the daemon's, so that a busy daemon can't delay a fence.
const PRIORITY: i32 = 2;

struct Process<'a> {
    config: &'a GuardConfig,
    channel: &'a Channel,
    timer: &'a LeaseTimer,
    address_manager: AddressManager<'a>,
    policy: Policy,
    running: Option<Running>,
    orphaned: bool,
    /// The address has been on an interface since the last fence.
    had_address: bool,
}

struct Running {
    verb: FenceVerb,
    child: Child,
    output: VerbOutput,
}

/// Every signal stays blocked: stopping a whole service must not end the guard before its fence.
/// It exits when its owner has, and nothing is held.
pub fn run(config: &GuardConfig, channel: &Channel, timer: &LeaseTimer) -> io::Result<()> {
    // Out of reach of a terminal's stop signals, and of those sent to the owner's group.
    let _ = nix::unistd::setsid();
    let children =
        SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let address_manager = AddressManager::new(config)?;
    privileges::protect_from_load(PRIORITY, false);
    channel.send(&Report::Running(true));
    let policy = Policy::new(config.rules());
    let mut process =
        Process { config, channel, timer, address_manager, policy, running: None, orphaned: false, had_address: false };
    loop {
        let wake = process.turn();
        if process.policy.is_finished() {
            return Ok(());
        }
        process.sleep(&children, wake);
    }
}

impl Process<'_> {
    fn sleep(&mut self, children: &SignalFd, wake: Time) {
        let mut sources = vec![children.as_fd()];
        sources.extend((!self.config.addresses.is_empty()).then(|| self.address_manager.monitor.as_fd()));
        sources.extend((!self.orphaned).then(|| self.channel.as_fd()));
        sources.extend(self.policy.is_holding().then(|| self.timer.as_fd()));
        if let Some(Running { child, .. }) = &self.running {
            sources.extend(child.output.source().into_iter().chain(child.errors.source()));
        }
        let child_ended = sys::wait_readable(&sources, wake)[0];
        if let Some(running) = &mut self.running {
            running.read(false);
        }
        if child_ended {
            while let Ok(Some(_)) = children.read_signal() {}
            while let Some((pid, exit)) = reap() {
                self.child_ended(pid, exit);
            }
        }
    }

    fn child_ended(&mut self, pid: Pid, exit: Exit) {
        let Some(mut running) = self.running.take_if(|running| running.child.pid == pid) else { return };
        running.read(true);
        let ending = running.ending(exit);
        match ending {
            Ending::SaidAlive => {
                log::warn!("uraft-guard: the floating IP is still routed here after drop-ip; trying again")
            }
            Ending::Failure => log::warn!("uraft-guard: {} failed: {exit}", running.verb.name()),
            Ending::Success | Ending::SaidDead | Ending::NoSuchVerb => {}
        }
        self.policy.verb_ended(sys::now(), ending);
    }

    /// Returns when to wake.
    fn turn(&mut self) -> Time {
        loop {
            self.address_manager.refresh();
            let lease_runs = self.take_orders();
            for group in self.policy.dying_groups().to_vec() {
                if killpg(Pid::from_raw(group), None).is_err() {
                    self.policy.obey(sys::now(), Order::Forget(group));
                }
            }
            let now = sys::now();
            let host = Observed {
                lease_runs,
                present: self.address_manager.present(),
                carrier: self.address_manager.has_carrier(),
            };
            let wake = self.policy.step(now, host);
            let mut acted = false;
            while let Some(action) = self.policy.poll_action() {
                self.carry_out(action);
                acted = true;
            }
            let upkeep = if self.policy.is_holding() { self.address_manager.maintain(now) } else { Time::NEVER };
            if !acted && self.address_manager.present() == host.present {
                logging::flush_repeats(now);
                return wake.min(upkeep);
            }
        }
    }

    /// Returns whether the lease is running. Every order sent before the timer was checked has then been read,
    /// which `Guard::admit` relies on.
    fn take_orders(&mut self) -> bool {
        loop {
            let lease_runs = self.timer.is_running();
            match self.channel.receive() {
                Ok(Some(Order::CloseStaleConnections)) => self.address_manager.close_connections(End::Remote),
                Ok(Some(Order::CloseServedConnections)) => self.address_manager.close_connections(End::Local),
                Ok(Some(order)) => self.policy.obey(sys::now(), order),
                Ok(None) => return lease_runs,
                Err(Closed) => {
                    if !std::mem::replace(&mut self.orphaned, true) && self.policy.is_holding() {
                        log::warn!("uraft-guard: the daemon is gone; making sure that this node is not master");
                    }
                    self.policy.owner_gone();
                    return lease_runs;
                }
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Report(report) => self.report(report),
            Action::Run(verb) => self.start(verb),
            Action::KillVerb => {
                if let Some(Running { verb, child, .. }) = self.running.take() {
                    log::warn!("uraft-guard: {} takes too long; killing its process group", verb.name());
                    child.kill_group();
                }
            }
            Action::Terminate(group) => {
                let _ = killpg(Pid::from_raw(group), Signal::SIGTERM);
            }
            Action::Kill(group) => {
                let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
            }
            Action::RemoveAddress => match self.address_manager.remove() {
                Ok(()) if self.running.is_some() => {
                    log::warn!("uraft-guard: drop-ip is too slow; removed the floating IP directly");
                }
                Ok(()) => log::info!("uraft-guard: removed the floating IP, since this node is not master"),
                Err(error) => log::error!("uraft-guard: cannot remove the floating IP: {error}"),
            },
        }
    }

    fn report(&mut self, report: Report) {
        // The owner tickles on this report, and the peers' answers must find this host.
        if report == Report::Address(AddressState::Present) && self.policy.is_holding() {
            self.address_manager.maintain(sys::now());
        }
        self.channel.send(&report);
        match report {
            Report::Address(AddressState::Present) => self.had_address = true,
            Report::Fenced { .. } if std::mem::take(&mut self.had_address) => {
                log::info!(target: logging::DECISION, "uraft-guard: the floating IP is gone from this node");
            }
            _ => {}
        }
    }

    fn start(&mut self, verb: FenceVerb) {
        let Some(helper) = &self.config.helper else { return };
        match Child::spawn_without_input(helper.command(&[verb.name()]), None) {
            Ok(child) => self.running = Some(Running { verb, child, output: VerbOutput::default() }),
            Err(error) => {
                log::error!("uraft-guard: cannot start {}: {error}", verb.name());
                self.policy.verb_ended(sys::now(), Ending::Failure);
            }
        }
    }
}

impl Running {
    fn ending(&self, exit: Exit) -> Ending {
        let is_check = self.verb == FenceVerb::IsFloatingIpAlive;
        let lacks_verb = self.output.is_usage() || exit == Exit::Status(2);
        match self.output.alive().filter(|_| is_check) {
            Some(true) => Ending::SaidAlive,
            Some(false) => Ending::SaidDead,
            None if is_check && (exit.succeeded() || lacks_verb) => Ending::NoSuchVerb,
            None if exit.succeeded() => Ending::Success,
            None => Ending::Failure,
        }
    }

    fn read(&mut self, ended: bool) {
        for line in self.child.output.read(ended) {
            self.output.add(&line);
        }
        // Don't log the usage text that a helper without this optional verb prints.
        if self.verb == FenceVerb::IsFloatingIpAlive {
            self.child.errors.read(ended);
        } else {
            self.child.log_errors(self.verb.name(), ended);
        }
    }
}
