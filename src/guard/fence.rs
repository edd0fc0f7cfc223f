//! One fence, from its start until nothing of the hold is left.

use super::Charge;
use super::keeper::Keeper;
use crate::sys::child::Child;
use crate::sys::process::Exit;
use crate::time::{Time, ms};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::time::Duration;

const RETRY_PERIOD: Duration = ms(1000);
/// Nothing tells the guard when another process's children are gone, so it looks this often.
const GROUP_POLL_PERIOD: Duration = ms(1);
const DROP_IP_TIMEOUT: Duration = ms(10_000);

pub struct Fence {
    halfway: Time,
    end: Time,
    /// The verb still to be run with success, if any.
    owed: Option<&'static str>,
    next_attempt: Time,
    next_removal: Time,
    pub running: Option<Running>,
}

pub struct Running {
    pub verb: &'static str,
    pub child: Child,
    timeout: Time,
}

impl Fence {
    /// `was_held` is false when the guard has only found an address that should not be there.
    pub fn begin(now: Time, fence_time: Duration, charge: &Charge, was_held: bool, groups: &[Pid]) -> Fence {
        signal_all(groups, if charge.terminates_gently { Signal::SIGTERM } else { Signal::SIGKILL });
        let no_address = charge.addresses.is_empty() && !charge.unresolved;
        let owed = charge.helper.as_ref().filter(|_| was_held).map(|_| if no_address { "demote" } else { "drop-ip" });
        let halfway = now + fence_time / 2;
        let next_removal = if owed.is_some() { halfway } else { now };
        Fence { halfway, end: now + fence_time, owed, next_attempt: now, next_removal, running: None }
    }

    /// Returns when to call again, or `None` once the fence is complete.
    pub fn advance(&mut self, now: Time, charge: &Charge, keeper: &mut Keeper, groups: &mut Vec<Pid>) -> Option<Time> {
        let mut waits = Vec::new();
        if keeper.any_present() && now >= self.next_removal {
            self.remove_by_force(now, charge, keeper);
        }
        waits.extend(keeper.any_present().then_some(self.next_removal));
        if self.running.is_none() && now >= self.next_attempt {
            self.start_verb(now, charge);
        }
        match &mut self.running {
            Some(running) => {
                // Once the kernel has shown the address gone, a slow drop-ip holds up nothing.
                let redundant = running.verb == "drop-ip" && keeper.was_seen() && !keeper.any_present();
                if now >= running.timeout {
                    log::warn!("guard: {} timed out; killing its process group", running.verb);
                    running.child.kill_group();
                    running.timeout = Time::NEVER;
                }
                if !redundant || now < self.end {
                    waits.push(if redundant { self.end } else { running.timeout });
                }
            }
            None => waits.extend(self.owed.map(|_| self.next_attempt)),
        }
        if now >= self.halfway {
            signal_all(groups, Signal::SIGKILL);
        }
        // What is left after SIGKILL and the whole fence time is a zombie, or can't be signalled.
        groups.retain(|&group| now < self.end && killpg(group, None).is_ok());
        waits.extend((!groups.is_empty()).then_some(now + GROUP_POLL_PERIOD));
        waits.into_iter().min()
    }

    fn remove_by_force(&mut self, now: Time, charge: &Charge, keeper: &mut Keeper) {
        self.next_removal = now + RETRY_PERIOD;
        match keeper.remove() {
            Ok(()) if self.running.is_some() => {
                log::warn!("guard: drop-ip is too slow; removed the floating IP directly")
            }
            Ok(()) => log::info!("guard: removed the floating IP, which this node has no lease for"),
            Err(error) => {
                log::error!("guard: cannot remove the floating IP: {error}");
                self.owed = self.owed.or(charge.helper.as_ref().map(|_| "drop-ip"));
            }
        }
    }

    fn start_verb(&mut self, now: Time, charge: &Charge) {
        let (Some(verb), Some(helper)) = (self.owed, &charge.helper) else { return };
        self.next_attempt = now + RETRY_PERIOD;
        let timeout = now + if verb == "demote" { charge.demote_timeout } else { DROP_IP_TIMEOUT };
        match Child::spawn_without_input(helper.command(&[verb]), None) {
            Ok(child) => self.running = Some(Running { verb, child, timeout }),
            Err(error) => log::error!("guard: cannot start {verb}: {error}"),
        }
    }

    pub fn child_ended(&mut self, now: Time, pid: Pid, exit: Exit) {
        let Some(mut running) = self.running.take_if(|running| running.child.pid == pid) else { return };
        running.child.log_errors(running.verb, true);
        if !exit.succeeded() {
            log::warn!("guard: {} failed: {exit}", running.verb);
        }
        // Many a drop-ip fails when there is nothing to drop; the kernel says whether there was.
        if exit.succeeded() || running.verb == "drop-ip" {
            self.owed = None;
        }
        if self.next_removal == self.halfway {
            self.next_removal = now;
        }
    }
}

fn signal_all(groups: &[Pid], signal: Signal) {
    for &group in groups {
        let _ = killpg(group, signal);
    }
}
