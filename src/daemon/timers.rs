//! A hashed timer wheel. Each timer is set at most once, and keeps its exact deadline.

use crate::time::{Time, ms};
use std::time::Duration;

const SLOTS: u64 = 128;
const TICK_MICROS: u64 = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    Node,
    Housekeeping,
    GuardAnswer,
    Verb,
    Probe,
    Watch,
    Recovery,
    Notify,
    HealthCheck,
    Names,
    Connections,
    Runners,
    Store,
    Lists,
    ClientNetwork,
    Exit,
}

/// These wake nobody while heartbeats do so often enough.
const CAN_WAIT: [Timer; 3] = [Timer::Housekeeping, Timer::ClientNetwork, Timer::HealthCheck];
const SLACK: Duration = ms(25);
const TIMERS: usize = Timer::Exit as usize + 1;

pub struct Wheel {
    slots: [Vec<Timer>; SLOTS as usize],
    /// Each timer's deadline and slot.
    set: [Option<(Time, usize)>; TIMERS],
    /// Every slot before this tick has been emptied of what was due.
    tick: u64,
}

impl Wheel {
    pub fn new(now: Time) -> Wheel {
        Wheel { slots: std::array::from_fn(|_| Vec::new()), set: [None; TIMERS], tick: now.as_micros() / TICK_MICROS }
    }

    pub fn set(&mut self, timer: Timer, deadline: Time) {
        self.cancel(timer);
        let slot = ((deadline.as_micros() / TICK_MICROS).max(self.tick) % SLOTS) as usize;
        self.slots[slot].push(timer);
        self.set[timer as usize] = Some((deadline, slot));
    }

    pub fn set_no_later_than(&mut self, timer: Timer, deadline: Time) {
        if self.set[timer as usize].is_none_or(|(current, _)| deadline < current) {
            self.set(timer, deadline);
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some((_, slot)) = self.set[timer as usize].take() {
            self.slots[slot].retain(|&other| other != timer);
        }
    }

    /// When the loop must wake, if nothing wakes it sooner.
    pub fn next_deadline(&self) -> Option<Time> {
        let latest = |(timer, set): (usize, &Option<(Time, usize)>)| {
            let can_wait = CAN_WAIT.iter().any(|&lax| lax as usize == timer);
            set.map(|(deadline, _)| if can_wait { deadline + SLACK } else { deadline })
        };
        self.set.iter().enumerate().filter_map(latest).min()
    }

    pub fn pop_expired(&mut self, now: Time) -> Option<Timer> {
        let current = now.as_micros() / TICK_MICROS;
        // After a long sleep, one revolution visits every slot.
        self.tick = self.tick.max(current.saturating_sub(SLOTS));
        loop {
            let is_due = |timer: &&Timer| self.set[**timer as usize].is_some_and(|(deadline, _)| deadline <= now);
            if let Some(&timer) = self.slots[(self.tick % SLOTS) as usize].iter().find(is_due) {
                self.cancel(timer);
                return Some(timer);
            } else if self.tick >= current {
                return None;
            }
            self.tick += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_once_and_never_early_even_revolutions_away() {
        let at = |millis| Time::ZERO + ms(millis);
        let mut wheel = Wheel::new(at(1000));
        wheel.set(Timer::Verb, at(1010 + 512 * 3));
        wheel.set(Timer::Node, at(1500));
        wheel.set(Timer::Node, at(1010));
        wheel.set(Timer::Probe, at(5));
        wheel.set(Timer::Exit, Time::NEVER);
        assert_eq!(wheel.pop_expired(at(1000)), Some(Timer::Probe));
        assert_eq!(wheel.next_deadline(), Some(at(1010)));
        assert_eq!(wheel.pop_expired(at(1009)), None);
        assert_eq!(wheel.pop_expired(at(1010)), Some(Timer::Node));
        assert_eq!(wheel.pop_expired(at(2000)), None);
        assert_eq!(wheel.pop_expired(at(9_000_000)), Some(Timer::Verb));
        assert_eq!(wheel.pop_expired(at(9_000_000)), None);
    }
}
