//! Keeping the history of changes of master: what this node sees, what peers send, and what the helper saves.

use crate::failovers::{Exchange, Failovers, Witness, count_of_saved, successor_of};
use crate::helper_output::SavedChanges;
use crate::node::{Node, NodeId, Peer, Takeover, Timeline};
use crate::report::shortfall;
use crate::time::{Time, short_millis};
use crate::wire::failovers::{Aftermath, Count, HistoryFile, HistoryNote, NameSource, Saved};
use std::path::PathBuf;

#[derive(Default)]
pub struct HistoryKeeper {
    pub failovers: Failovers,
    pub exchange: Exchange,
    /// The last one that was written down.
    observed: Option<(Timeline, Takeover)>,
    /// The timeline of this node's copy, and the one that it was on before.
    copy: Timeline,
    former_copy: Timeline,
    /// The last that this run of the daemon has served as master.
    served: Option<Timeline>,
    /// How long this node's master took to admit clients, once that has been written down.
    admitted_ms: Option<u32>,
    /// For the `save-changes` that runs: the timeline whose master lacked them, and what its count will be worth.
    saving: Option<(Timeline, Count)>,
    /// The failovers that have skipped too few ids, and of which the log has said so.
    shortfalls: Vec<Timeline>,
    /// A warning that stands until the peers have made up for the file.
    pub damage: Option<String>,
    /// Nothing has changed since [`HistoryKeeper::publish`].
    is_published: bool,
}

impl HistoryKeeper {
    pub fn new(loaded: Result<HistoryFile, PathBuf>) -> HistoryKeeper {
        let damage = loaded.as_ref().err().map(|aside| {
            format!("this node's history was unreadable and is kept as {}; other nodes refill it", aside.display())
        });
        let file = loaded.unwrap_or_default();
        let shortfalls = shortfalls(&file).map(|(timeline, _)| timeline).collect();
        HistoryKeeper { failovers: Failovers::restored(file), shortfalls, damage, ..HistoryKeeper::default() }
    }

    /// Call after each step of the node.
    pub fn follow(&mut self, node: &Node, news: Option<Aftermath>) {
        let view = node.election();
        let (history, copy) = (view.freshness.history(), view.freshness.own_timeline());
        if copy != self.copy {
            self.former_copy = std::mem::replace(&mut self.copy, copy);
        }
        if node.is_serving() {
            self.served = Some(history.timeline);
        }
        let current = history.takeover.filter(|_| history.served).map(|takeover| (history.timeline, takeover));
        if std::mem::replace(&mut self.observed, current) != current {
            self.observe_takeover(node);
        }
        if let Some(news) = news {
            self.note_aftermath(node, history.timeline, news);
        }
        let admitted_ms = view.admitting.took().map(short_millis);
        if std::mem::replace(&mut self.admitted_ms, admitted_ms).is_none() && admitted_ms.is_some() {
            self.note_aftermath(node, history.timeline, Aftermath { admitted_ms, ..Aftermath::default() });
        }
    }

    /// Worth repeating now and then, since a node's name may be heard later than of its takeover.
    pub fn observe_takeover(&mut self, node: &Node) {
        let view = node.election();
        let history = view.freshness.history();
        let witness = match history.leader() {
            Some(master) if master == view.me() && view.role.lease().is_some() => Witness::IsMaster,
            Some(master) if view.known_leader() == Some(master) => Witness::Follows,
            _ => Witness::Remembers,
        };
        self.failovers.observe(history, witness, |id| {
            let is_heard = id == view.me() || view.peers.get(id).and_then(Peer::config).is_some();
            (if is_heard { NameSource::Node } else { NameSource::MemberList }, view.name(id).name)
        });
        self.is_published = false;
    }

    /// Returns the answers.
    pub fn take_note(&mut self, node: &Node, now: Time, from: NodeId, note: HistoryNote) -> Vec<HistoryNote> {
        let peers = &node.election().peers;
        if peers.get(from).is_none() {
            return Vec::new();
        }
        self.exchange.retain_members(|member| peers.get(member).is_some());
        let answers = self.exchange.receive(now, from, note, &mut self.failovers);
        if self.damage.take_if(|_| self.exchange.agrees(now, &self.failovers) == Some(true)).is_some() {
            log::info!("the history of failovers has been refilled from the other nodes");
        }
        self.is_published = false;
        answers
    }

    pub fn begin_saving_changes(&mut self, node: &Node, shared: u64) {
        let history = node.election().freshness.history();
        let copy = if self.copy == history.timeline { self.former_copy } else { self.copy };
        let count = count_of_saved(shared, self.served == Some(copy));
        self.saving = Some((successor_of(history, copy), count));
    }

    pub fn note_saved_changes(
        &mut self,
        node: &Node,
        SavedChanges { changes, file }: SavedChanges,
        news: Option<Aftermath>,
    ) {
        let Some((timeline, count)) = self.saving.take() else { return };
        let name = node.election().params.name.clone();
        self.failovers.add_saved(timeline, Saved { count, changes, node: name, file });
        if let Some(news) = news {
            // Changes that the new master may have say nothing about its skip.
            self.note_aftermath(
                node,
                timeline,
                Aftermath { used: news.used.filter(|_| count != Count::Unsure), ..news },
            );
        }
        self.is_published = false;
    }

    fn note_aftermath(&mut self, node: &Node, Timeline { term, tag }: Timeline, mut news: Aftermath) {
        for mended in &mut news.mended {
            mended.node = node.election().params.name.clone();
        }
        self.failovers.add_aftermath(Aftermath { term, tag, ..news });
        self.is_published = false;
    }

    /// Brings the note for the peers up to date. Returns the file if it has to be written.
    pub fn publish(&mut self, note: &mut Option<HistoryNote>) -> Option<HistoryFile> {
        if std::mem::replace(&mut self.is_published, true) {
            return None;
        }
        *note = Some(self.failovers.digests());
        let file = self.failovers.take_unstored()?;
        let told = std::mem::take(&mut self.shortfalls);
        for (timeline, words) in shortfalls(&file) {
            if !told.contains(&timeline) {
                log::error!("after election {}, {words}", timeline.term);
            }
            self.shortfalls.push(timeline);
        }
        Some(file)
    }
}

fn shortfalls(file: &HistoryFile) -> impl Iterator<Item = (Timeline, String)> {
    file.aftermaths.iter().filter_map(|each| Some((each.timeline(), shortfall(each.skipped?, each.used?)?)))
}
