//! A model of upstream's daemon, from its observed behaviour.

use crate::host::Upstream;
use crate::world::{Micros, World};
use leil_uraft::node::{Kind, LegacyBody, LegacyFrame, Timing};
use leil_uraft::report::Role;
use leil_uraft::time::micros;
use leil_uraft::wire::legacy::{decode, encode};

pub struct LegacyPeer {
    release: Upstream,
    role: Role,
    /// Upstream's word for a leader that a majority has answered. Only a president promotes its server.
    president: bool,
    term: u64,
    voted_for: Option<usize>,
    loyal_to: Option<usize>,
    /// This and the times below count heartbeat periods.
    tick: u64,
    promise: u64,
    loyal_until: u64,
    stand_at: u64,
    answered: [Option<u64>; 16],
    votes: [Option<bool>; 16],
    next_tick: Micros,
}

impl LegacyPeer {
    pub fn new(now: Micros, release: Upstream, timing: &Timing) -> LegacyPeer {
        let promise = micros(timing.promise) / micros(timing.heartbeat);
        LegacyPeer {
            release,
            role: Role::Follower,
            president: false,
            term: 0,
            voted_for: None,
            loyal_to: None,
            tick: 0,
            promise,
            loyal_until: promise + 1,
            stand_at: promise + 1 + now % 7,
            answered: [None; 16],
            votes: [None; 16],
            next_tick: now,
        }
    }

    pub fn next_tick(&self) -> Micros {
        self.next_tick
    }

    fn stand(&mut self, me: usize) {
        self.role = Role::Candidate;
        self.term += 1;
        self.voted_for = Some(me);
        self.votes = [None; 16];
        self.votes[me] = Some(true);
    }
}

impl World {
    fn legacy_version(&self, host: usize) -> u64 {
        if self.hosts[host].setup.kind == Kind::Metadata { self.hosts[host].server.data.version() } else { 0 }
    }

    pub fn legacy_tick(&mut self, host: usize) {
        let members = self.hosts.len();
        let version = self.legacy_version(host);
        let setup = self.hosts[host].setup;
        let fit = self.hosts[host].server.running;
        let spread = self.rng.u64(1..10);
        let peer = self.hosts[host].legacy.as_mut().unwrap();
        peer.tick += 1;
        peer.next_tick += micros(setup.timing.heartbeat);
        peer.answered[host] = Some(peer.tick);
        let was_president = peer.president;
        let grace = if peer.release == Upstream::V5 && was_president {
            micros(setup.timing.grace) / micros(setup.timing.heartbeat)
        } else {
            0
        };
        let loyal = peer.answered.iter().flatten().filter(|&&tick| peer.tick - tick < peer.promise + grace).count();
        if was_president && (loyal <= members / 2 || !fit) {
            peer.president = false;
            peer.role = Role::Follower;
            peer.stand_at = peer.tick + peer.promise + spread;
        } else if peer.role == Role::Leader {
            peer.president = loyal > members / 2;
        } else if peer.tick >= peer.stand_at && fit {
            peer.stand(host);
            peer.stand_at = peer.tick + peer.promise + spread;
        }
        let sender = host as i32;
        let body =
            if peer.role == Role::Leader { LegacyBody::Heartbeat { sender } } else { LegacyBody::Vote { sender } };
        let frame = LegacyFrame { body, term: peer.term, tick: peer.tick, version };
        let role = peer.role;
        let votes = peer.votes;
        for to in self
            .all()
            .filter(|&to| to != host && (role == Role::Leader || role == Role::Candidate && votes[to].is_none()))
        {
            self.transmit(host, to, encode(&frame).to_vec());
        }
        self.follow_presidency(host, was_president);
    }

    fn follow_presidency(&mut self, host: usize, was_president: bool) {
        match (was_president, self.hosts[host].legacy.as_ref().unwrap().president) {
            (false, true) => {
                self.promote_server(host);
                self.add_address(host);
            }
            (true, false) => {
                self.drop_address(host);
                self.restart_server(host);
            }
            _ => {}
        }
    }

    pub fn legacy_receive(&mut self, host: usize, from: usize, bytes: &[u8]) {
        let Some(frame) = decode(bytes) else { return };
        let members = self.hosts.len();
        let version = self.legacy_version(host);
        let spread = self.rng.u64(1..10);
        let peer = self.hosts[host].legacy.as_mut().unwrap();
        let was_president = peer.president;
        let current = frame.term >= peer.term;
        if frame.term > peer.term {
            peer.term = frame.term;
            if peer.president && peer.release == Upstream::V4 {
                return peer.stand(host);
            }
            peer.role = Role::Follower;
            peer.voted_for = None;
            peer.president = false;
        }
        let reply = match frame.body {
            _ if !current && peer.release == Upstream::V4 => None,
            LegacyBody::Heartbeat { .. } => {
                if current {
                    peer.role = Role::Follower;
                    peer.president = false;
                    peer.loyal_to = Some(from);
                    peer.loyal_until = peer.tick + peer.promise + 1;
                    peer.stand_at = peer.tick + peer.promise + spread;
                }
                Some(LegacyBody::HeartbeatReply { accepted: current })
            }
            LegacyBody::Vote { .. } => {
                let free = if peer.tick < peer.loyal_until {
                    peer.loyal_to == Some(from)
                } else {
                    peer.voted_for.is_none_or(|id| id == from)
                };
                let granted = current && peer.role == Role::Follower && frame.version >= version && free;
                if granted {
                    peer.voted_for = Some(from);
                    peer.stand_at = peer.tick + peer.promise + spread;
                }
                Some(LegacyBody::VoteReply { granted })
            }
            LegacyBody::HeartbeatReply { .. } if current && peer.role == Role::Leader => {
                peer.answered[from] = peer.answered[from].max(Some(frame.tick.min(peer.tick)));
                None
            }
            LegacyBody::VoteReply { granted } if current && peer.role == Role::Candidate => {
                peer.votes[from] = Some(granted);
                if peer.votes.iter().filter(|vote| **vote == Some(true)).count() > members / 2 {
                    peer.role = Role::Leader;
                }
                None
            }
            _ => None,
        };
        if let Some(body) = reply {
            let reply = LegacyFrame { body, term: peer.term, tick: frame.tick, version };
            self.transmit(host, from, encode(&reply).to_vec());
        }
        self.follow_presidency(host, was_president);
    }
}
