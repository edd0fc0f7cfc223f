//! When to look at the server, and what the answers add up to.

use crate::node::exchange::{Mandate, Obstacle, Reload, Server, ServerState};
use crate::node::params::Timing;
use crate::node::turn::{EventKind, Output, Turn};
use crate::time::{Time, ms};
use std::time::Duration;

/// A helper without `watch` needs a second process for the version, so it is asked less often.
const POLLED_VERSION_PERIOD: Duration = ms(1000);
/// A busy master passes every version, so only a lasting match shows that a copy is the same.
const LEVEL_TIME: Duration = ms(5000);
/// For a working server whose version stands still, under a helper that reports a crash by itself.
const AT_REST_PERIOD: Duration = ms(1000);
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

#[derive(Default)]
pub struct Health {
    pub server: Server,
    pub watched: bool,
    alert: bool,
    pub read_at: Option<Time>,
    /// When the latest answer of any kind was asked for.
    pub looked_at: Option<Time>,
    pub steady: bool,
    pub dead_since: Option<Time>,
    pub reload: Option<Reload>,
    /// The last time at which the server is known to have had nothing loaded.
    pub empty_at: Option<Time>,
    /// The first version since then, which is what the old files held.
    version_when_empty: Option<u64>,
    /// Since when the version has been the leader's.
    level_since: Option<Time>,
    /// When the first and the latest of a run of silent answers were asked for.
    silence: Option<(Time, Time)>,
    announced: ServerState,
    asked_at: Option<Time>,
    awaiting_answer: bool,
    /// The answer under way describes a server that has since been replaced.
    answer_is_void: bool,
    look_again: bool,
}

impl Health {
    pub fn probe_when_due(&mut self, turn: &mut Turn, timing: &Timing, mandate: &Mandate) {
        if self.awaiting_answer {
            return;
        }
        let urgent_since = mandate.read_after.filter(|&after| {
            let unanswered = !self.steady || self.read_at < Some(after);
            self.server.state != ServerState::Dead && (unanswered || mandate.keep_reading)
        });
        let at_rest =
            self.alert && self.steady && matches!(self.server.state, ServerState::Master | ServerState::Shadow);
        let due = match (self.asked_at, urgent_since) {
            (Some(_), _) if self.look_again => turn.now,
            (None, _) => turn.now,
            (Some(asked), None) if at_rest => asked + timing.check_period.max(AT_REST_PERIOD),
            (Some(asked), None) => asked + timing.check_period,
            (Some(asked), Some(since)) if asked < since => turn.now,
            // Quick at first, then ever slower, in case the version never comes to rest.
            (Some(asked), Some(since)) => {
                asked + (asked.since(since) / 8).max(SHORTEST_PROBE_GAP).min(timing.check_period)
            }
        };
        if turn.reached(due) {
            let version_is_old = self.read_at.is_none_or(|at| turn.now.since(at) >= POLLED_VERSION_PERIOD);
            self.asked_at = Some(turn.now);
            (self.awaiting_answer, self.answer_is_void, self.look_again) = (true, false, false);
            turn.output(Output::Probe { with_version: urgent_since.is_some() || version_is_old });
        }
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
        self.server = Server::default();
        (self.read_at, self.steady, self.dead_since) = (None, false, None);
    }

    /// `None` is a timeout or junk, which keeps the last answer.
    pub fn record(&mut self, turn: &mut Turn, reading: Option<Reading>, leader_version: Option<u64>) {
        self.awaiting_answer = false;
        let (Some(Reading { server, watched, alert }), Some(asked), false) =
            (reading, self.asked_at, self.answer_is_void)
        else {
            return;
        };
        (self.watched, self.alert) = (watched, alert);
        self.looked_at = Some(asked);
        match server.state {
            ServerState::Silent => {
                if server.version.is_some() {
                    self.server.version = server.version;
                    self.read_at = Some(asked);
                }
                self.server.state = ServerState::Silent;
                self.steady = false;
            }
            // Only `isalive` ran, and a frozen server passes that.
            ServerState::Alive if !watched && server.version.is_none() => {
                if self.server.state != ServerState::Silent {
                    self.server.state = ServerState::Alive;
                }
            }
            _ => self.record_version(turn, server, asked, leader_version),
        }
        let state = self.server.state;
        self.dead_since = (state == ServerState::Dead).then(|| self.dead_since.unwrap_or(turn.now));
        self.silence = (state == ServerState::Silent).then(|| (self.silence.map_or(asked, |(first, _)| first), asked));
        if state != self.announced {
            self.announced = state;
            turn.event(EventKind::Health, describe(state));
        }
    }

    fn record_version(&mut self, turn: &mut Turn, server: Server, asked: Time, leader_version: Option<u64>) {
        self.steady = server.version.is_some() && server.version == self.server.version;
        self.read_at = server.version.map(|_| asked);
        if let (Some(version), false) = (server.version, self.steady) {
            turn.event(EventKind::Version, format!("the server's version is {version}"));
        }
        // Only `watch` can tell, and it may just be restarting.
        self.server = Server { new: server.new || (self.steady && self.server.new), ..server };
        let Some(version) = server.version.filter(|_| !server.on_disk) else {
            if server.on_disk || server.state == ServerState::Dead {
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
            let version = self.reload.map_or(version, |reload| reload.version.min(version));
            self.reload = self.empty_at.map(|after| Reload { after, version });
        }
    }

    fn note_empty(&mut self, at: Time) {
        (self.empty_at, self.version_when_empty, self.reload) = (Some(at), None, None);
        self.level_since = None;
    }

    /// Judged by the server's own silence, so that a stuck helper never counts as a hung server.
    pub fn is_hung(&self, timeout: Option<Duration>) -> bool {
        timeout.zip(self.silence).is_some_and(|(timeout, (first, latest))| latest.since(first) >= timeout)
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        match self.server.state {
            ServerState::Unknown => Some(Obstacle::NotChecked),
            ServerState::Dead => Some(Obstacle::ServerDead),
            ServerState::Silent => Some(Obstacle::ServerSilent),
            _ if self.server.version.is_none() => Some(Obstacle::NoVersion),
            _ => None,
        }
    }
}

fn describe(state: ServerState) -> &'static str {
    match state {
        ServerState::Unknown => "the server's state is unknown",
        ServerState::Dead => "the server is dead",
        ServerState::Silent => "the server is running but does not answer",
        ServerState::Alive => "the server is alive",
        ServerState::Master => "the server is alive, as master",
        ServerState::Shadow => "the server is alive, as a shadow connected to the master",
        ServerState::Disconnected => "the server is alive, as a shadow with no master",
    }
}
