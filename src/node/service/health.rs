//! When to look at the server, and what the answers add up to.

use crate::node::event::Event;
use crate::node::fitness::defect::Disk;
use crate::node::fitness::obstacle::Obstacle;
use crate::node::output::{Context, Output};
use crate::node::params::Timing;
use crate::node::status::{Admission, Reloaded, Server, ServerState};
use crate::time::{Time, ms};
use std::time::Duration;

/// A helper without `watch` needs a second process for the version, so it is asked less often.
const POLLED_VERSION_PERIOD: Duration = ms(1000);
/// A busy master passes every version, so only a lasting match shows that a copy is the same.
const LEVEL_TIME: Duration = ms(5000);
/// For a working server whose version stands still, under a helper that reports a crash by itself.
const AT_REST_PERIOD: Duration = ms(1000);
/// Longer than the 60 s after which a shadow gives up a connection that is merely dead.
const STUCK_TIME: Duration = ms(75_000);
const SHORTEST_PROBE_GAP: Duration = ms(1);

/// One look at the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub server: Server,
    /// It came from `watch`, which always tells the role, and the version if there is one.
    pub watched: bool,
    /// The helper will speak unasked if the server dies.
    pub alert: bool,
}

/// What the election needs beyond the routine looks. See `DesiredState`.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub read_after: Option<Time>,
    pub keep_reading: bool,
}

#[derive(Default)]
pub struct Health {
    pub server: Server,
    pub watched: bool,
    alert: bool,
    /// When the latest version was asked for.
    pub read_at: Option<Time>,
    /// When the latest answer of any kind was asked for.
    looked_at: Option<Time>,
    pub steady: bool,
    pub dead_since: Option<Time>,
    pub unloaded_since: Option<Time>,
    pub reloaded: Option<Reloaded>,
    /// How far the change log of a dead master goes.
    pub crash_version: Option<u64>,
    /// The last time at which the server is known to have had nothing loaded.
    empty_at: Option<Time>,
    /// It has dropped its metadata without a restart. It may then replay its own changes, so that is no reload.
    unloaded_itself: bool,
    /// The first version since then, which is what the old files held.
    version_when_empty: Option<u64>,
    /// Since when the version has been the leader's.
    level_since: Option<Time>,
    /// Since when a shadow has stood still: behind the master, in its download, or altogether.
    stuck_since: Option<Time>,
    /// When the first and the latest of a run of silent answers, with no sign of work, were asked for.
    silence: Option<(Time, Time)>,
    announced: Option<Event>,
    asked_at: Option<Time>,
    awaiting_answer: bool,
    /// The answer under way describes a server that has since been replaced.
    answer_is_void: bool,
    look_again: bool,
}

impl Health {
    pub fn state(&self) -> ServerState {
        self.server.state
    }

    pub fn has_looked_since(&self, time: Time) -> bool {
        self.looked_at >= Some(time)
    }

    pub fn was_empty_after(&self, time: Time) -> bool {
        self.empty_at >= Some(time)
    }

    /// Since when a version has been wanted that is still to come.
    fn urgent_since(&self, wanted: Wanted) -> Option<Time> {
        wanted.read_after.filter(|&after| {
            let unanswered = !self.steady || self.read_at < Some(after);
            self.server.state != ServerState::Dead && (unanswered || wanted.keep_reading)
        })
    }

    /// `None` while an answer is awaited.
    pub fn probe_due(&self, timing: &Timing, wanted: Wanted) -> Option<Time> {
        if self.awaiting_answer {
            return None;
        }
        let Some(asked) = self.asked_at.filter(|_| !self.look_again) else { return Some(Time::ZERO) };
        let at_rest =
            self.alert && self.steady && matches!(self.server.state, ServerState::Master | ServerState::Shadow);
        Some(match self.urgent_since(wanted) {
            None if at_rest => asked + timing.check_period.max(AT_REST_PERIOD),
            None => asked + timing.check_period,
            Some(since) if asked < since => Time::ZERO,
            // Quick at first, then ever slower, in case the version never comes to rest.
            Some(since) => asked + (asked.since(since) / 8).max(SHORTEST_PROBE_GAP).min(timing.check_period),
        })
    }

    pub fn probe_when_due(&mut self, cx: &mut Context, timing: &Timing, wanted: Wanted) {
        if self.probe_due(timing, wanted).is_none_or(|due| cx.now < due) {
            return;
        }
        let version_is_old = !cx.now.is_within(POLLED_VERSION_PERIOD, self.read_at);
        cx.output(Output::Probe { with_version: self.urgent_since(wanted).is_some() || version_is_old });
        self.asked_at = Some(cx.now);
        self.awaiting_answer = true;
        self.answer_is_void = false;
        self.look_again = false;
    }

    pub fn look_again(&mut self) {
        self.look_again = true;
    }

    /// A verb is changing the server: answers asked for until now say nothing about it.
    pub fn distrust_pending_answer(&mut self) {
        self.answer_is_void = true;
        self.look_again = true;
        self.silence = None;
    }

