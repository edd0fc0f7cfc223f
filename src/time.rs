//! Instants on a node's own clock.

use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};
use std::time::Duration;

/// Microseconds since boot. Arithmetic saturates, so no input can overflow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    pub const ZERO: Time = Time(0);
    pub const NEVER: Time = Time(u64::MAX);

    pub const fn from_micros(micros: u64) -> Time {
        Time(micros)
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// Whether `moment` happened less than `span` before this time.
    pub fn is_within(self, span: Duration, moment: Option<Time>) -> bool {
        moment.is_some_and(|moment| self < moment + span)
    }
}

pub fn micros(span: Duration) -> u64 {
    let whole_seconds = span.as_secs().saturating_mul(1_000_000);
    whole_seconds.saturating_add(span.subsec_micros().into())
}

pub fn millis(span: Duration) -> u64 {
    micros(span) / 1000
}

pub fn short_millis(span: Duration) -> u32 {
    millis(span).try_into().unwrap_or(u32::MAX)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(micros(span)))
    }
}
