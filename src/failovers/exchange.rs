//! Catching up: a node that sees another digest in a hello lists what it has, and gets what it lacks.

use super::{Failovers, Scope};
use crate::node::NodeId;
use crate::time::{Time, ms};
use crate::wire::failovers::{Fingerprint, HistoryNote};
use std::time::Duration;

/// The next hello brings the next batch.
pub const MAX_BATCH: usize = 34;
/// Between two questions to one peer, and between two answers.
const GAP: Duration = ms(500);
/// How long a digest is believed. One hello may be lost.
const MEMORY: Duration = ms(2500);

#[derive(Default)]
pub struct Exchange(Vec<Peer>);

struct Peer {
    id: NodeId,
    scope: Scope,
    digest: Option<(Time, Fingerprint)>,
    next_question: Time,
    next_answer: Time,
}

impl Exchange {
    /// Returns what to send back. `from` must be a member, which bounds what is kept here.
    pub fn receive(&mut self, now: Time, from: NodeId, note: HistoryNote, own: &mut Failovers) -> Vec<HistoryNote> {
        let place = self.0.iter().position(|peer| peer.id == from).unwrap_or_else(|| {
            self.0.push(Peer { id: from, scope: Scope::Records, digest: None, next_question: now, next_answer: now });
            self.0.len() - 1
        });
        let peer = &mut self.0[place];
        match note {
            HistoryNote::Digest(digest) | HistoryNote::Digests { whole: digest, .. } => {
                peer.scope = if matches!(note, HistoryNote::Digest(_)) { Scope::Records } else { Scope::Whole };
                peer.digest = Some((now, digest));
                if digest != own.digest(peer.scope) && now >= peer.next_question {
                    peer.next_question = now + GAP;
                    return vec![HistoryNote::Has(own.fingerprints(peer.scope).map(|(_, print)| print).collect())];
                }
            }
            HistoryNote::Has(theirs) if now >= peer.next_answer => {
                peer.next_answer = now + GAP;
                // Newest first, since the peer may have dropped the oldest for good.
                let lacking = own.fingerprints(peer.scope).rev().filter(|(_, print)| !theirs.contains(print));
                let mut answers = Vec::new();
                for (record, _) in lacking.take(MAX_BATCH) {
                    answers.push(HistoryNote::Record(record.clone().into()));
                    let aftermath = own.aftermath(record.timeline()).filter(|_| peer.scope == Scope::Whole);
                    answers.extend(aftermath.cloned().map(HistoryNote::Aftermath));
                }
                return answers;
            }
            HistoryNote::Has(_) => {}
            HistoryNote::Record(record) => own.merge(*record),
            HistoryNote::Aftermath(aftermath) => own.merge_aftermath(aftermath),
        }
        Vec::new()
    }

    pub fn retain_members(&mut self, is_member: impl Fn(NodeId) -> bool) {
        self.0.retain(|peer| is_member(peer.id));
    }

    /// Whether every peer that has spoken lately has the same records. `None` if none has.
    pub fn agrees(&self, now: Time, own: &Failovers) -> Option<bool> {
        let recent = |peer: &Peer| peer.digest.filter(|&(at, _)| now < at + MEMORY);
        self.0.iter().filter_map(|peer| Some(recent(peer)?.1 == own.digest(peer.scope))).min()
    }
}