    pub fn note_restart(&mut self, now: Time) {
        self.distrust_pending_answer();
        self.note_empty(now);
        self.server = Server { disk: self.server.disk, ..Server::default() };
        self.read_at = None;
        self.steady = false;
        self.dead_since = None;
        self.stuck_since = None;
        self.unloaded_since = None;
        self.crash_version = None;
    }

    pub fn note_promotion(&mut self) {
        self.server.on_disk = false;
        self.server.loading = None;
        self.unloaded_since = None;
        self.server.state = if self.watched { ServerState::Master } else { ServerState::Alive };
    }

    /// `None` is a timeout or junk, which keeps the last answer. Returns the server's state if that is news.
    pub fn record(&mut self, cx: &mut Context, reading: Option<Reading>, leader_version: Option<u64>) -> Option<Event> {
        self.awaiting_answer = false;
        let Reading { server, watched, alert } = reading.filter(|_| !self.answer_is_void)?;
        let asked = self.asked_at?;
        self.watched = watched;
        self.alert = alert;
        self.looked_at = Some(asked);
        let refuses = |admission: &Admission| admission.refuses_clients;
        match server.admission {
            Some(now) if now.refuses_clients != self.server.admission.as_ref().is_some_and(refuses) => {
                cx.event(if now.refuses_clients { Event::RefusesClients(now) } else { Event::AdmitsClients(now) });
            }
            _ => {}
        }
        let disk_before = self.server.disk;
        self.crash_version = server.version.filter(|_| server.state == ServerState::Dead);
        match server.state {
            ServerState::Dead => self.record_version(cx, Server { version: None, ..server }, asked, leader_version),
            ServerState::Silent => {
                if server.version.is_some() {
                    self.server.version = server.version;
                    self.read_at = Some(asked);
                }
                let Server { state, loading, busy, stalled, .. } = server;
                self.server = Server { state, loading, busy, stalled, ..self.server };
                self.steady = false;
            }
            // Only `isalive` ran, and a frozen server passes that.
            ServerState::Alive if !watched && server.version.is_none() => {
                if self.server.state != ServerState::Silent {
                    self.server.state = ServerState::Alive;
                }
            }
            _ => self.record_version(cx, server, asked, leader_version),
        }
        if server.disk == Some(Disk::Low) && disk_before.is_none() {
            cx.event(Event::DiskLow);
        }
        self.server.disk = server.disk;
        let state = self.server.state;
        self.dead_since = (state == ServerState::Dead).then(|| self.dead_since.unwrap_or(cx.now));
        let is_unloaded = self.server.is_unloaded();
        // The time that a download stood still doesn't count against the first change after it.
        let was_loaded = self.unloaded_since.is_none();
        let lags = was_loaded && self.steady && self.server.version < leader_version;
        let is_stuck = match state {
            ServerState::Shadow if !is_unloaded => lags,
            ServerState::Shadow | ServerState::Silent => self.server.stalled,
            _ => false,
        };
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(asked));
        self.unloaded_since = is_unloaded.then(|| self.unloaded_since.unwrap_or(asked));
        self.silence = (state == ServerState::Silent && !server.busy)
            .then(|| (self.silence.map_or(asked, |(first, _)| first), asked));
        let news = if self.server.is_loading() { Event::Loading } else { Event::ServerState(state) };
        (state != ServerState::Unknown && self.announced.replace(news.clone()).as_ref() != Some(&news)).then_some(news)
    }

    /// Also notes a reload: an empty server, then a loaded one. `OwnCopy` judges what that means for the timeline.
    fn record_version(&mut self, cx: &mut Context, server: Server, asked: Time, leader_version: Option<u64>) {
        self.steady = server.version.is_some() && server.version == self.server.version;
        self.read_at = server.version.map(|_| asked);
        if let Some(version) = server.version.filter(|_| !self.steady) {
            cx.event(Event::Version(version));
        }
        self.unloaded_itself |= server.on_disk && self.server.version.is_some() && !self.server.on_disk;
        // Only `watch` reports these two, so without it they stand for as long as the version does.
        let Server { new, unreadable, .. } = if self.steady && !self.watched { self.server } else { server };
        self.server = Server { new, unreadable, ..server };
        let Some(version) = server.version.filter(|_| !server.on_disk) else {
            if (server.on_disk && !self.unloaded_itself) || server.state == ServerState::Dead {
                self.note_empty(asked);
            }
            return;
        };
        let old_files = *self.version_when_empty.get_or_insert(version);
        self.level_since = (Some(version) == leader_version).then(|| self.level_since.unwrap_or(asked));
        let reloaded = match server.state {
            ServerState::Shadow => true,
            // Such a helper doesn't say whether a version is from memory or from the old files.
            ServerState::Alive => {
                version != old_files || self.level_since.is_some_and(|since| asked.since(since) >= LEVEL_TIME)
            }
            _ => false,
        };
        if reloaded {
            let version = self.reloaded.map_or(version, |reload| reload.version.min(version));
            self.reloaded = self.empty_at.map(|after| Reloaded { after, version });
        }
    }

    fn note_empty(&mut self, at: Time) {
        self.empty_at = Some(at);
        self.unloaded_itself = false;
        self.version_when_empty = None;
        self.reloaded = None;
        self.level_since = None;
    }

    /// Judged by the server's own silence, so that a stuck helper never counts as a hung server.
    pub fn is_hung(&self, timeout: Option<Duration>) -> bool {
        timeout.zip(self.silence).is_some_and(|(timeout, (first, latest))| latest.since(first) >= timeout)
    }

    /// A shadow that fails to apply a change asks for a new dump, which the master grants only every half hour. It may
    /// never repeat a download that was cut off or could not be written. A restart mends both, given a working disk.
    /// So it does a shadow that is frozen.
    pub fn is_stuck(&self, hang_timeout: Option<Duration>) -> bool {
        let limit = if self.server.state == ServerState::Silent { hang_timeout } else { Some(STUCK_TIME) };
        self.stuck_since.zip(limit).is_some_and(|(since, limit)| self.looked_at >= Some(since + limit))
            && !self.server.disk.is_some_and(Disk::is_fault)
    }

    /// For a server that is not dead.
    pub fn obstacle(&self) -> Option<Obstacle> {
        match self.server.state {
            ServerState::Unknown => Some(Obstacle::NotChecked),
            ServerState::Silent => Some(Obstacle::ServerSilent),
            _ if self.server.version.is_none() => Some(Obstacle::NoVersion),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, timing};

    /// The master is at version 9.
    fn after(readings: impl IntoIterator<Item = (u64, Server)>) -> Health {
        let mut health = Health::default();
        for (second, server) in readings {
            let mut cx = Context::new(at(second * 1000), fastrand::Rng::with_seed(1));
            health.probe_when_due(&mut cx, &timing(), Wanted { read_after: None, keep_reading: false });
            health.record(&mut cx, Some(Reading { server, watched: true, alert: true }), Some(9));
        }
        health
    }

    /// When the server was last empty before a reload, if it shows these a second apart.
    fn reloaded_after(servers: &[(ServerState, bool)]) -> Option<Time> {
        let server = |&(state, on_disk)| Server { state, on_disk, version: Some(7), ..Server::default() };
        after((1..).zip(servers.iter().map(server))).reloaded.map(|reload| reload.after)
    }

    #[test]
    fn a_copy_stays_unreadable_until_watch_says_otherwise() {
        let empty = Server { state: ServerState::Alive, version: Some(0), ..Server::default() };
        for watched in [false, true] {
            let mut health = after([(1, Server { unreadable: true, ..empty })]);
            let mut cx = Context::new(at(9000), fastrand::Rng::with_seed(1));
            health.record(&mut cx, Some(Reading { server: empty, watched, alert: watched }), None);
            assert_eq!(health.server.unreadable, !watched);
        }
    }

    #[test]
    fn a_download_is_stuck_after_75_s_without_a_sign_of_progress_on_a_working_disk() {
        let moving = Server { state: ServerState::Shadow, on_disk: true, version: Some(7), ..Server::default() };
        let stalled = Server { stalled: true, ..moving };
        let full = Server { disk: Some(Disk::Full), ..stalled };
        let lagging = Server { on_disk: false, ..moving };
        let cases = [
            ([stalled, stalled, stalled], 75, false),
            ([stalled, stalled, stalled], 76, true),
            ([moving, moving, moving], 900, false),
            ([stalled, moving, stalled], 900, false),
            ([full, full, full], 900, false),
            ([full, full, stalled], 76, true),
            // The wait for its first change is a new one.
            ([stalled, stalled, lagging], 76, false),
        ];
        for (servers, last, is_stuck) in cases {
            assert_eq!(after([1, 40, last].into_iter().zip(servers)).is_stuck(None), is_stuck, "{servers:?} at {last}");
        }
    }

    #[test]
    fn a_silent_shadow_is_stuck_only_if_it_has_done_nothing_for_the_whole_hang_timeout() {
        let silent = Server { state: ServerState::Silent, ..Server::default() };
        let frozen = Server { stalled: true, ..silent };
        let cases = [
            ([frozen, frozen, frozen], Some(30), true),
            ([frozen, frozen, frozen], Some(31), false),
            ([frozen, frozen, frozen], None, false),
            ([frozen, silent, frozen], Some(30), false),
            ([silent, silent, silent], Some(30), false),
        ];
        for (servers, timeout, is_stuck) in cases {
            let health = after([1, 10, 31].into_iter().zip(servers));
            assert_eq!(health.is_stuck(timeout.map(Duration::from_secs)), is_stuck, "{servers:?}, {timeout:?}");
        }
    }

    #[test]
    fn only_a_restart_makes_a_reload() {
        let (empty, loaded, dead) =
            ((ServerState::Shadow, true), (ServerState::Shadow, false), (ServerState::Dead, false));
        assert_eq!(reloaded_after(&[empty, loaded]), Some(at(1000)));
        assert_eq!(reloaded_after(&[empty, loaded, dead, empty, loaded]), Some(at(4000)));
        assert_eq!(reloaded_after(&[empty, loaded, empty, empty, loaded]), Some(at(1000)));
    }
}
