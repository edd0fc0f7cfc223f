//! Refusing a hung master's clients, so that they are quick to find the next one.
//!
//! They soon fill the queue of connections that it doesn't accept. Its kernel then ignores them, and theirs wait twice as
//! long before each new try: 16 s by the time that the master is replaced. A mount that is refused tries every 2 s.

use crate::address::ClientHold;
use crate::config::Config;
use crate::helper::output::say;
use crate::sys::{self, resolve::literal};
use crate::time::{Time, ms};
use std::io;
use std::time::Duration;

/// A mount keeps its connection through twice this silence.
const LEAST_SILENCE: Duration = ms(5000);
/// A mount that is refused uses up its retries, so that happens only for this long before the master is given up.
const REFUSAL_TIME: Duration = ms(35_000);
/// The daemon may be a few looks late. After that it is paused, or has nobody to turn to.
const GRACE: Duration = ms(5000);

#[derive(Default)]
pub struct HangWatch {
    since: Option<Time>,
    /// An error is kept too, so that it is told once.
    refusal: Option<io::Result<ClientHold>>,
}

impl HangWatch {
    /// `hangs`: the server is a master, and neither answers nor is seen to work.
    pub fn update(&mut self, config: &Config, hangs: bool) {
        self.since = hangs.then(|| self.since.unwrap_or_else(sys::now));
        let silence = self.since.map(|since| sys::now().since(since));
        if silence.is_some_and(|silence| is_due(silence, config.timing().hang_timeout)) {
            self.refusal.get_or_insert_with(|| {
                refuse(config).inspect_err(|error| {
                    say(format_args!(
                        "cannot refuse the silent master's clients, so they may be slow to reconnect: {error}"
                    ))
                })
            });
        } else {
            self.refusal = None;
        }
    }
}

fn is_due(silence: Duration, hang_timeout: Option<Duration>) -> bool {
    hang_timeout.is_some_and(|timeout| {
        (timeout.saturating_sub(REFUSAL_TIME).max(LEAST_SILENCE)..timeout + GRACE).contains(&silence)
    })
}

/// The daemon passes on the addresses, not their names.
fn refuse(config: &Config) -> io::Result<ClientHold> {
    let ips: Vec<_> = config.floating.iter().filter_map(|floating| literal(&floating.host)).collect();
    let mut hold = ClientHold::open()?;
    hold.refuse(&ips, config.settings.local_master_matocl_port.get())?;
    Ok(hold)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_refused_only_shortly_before_the_master_is_replaced() {
        let cases = [
            (4, Some(30), false),
            (5, Some(30), true),
            (34, Some(30), true),
            (35, Some(30), false),
            (564, Some(600), false),
            (565, Some(600), true),
            (20, None, false),
        ];
        for (silence, timeout, expected) in cases {
            assert_eq!(is_due(Duration::from_secs(silence), timeout.map(Duration::from_secs)), expected, "{silence} s");
        }
    }
}
