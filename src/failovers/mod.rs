//! The last hundred changes of master, with no I/O. No election depends on any of this.
//!
//! Each node writes down what it sees, and [`Exchange`] fetches what it has missed. Records merge to the
//! same set in any order, so no node's is the original.

mod exchange;
#[cfg(test)]
mod tests;

pub use exchange::Exchange;

use crate::node::{History, NodeId, Timeline};
use crate::wire::failovers::{
    Aftermath, Count, Fingerprint, HistoryFile, HistoryNote, MAX_LISTS, MAX_NAME_BYTES, MAX_PATH_BYTES, MAX_SAVED,
    NameSource, Named, Record, Saved, fingerprint,
};
use std::collections::{BTreeMap, BTreeSet};

pub const MAX_RECORDS: usize = 100;
const MAX_UNPLACED: usize = 8;

#[derive(Default)]
pub struct Failovers {
    /// Oldest first.
    records: Vec<(Record, Fingerprint)>,
    /// Files whose record has yet to come from a peer.
    unplaced: Vec<(Timeline, Saved)>,
    /// A few may still lack their record.
    aftermaths: BTreeMap<Timeline, (Aftermath, Fingerprint)>,
    changed: bool,
}

/// How much of the history a release keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    /// As 0.2.0 does.
    Records,
    Whole,
}

/// How a node stands to the master of the history that it holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Witness {
    /// That master may be long gone.
    Remembers,
    Follows,
    IsMaster,
}

impl Failovers {
    pub fn restored(file: HistoryFile) -> Failovers {
        let mut failovers = Failovers::default();
        for record in file.records {
            failovers.merge(record);
        }
        for aftermath in file.aftermaths {
            failovers.merge_aftermath(aftermath);
        }
        Failovers { changed: false, ..failovers }
    }

    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.iter().map(|(record, _)| record)
    }

    pub fn aftermath(&self, timeline: Timeline) -> Option<&Aftermath> {
        self.aftermaths.get(&timeline).map(|(aftermath, _)| aftermath)
    }

    /// For the hellos.
    pub fn digests(&self) -> HistoryNote {
        HistoryNote::Digests { records: self.digest(Scope::Records), whole: self.digest(Scope::Whole) }
    }

    fn digest(&self, scope: Scope) -> Fingerprint {
        self.fingerprints(scope).fold([0; 8], |sum, (_, print)| combine(sum, print))
    }

    fn fingerprints(&self, scope: Scope) -> impl DoubleEndedIterator<Item = (&Record, Fingerprint)> {
        self.records.iter().map(move |(record, print)| {
            let aftermath = self.aftermaths.get(&record.timeline()).filter(|_| scope == Scope::Whole);
            (record, aftermath.map_or(*print, |(_, further)| combine(*print, *further)))
        })
    }

    /// What the file should now hold, if that has changed since the last call.
    pub fn take_unstored(&mut self) -> Option<HistoryFile> {
        std::mem::take(&mut self.changed).then(|| HistoryFile {
            records: self.records().cloned().collect(),
            aftermaths: self.records().filter_map(|record| self.aftermath(record.timeline())).cloned().collect(),
        })
    }

    /// Writes down the takeover that began `history`, once its master has served.
    pub fn observe(&mut self, history: &History, witness: Witness, name: impl Fn(NodeId) -> (NameSource, String)) {
        let Some(takeover) = history.takeover.filter(|_| history.served) else { return };
        let timeline = history.timeline;
        let known = self.find(timeline);
        // A master of release 0.2.0 may have moved on to a new timeline, with no new takeover.
        let is_this_takeover = |record: &Record| {
            (record.unix_time, record.to.address, record.outage_ms)
                == (takeover.unix_time, takeover.leader, takeover.outage_ms)
        };
        if history.ancestors[0].and_then(|parent| self.find(parent.timeline)).is_some_and(is_this_takeover) {
            return;
        }
        let named = |address| {
            let (mut source, mut name) = name(address);
            if source == NameSource::Node && witness == Witness::IsMaster && known.is_none() {
                source = NameSource::NewMaster;
            }
            name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
            Named { source, name, address }
        };
        // A node that has not been heard has no name, but an earlier record may have it.
        let parent =
            history.ancestors.iter().flatten().find(|ancestor| ancestor.served && ancestor.timeline < timeline);
        let last_master = parent.and_then(|parent| self.find(parent.timeline)).map(|record| record.to.clone());
        let from = better_name(takeover.from.map(named), last_master);
        // Terms start again if all state files are lost. A master that is at work now came after all others, so if
        // its term doesn't show that, it opens a new era.
        let era = match self.records().last() {
            Some(last) if known.is_none() && witness != Witness::Remembers => {
                last.era.saturating_add((history.term <= last.term).into())
            }
            _ => 0,
        };
        let to = named(takeover.leader);
        self.merge(Record {
            era,
            term: timeline.term,
            tag: timeline.tag,
            unix_time: takeover.unix_time,
            from: better_name(known.and_then(|known| known.from.clone()), from),
            to: better_name(known.map(|known| known.to.clone()), Some(to.clone())).unwrap_or(to),
            cause: takeover.cause.into(),
            outage_ms: takeover.outage_ms,
            lost: takeover.lost,
            exact: takeover.exact,
            saved: Vec::new(),
        });
    }

    /// Notes a file of changes that the master of `timeline` lacked.
    pub fn add_saved(&mut self, timeline: Timeline, mut saved: Saved) {
        shorten(&mut saved.node, &mut saved.file);
        if let Some(record) = self.find(timeline) {
            self.merge(Record { saved: vec![saved], ..record.clone() });
        } else if self.unplaced.len() < MAX_UNPLACED {
            self.unplaced.push((timeline, saved));
        }
    }

    /// Notes what this node's helper has reported.
    pub fn add_aftermath(&mut self, mut aftermath: Aftermath) {
        for mended in &mut aftermath.mended {
            shorten(&mut mended.node, &mut mended.list);
        }
        self.merge_aftermath(aftermath);
    }

    fn merge_aftermath(&mut self, mut new: Aftermath) {
        let timeline = new.timeline();
        let has_room = self.find(timeline).is_some() || self.aftermaths.len() < self.records.len() + MAX_UNPLACED;
        if !new.is_within_limits() || !has_room {
            return;
        }
        let known = self.aftermath(timeline).cloned().unwrap_or_default();
        // A list grows while the recovery lasts, so its greatest count is its latest.
        new.mended.extend(known.mended.clone());
        new.mended.sort_unstable_by(|one, other| other.cmp(one));
        let mut lists = BTreeSet::new();
        new.mended.retain(|mended| lists.insert((mended.node.clone(), mended.list.clone())));
        new.mended.truncate(MAX_LISTS);
        let joined = Aftermath {
            skipped: new.skipped.max(known.skipped),
            used: new.used.max(known.used),
            admitted_ms: new.admitted_ms.max(known.admitted_ms),
            ..new
        };
        self.changed |= joined != known;
        let print = fingerprint(&joined);
        self.aftermaths.insert(timeline, (joined, print));
    }

    pub fn merge(&mut self, mut record: Record) {
        if !record.is_within_limits() {
            return;
        }
        let (before, timeline) = (self.digest(Scope::Records), record.timeline());
        if let Some(place) = self.records.iter().position(|(known, _)| known.timeline() == timeline) {
            record = join(self.records.remove(place).0, record);
        }
        record.saved.extend(self.unplaced.extract_if(.., |(wanted, _)| *wanted == timeline).map(|(_, saved)| saved));
        record.saved.sort_unstable_by(|one, other| other.cmp(one));
        record.saved.dedup();
        record.saved.truncate(MAX_SAVED);
        // The clock only parts two masters that won the same term.
        let order = |record: &Record| (record.era, record.term, record.unix_time, record.tag);
        let place = self.records.partition_point(|(known, _)| order(known) < order(&record));
        let print = fingerprint(&record);
        self.records.insert(place, (record, print));
        if self.records.len() > MAX_RECORDS {
            self.aftermaths.remove(&self.records.remove(0).0.timeline());
        }
        self.changed |= self.digest(Scope::Records) != before;
    }

    fn find(&self, timeline: Timeline) -> Option<&Record> {
        self.records().find(|record| record.timeline() == timeline)
    }
}

