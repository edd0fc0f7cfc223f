//! The changes of master, for `leil-uraftctl history`.

use super::snapshot::Failover;
use super::table::columns;
use super::words::{count, span};
use super::{labels, printable, utc};
use crate::node::Cause;
use crate::wire::failovers::{Aftermath, Count, Ids, Mended, Record};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One element of `history --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterChange {
    /// By the new master's clock.
    pub time: String,
    pub unix_time: u64,
    pub term: u64,
    pub from: Option<String>,
    pub to: String,
    pub cause: String,
    pub why: String,
    pub outage_ms: Option<u32>,
    /// From the same start as the outage until clients were admitted.
    pub admitted_ms: Option<u32>,
    /// `None` if none is known to be lost, but some may be.
    pub lost_changes: Option<u64>,
    /// If not, more may have been lost.
    pub loss_is_exact: bool,
    pub saved: Vec<SavedFile>,
    #[serde(default)]
    pub mended: Vec<Mended>,
    pub skipped_ids: Option<Ids>,
    /// By the lost changes, once a node that had them is back.
    pub used_ids: Option<Ids>,
    /// That too few ids were skipped, or too late, and what to do.
    pub warning: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedFile {
    pub node: String,
    pub file: String,
}

/// Over all that the history holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct HistoryTotals {
    pub failovers: u64,
    pub outage_ms: u64,
    pub lost_changes: u64,
    /// When the last one that lost changes was.
    pub last_loss: Option<u64>,
}

impl HistoryTotals {
    pub fn of<'a>(records: impl Iterator<Item = &'a Record>) -> HistoryTotals {
        let mut totals = HistoryTotals::default();
        for record in records {
            let (lost, _) = loss(record);
            totals.failovers += 1;
            totals.outage_ms += u64::from(record.outage_ms.unwrap_or(0));
            totals.lost_changes = totals.lost_changes.saturating_add(lost);
            if lost > 0 {
                totals.last_loss = Some(record.unix_time);
            }
        }
        totals
    }
}

/// The most changes that anyone knows to be lost, and whether those are all.
fn loss(record: &Record) -> (u64, bool) {
    let counted = || record.saved.iter().filter(|saved| saved.count != Count::Unsure);
    let lost = counted().map(|saved| saved.changes).fold(record.lost, u64::max);
    let exact = (record.exact && record.lost == lost)
        || counted().any(|saved| saved.count == Count::Exact && saved.changes == lost);
    (lost, exact)
}

/// What an operator must know if the lost changes used more ids than were skipped.
pub fn shortfall(skipped: Ids, used: Ids) -> Option<String> {
    let words = |ids: Ids| format!("{} and {}", count(ids.inodes, "inode"), count(ids.sessions, "session"));
    (used.inodes > skipped.inodes || used.sessions > skipped.sessions).then(|| {
        format!(
            "too few ids were skipped: the lost changes made {}, and the skip covered {}, so some may be given out \
             twice; remount the clients that were connected then, and check the files made since",
            words(used),
            words(skipped)
        )
    })
}

impl MasterChange {
    pub fn with(self, aftermath: Option<&Aftermath>) -> MasterChange {
        let Aftermath { skipped, used, mended, admitted_ms, .. } = aftermath.cloned().unwrap_or_default();
        // A skip that came too late is recorded as one of no ids.
        let late = (skipped == Some(Ids::default())).then(|| super::SKIPPED_LATE.to_owned());
        let warning = late.or_else(|| shortfall(skipped?, used?));
        let admitted_ms = self.outage_ms.zip(admitted_ms).map(|(outage, further)| outage.saturating_add(further));
        MasterChange { admitted_ms, mended, skipped_ids: skipped, used_ids: used, warning, ..self }
    }

    fn is_first(&self) -> bool {
        self.cause == labels::cause(Cause::Start) && self.from.is_none()
    }
}

impl From<MasterChange> for Failover {
    fn from(change: MasterChange) -> Failover {
        let is_first = change.is_first();
        let MasterChange { unix_time, to, why, lost_changes, loss_is_exact, outage_ms, .. } = change;
        Failover { unix_time, to, why, changes_lost: lost_changes, loss_is_exact, outage_ms, is_first }
    }
}

impl From<&Record> for MasterChange {
    fn from(record: &Record) -> MasterChange {
        let (lost, exact) = loss(record);
        let cause = Cause::from(record.cause);
        let saved = record.saved.iter().map(|saved| SavedFile { node: saved.node.clone(), file: saved.file.clone() });
        MasterChange {
            time: utc(Duration::from_secs(record.unix_time), false),
            unix_time: record.unix_time,
            term: record.term,
            from: record.from.as_ref().map(|from| from.name.clone()),
            to: record.to.name.clone(),
            cause: labels::cause(cause).to_owned(),
            why: cause.to_string(),
            outage_ms: record.outage_ms,
            admitted_ms: None,
            lost_changes: (exact || lost > 0).then_some(lost),
            loss_is_exact: exact,
            saved: saved.collect(),
            mended: Vec::new(),
            skipped_ids: None,
            used_ids: None,
            warning: None,
        }
    }
}

pub fn history_table(changes: &[MasterChange]) -> String {
    if changes.is_empty() {
        return "No change of master is on record.\n".to_owned();
    }
    let row = |change: &MasterChange| {
        let unknown = if change.is_first() { "-" } else { "unknown" };
        let [outage, admitted] = [change.outage_ms, change.admitted_ms]
            .map(|time| time.map_or(unknown.to_owned(), |millis| span(millis.into())));
        let lost = match change.lost_changes {
            None => unknown.to_owned(),
            Some(0) => "nothing".to_owned(),
            Some(lost) if change.loss_is_exact => count(lost, "change"),
            Some(lost) => format!("at least {}", count(lost, "change")),
        };
        let from = change.from.clone().unwrap_or_else(|| "-".to_owned());
        [change.time.clone(), from, change.to.clone(), outage, admitted, lost, change.why.clone()]
    };
    let mut rows =
        columns(["TIME", "FROM", "TO", "OUTAGE", "ADMITTED", "LOST", "BECAUSE"], changes.iter().map(row)).into_iter();
    let mut lines = Vec::from_iter(rows.next());
    for (row, change) in rows.zip(changes) {
        lines.push(row);
        lines.extend(change.saved.iter().map(|saved| format!("  saved on {} in {}", saved.node, saved.file)));
        if let Some(Ids { inodes: inodes @ 1.., sessions }) = change.skipped_ids {
            lines.push(format!("  skipped {inodes} inode numbers and {sessions} session ids"));
        }
        for Mended { files, node, list } in &change.mended {
            lines.push(format!("  mended {}, listed on {node} in {list}", count(*files, "file")));
        }
        lines.extend(change.warning.iter().map(|warning| format!("  WARNING: {warning}")));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Snapshot, table};
    use crate::wire::failovers::{NameSource, Named, Saved};

    fn birch() -> Named {
        Named { source: NameSource::Node, name: "birch".into(), address: ([192, 0, 2, 1], 1).into() }
    }

    fn record(cause: Cause) -> Record {
        Record {
            era: 0,
            term: 1,
            tag: 1,
            unix_time: 0,
            from: None,
            to: birch(),
            cause: cause.into(),
            outage_ms: None,
            lost: 0,
            exact: false,
            saved: Vec::new(),
        }
    }

    #[test]
    fn a_start_leaves_the_loss_in_doubt_only_after_an_earlier_master() {
        for (from, cells, words) in [
            (None, "birch  -       -         -     there", "; no earlier master is on record"),
            (
                Some(birch()),
                "birch  unknown  unknown   unknown  there",
                "; whether the last changes were lost is not known",
            ),
        ] {
            let change = MasterChange::from(&Record { from, ..record(Cause::Start) });
            let status = table(&Snapshot { last_failover: Some(change.clone().into()), ..Snapshot::default() });
            let history = history_table(&[change]);
            assert!(history.contains(cells) && status.contains(words), "{history}{status}");
        }
    }

    #[test]
    fn a_loss_is_called_exact_only_if_nothing_says_that_it_is_greater() {
        let cases = [
            (0, true, None, "nothing"),
            (0, false, None, "unknown"),
            (4, false, None, "at least 4 changes"),
            (0, false, Some((Count::Unsure, 9)), "unknown"),
            (4, false, Some((Count::AtLeast, 9)), "at least 9 changes"),
            (4, false, Some((Count::Exact, 9)), "9 changes"),
            (4, false, Some((Count::Exact, 3)), "at least 4 changes"),
            (0, true, Some((Count::AtLeast, 1)), "at least 1 change"),
        ];
        for (lost, exact, saved, words) in cases {
            let saved = saved.map(|(count, changes)| Saved { count, changes, node: "ash".into(), file: "/f".into() });
            let record =
                Record { outage_ms: Some(30), lost, exact, saved: Vec::from_iter(saved), ..record(Cause::ServerDied) };
            let change = MasterChange::from(&record);
            assert_eq!(change.lost_changes.is_none(), words == "unknown");
            let table = history_table(&[change]);
            assert!(
                table.contains(&format!("1970-01-01T00:00:00Z  -     birch  30 ms   unknown   {words}  ")),
                "{table}"
            );
        }
    }
}
