//! Keeping the history of changes of master: what this node sees, what peers send, and what the helper saves.

use crate::daemon::event_loop::Daemon;
use crate::failovers::{Exchange, Failovers, Witness, count_of_saved, successor_of};
use crate::helper_output::SavedChanges;
use crate::node::{NodeId, Peer, Takeover, Timeline};
use crate::report::shortfall;
use crate::time::Time;
use crate::wire::failovers::{Aftermath, Count, HistoryFile, HistoryNote, NameSource, Saved};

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
    /// For the `save-changes` that runs: the timeline whose master lacked them, and what its count will be worth.
    saving: Option<(Timeline, Count)>,
    /// The failovers that have skipped too few ids, and of which the log has said so.
    shortfalls: Vec<Timeline>,
}

impl HistoryKeeper {
    pub fn new(file: HistoryFile) -> HistoryKeeper {
        let shortfalls = shortfalls(&file).map(|(timeline, _)| timeline).collect();
        HistoryKeeper { failovers: Failovers::restored(file), shortfalls, ..HistoryKeeper::default() }
    }
}

impl Daemon {
    /// Call after each step of the node.
    pub fn follow_history(&mut self) {
        let (view, keeper) = (self.node.election(), &mut self.state.history);
        let (history, copy) = (view.freshness.history(), view.freshness.own_timeline());
        if copy != keeper.copy {
            keeper.former_copy = std::mem::replace(&mut keeper.copy, copy);
        }
        if self.node.is_serving() {
            keeper.served = Some(history.timeline);
        }
        let current = history.takeover.filter(|_| history.served).map(|takeover| (history.timeline, takeover));
        if std::mem::replace(&mut keeper.observed, current) != current || self.peers.wire.history_note.is_none() {
            self.observe_takeover();
        }
        if let Some(news) = self.state.recoverer.tally.news.take() {
            self.note_aftermath(self.node.election().freshness.history().timeline, news);
        }
    }

    /// Worth repeating now and then, since a node's name may be heard later than of its takeover.
    pub fn observe_takeover(&mut self) {
        let view = self.node.election();
        let history = view.freshness.history();
        let witness = match history.leader() {
            Some(master) if master == view.me() && view.role.lease().is_some() => Witness::IsMaster,
            Some(master) if view.known_leader() == Some(master) => Witness::Follows,
            _ => Witness::Remembers,
        };
        self.state.history.failovers.observe(history, witness, |id| {
            let is_heard = id == view.me() || view.peers.get(id).and_then(Peer::config).is_some();
            (if is_heard { NameSource::Node } else { NameSource::MemberList }, view.name(id).name)
        });
        self.publish_history();
    }

    pub fn take_history_note(&mut self, now: Time, from: NodeId, note: HistoryNote) {
        let (peers, keeper) = (&self.node.election().peers, &mut self.state.history);
        if peers.get(from).is_none() {
            return;
        }
        keeper.exchange.retain_members(|member| peers.get(member).is_some());
        for answer in keeper.exchange.receive(now, from, note, &mut keeper.failovers) {
            self.peers.send_history_note(now, from, &answer);
        }
        if self.files.history_damage.is_some() && keeper.exchange.agrees(now, &keeper.failovers) == Some(true) {
            log::info!("the history of failovers has been refilled from the other nodes");
            self.files.history_damage = None;
        }
        self.publish_history();
    }

    pub fn begin_saving_changes(&mut self, shared: u64) {
        let (history, keeper) = (self.node.election().freshness.history(), &mut self.state.history);
        let copy = if keeper.copy == history.timeline { keeper.former_copy } else { keeper.copy };
        let count = count_of_saved(shared, keeper.served == Some(copy));
        keeper.saving = Some((successor_of(history, copy), count));
    }

    pub fn note_saved_changes(&mut self, SavedChanges { changes, file }: SavedChanges, news: Option<Aftermath>) {
        let Some((timeline, count)) = self.state.history.saving.take() else { return };
        let node = self.node.election().params.name.clone();
        self.state.history.failovers.add_saved(timeline, Saved { count, changes, node, file });
        if let Some(news) = news {
            // Changes that the new master may have say nothing about its skip.
            self.note_aftermath(timeline, Aftermath { used: news.used.filter(|_| count != Count::Unsure), ..news });
        }
        self.publish_history();
    }

    fn note_aftermath(&mut self, Timeline { term, tag }: Timeline, mut news: Aftermath) {
        for mended in &mut news.mended {
            mended.node = self.node.election().params.name.clone();
        }
        self.state.history.failovers.add_aftermath(Aftermath { term, tag, ..news });
        self.publish_history();
    }

    fn publish_history(&mut self) {
        let keeper = &mut self.state.history;
        self.peers.wire.history_note = Some(keeper.failovers.digests());
        if let Some(file) = keeper.failovers.take_unstored() {
            let told = std::mem::take(&mut keeper.shortfalls);
            for (timeline, words) in shortfalls(&file) {
                if !told.contains(&timeline) {
                    log::error!("after election {}, {words}", timeline.term);
                }
                keeper.shortfalls.push(timeline);
            }
            self.files.store_history(&mut self.reactor, file);
        }
    }
}

fn shortfalls(file: &HistoryFile) -> impl Iterator<Item = (Timeline, String)> {
    file.aftermaths.iter().filter_map(|each| Some((each.timeline(), shortfall(each.skipped?, each.used?)?)))
}