fn combine(one: Fingerprint, other: Fingerprint) -> Fingerprint {
    (u64::from_be_bytes(one) ^ u64::from_be_bytes(other)).to_be_bytes()
}

/// To what the formats allow. A path keeps its end.
fn shorten(node: &mut String, path: &mut String) {
    node.truncate(node.floor_char_boundary(MAX_NAME_BYTES));
    if path.len() > MAX_PATH_BYTES {
        let cut = path.ceil_char_boundary(path.len() + 3 - MAX_PATH_BYTES);
        path.replace_range(..cut, "...");
    }
}

/// The first, unless the second has a better source. So a node that is renamed keeps its old name in the past.
fn better_name(first: Option<Named>, second: Option<Named>) -> Option<Named> {
    let source = |named: &Option<Named>| named.as_ref().map(|named| named.source);
    if source(&second) > source(&first) { second } else { first }
}

/// Two accounts of one takeover. Either may have come by way of a release that knows less of it.
fn join(one: Record, other: Record) -> Record {
    Record {
        era: one.era.max(other.era),
        term: one.term,
        tag: one.tag,
        unix_time: one.unix_time.max(other.unix_time),
        from: one.from.max(other.from),
        to: one.to.max(other.to),
        cause: one.cause.max(other.cause),
        outage_ms: one.outage_ms.max(other.outage_ms),
        lost: one.lost.max(other.lost),
        exact: one.exact || other.exact,
        saved: [one.saved, other.saved].concat(),
    }
}

/// How well the number of a copy's changes after the `shared` version tells what the new master lacks.
pub fn count_of_saved(shared: u64, has_served_copy: bool) -> Count {
    match shared {
        0 => Count::Unsure,
        // After a reboot, the end of even the master's own change log may be missing.
        _ if has_served_copy => Count::Exact,
        _ => Count::AtLeast,
    }
}

/// The first timeline that served after `copy`, and so the one whose master lacked that copy's last changes.
pub fn successor_of(history: &History, copy: Timeline) -> Timeline {
    let mut successor = history.timeline;
    for ancestor in history.ancestors.iter().flatten() {
        if ancestor.timeline == copy {
            return successor;
        } else if ancestor.served {
            successor = ancestor.timeline;
        }
    }
    history.timeline
}
