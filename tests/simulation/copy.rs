//! One copy of the metadata: who wrote each of its changes, and the markers among them.

use leil_uraft::node::{Mark, Timeline};

#[derive(Clone, Debug, PartialEq)]
pub struct Data {
    /// Runs of changes, as (the promotion that wrote them, the last version).
    runs: Vec<(u64, u64)>,
    markers: Vec<Marker>,
    /// The version after which it has changes of a master that never had those before.
    pub spliced_at: Option<u64>,
    /// The server has put its own old log on top of a download, which the helper can see.
    has_replayed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Marker {
    /// The version that it ends in.
    version: u64,
    timeline: Timeline,
    parent: Timeline,
}

impl Default for Data {
    fn default() -> Data {
        Data::at(100)
    }
}

impl Data {
    pub fn at(version: u64) -> Data {
        Data { runs: vec![(0, version)], markers: Vec::new(), spliced_at: None, has_replayed: false }
    }

    /// It shares no change with any other.
    pub fn backup(version: u64) -> Data {
        Data { runs: vec![(u64::MAX, version)], ..Data::at(version) }
    }

    pub fn version(&self) -> u64 {
        self.runs.last().unwrap().1
    }

    pub fn extend_to(&mut self, writer: u64, version: u64) {
        match self.runs.last_mut() {
            Some((_, end)) if *end >= version => {}
            Some((last, end)) if *last == writer => *end = version,
            _ => self.runs.push((writer, version)),
        }
    }

    pub fn write_marker(&mut self, writer: u64, timeline: Timeline) {
        // The helper has a spliced master begin its logs afresh.
        if self.mark().spliced {
            (self.markers, self.has_replayed) = (Vec::new(), false);
        }
        let (version, parent) = (self.version() + 1, self.mark().timeline);
        self.extend_to(writer, version);
        self.markers.push(Marker { version, timeline, parent });
    }

    /// What the helper reads from the change log. It can't see `runs` or `spliced_at`.
    pub fn mark(&self) -> Mark {
        let start = Mark { timeline: Timeline::default(), spliced: self.has_replayed };
        self.markers.iter().fold(start, |mark, marker| Mark {
            timeline: marker.timeline,
            spliced: mark.spliced || marker.parent != mark.timeline,
        })
    }

    /// Whether the change that ended in `version` is `writer`'s.
    pub fn has(&self, writer: u64, version: u64) -> bool {
        self.runs.iter().find(|(_, end)| *end >= version).is_some_and(|(wrote, _)| *wrote == writer)
    }

    pub fn truncate(&mut self, version: u64) {
        if let Some(last) = self.runs.iter().position(|(_, end)| *end >= version) {
            self.runs.truncate(last + 1);
            self.runs[last].1 = version;
        }
        self.markers.retain(|marker| marker.version <= version);
    }

    /// Takes whatever is numbered after its own last change, as a real shadow does.
    pub fn follow(&mut self, master: &Data) {
        let own = self.version();
        if master.version() > own && self.shared_with(master) < own {
            self.spliced_at.get_or_insert(own);
        }
        for &(writer, end) in &master.runs {
            self.extend_to(writer, end);
        }
        self.markers.extend(master.markers.iter().filter(|marker| marker.version > own));
    }

    /// A download by a server that has not been restarted, and so still has its own open log.
    pub fn replay_onto(&mut self, master: &Data) {
        let own = std::mem::replace(self, master.clone());
        self.follow(&own);
        self.has_replayed = true;
    }

    /// The version up to which both hold the same changes.
    pub fn shared_with(&self, other: &Data) -> u64 {
        let mut shared = 0;
        for (ours, theirs) in self.runs.iter().zip(&other.runs) {
            if ours.0 == theirs.0 {
                shared = ours.1.min(theirs.1);
            }
            if ours != theirs {
                break;
            }
        }
        shared
    }
}
