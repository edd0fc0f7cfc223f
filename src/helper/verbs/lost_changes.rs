//! The `save-changes` verb: writing out the changes that this copy had and the new master lacks.
//!
//! By now the server may have followed that master, so the changes are read from a snapshot.

use crate::config::Config;
use crate::helper::datadir::changelog::{self, Change, History, Log};
use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::datadir::disk::NEW_FILESYSTEM;
use crate::helper::datadir::marker::Marker;
use crate::helper::datadir::snapshots::{LogSnapshot, LogSnapshots};
use crate::helper::datadir::{archive, metadata_file};
use crate::helper::output::{print, say};
use crate::helper::protocol::admin::{Admin, Status};
use crate::helper::protocol::replication;
use crate::helper::recover;
use crate::helper::server::MetadataServer;
use crate::helper_output::SavedChanges;
use crate::node::ServerState;
use crate::report::count;
use crate::sys;
use crate::time::ms;
use anyhow::{Context, Result, bail};
use md5::{Digest, Md5};
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

const ANSWER_TIME: Duration = ms(2000);
/// A shadow that lags behind its master moves well within this.
const CATCH_UP_TIME: Duration = ms(1000);
/// Two masters can log the same line, when a client repeats a request, but not this many.
const COMPARED_CHANGES: usize = 100;
/// The age of a downloaded log after the dump that follows it.
const ROTATED_DOWNLOAD: usize = 3;

/// By their numbers.
type Lines = BTreeMap<u64, Vec<u8>>;

/// The copy is known to match the new master up to the version `shared`.
pub fn save(config: &Config, server: &MetadataServer, shared: u64) -> Result<()> {
    server.check_files()?;
    let own_version = version_unless_following(server)?;
    let folder = &server.data_path;
    let attempt = || format!("cannot save changes in {}", folder.display());
    let saved = save_from_snapshots(server, shared, own_version).with_context(attempt)?;
    // The new master finds the same files in the end.
    if let Err(error) = recover::mend_after(config, server, &saved) {
        say(format_args!("cannot look at the files that the lost changes wrote to: {error:#}"));
    }
    // A server goes on when it can't write its log, as on a full disk.
    let logged = changelog::version(folder).with_context(attempt)?.unwrap_or(0);
    let on_disk = logged.max(metadata_file::version(&folder.metadata()).with_context(attempt)?).max(shared);
    match own_version.filter(|&version| version > on_disk.max(NEW_FILESYSTEM)) {
        Some(version) => bail!(
            "the changes from version {on_disk} to {version} are in no log in {}, so they are not saved",
            folder.display()
        ),
        None => Ok(()),
    }
}

fn save_from_snapshots(server: &MetadataServer, shared: u64, own_version: Option<u64>) -> io::Result<Vec<Change>> {
    let folder = &server.data_path;
    let snapshots = LogSnapshots::lock(folder)?;
    if let Some(version) = own_version {
        snapshots.take(version)?;
    }
    let saved = match find_fork(folder, snapshots.list()?, shared)? {
        Some((snapshot, last)) => write_fork(server, &snapshot, &last, shared)?,
        None => Vec::new(),
    };
    // Take a new snapshot, since the master may change again before this server has followed it.
    snapshots.clear()?;
    own_version.map_or(Ok(()), |version| snapshots.take(version)).map(|()| saved)
}

/// The version in memory, or 0 if there is none. `None` if the logs may already end with the new master's changes.
fn version_unless_following(server: &MetadataServer) -> Result<Option<u64>> {
    if server.process()?.is_none() {
        return Ok(Some(0));
    }
    // A silent server may be loading what it has just downloaded.
    let Ok(mut admin) = Admin::connect(server.address()?, ANSWER_TIME) else { return Ok(None) };
    Ok(match admin.status() {
        Ok(Status { state: ServerState::Shadow, version }) if is_following(server, &mut admin, version) => None,
        status => status.ok().map(|status| status.version),
    })
}

/// A shadow calls itself connected for up to a minute after its master's host has vanished.
/// One that really follows the new master is downloading, level with it, or moving.
fn is_following(server: &MetadataServer, shadow: &mut Admin, version: u64) -> bool {
    match master_version(server) {
        _ if version == 0 => return true,
        Some(master) if master <= version => return master == version,
        _ => {}
    }
    let deadline = sys::now() + CATCH_UP_TIME;
    while sys::now() < deadline {
        match shadow.status() {
            Ok(status) if status.state != ServerState::Shadow => return false,
            Ok(status) if status.version == version => std::thread::sleep(ms(10)),
            _ => return true,
        }
    }
    false
}

fn master_version(server: &MetadataServer) -> Option<u64> {
    let status = Admin::connect(server.master_address().ok()?, ANSWER_TIME).ok()?.status().ok()?;
    (status.state == ServerState::Master).then_some(status.version)
}

/// The snapshot with the changes beyond `shared`, and the last of them. Snapshots of one history
/// continue each other. Where one doesn't, the server had loaded the new master's in between.
fn find_fork(folder: &Path, snapshots: Vec<LogSnapshot>, shared: u64) -> io::Result<Option<(LogSnapshot, Change)>> {
    let mut fork: Option<(LogSnapshot, Change)> = None;
    for snapshot in snapshots {
        let Some(last) = last_unsaved(folder, &snapshot)?.filter(|last| last.number >= shared) else { continue };
        if let Some((earlier, its_last)) = &fork
            && !continues(&snapshot, earlier, its_last.number, shared)?
        {
            break;
        }
        fork = Some((snapshot, last));
    }
    Ok(fork)
}

/// Whether `later` has the changes that `earlier` has up to the one numbered `last`.
fn continues(later: &LogSnapshot, earlier: &LogSnapshot, last: u64, shared: u64) -> io::Result<bool> {
    let mut ours = earlier.history_below(last + 1);
    let mut theirs = later.history_below(last + 1);
    for compared in 0..COMPARED_CHANGES {
        match (ours.previous()?, theirs.previous()?) {
            (Some(our), Some(their)) if our != their => return Ok(false),
            (Some(_), Some(_)) => {}
            // One has run out. With no change in common they are hours apart, and count as one history only if the
            // fork point is unknown.
            _ => return Ok(compared > 0 || shared == 0),
        }
    }
    Ok(true)
}

/// A file is named `FIRST-LAST-DIGEST.txt`, so it can be found from its last change.
fn name_ending(last: &Change) -> String {
    format!("-{}-{}.txt", last.number, hex::encode(&Md5::digest(&last.line)[..4]))
}

fn last_unsaved(folder: &Path, snapshot: &LogSnapshot) -> io::Result<Option<Change>> {
    let files = archive::files(folder)?;
    let mut below = u64::MAX;
    while let Some(last) = snapshot.history_below(below).previous()? {
        let ending = name_ending(&last);
        match files.iter().find_map(|file| file.file_name()?.to_str()?.strip_suffix(&ending)?.parse().ok()) {
            Some(first) => below = last.number.min(first),
            None => return Ok(Some(last)),
        }
    }
    Ok(None)
}

fn write_fork(server: &MetadataServer, snapshot: &LogSnapshot, last: &Change, shared: u64) -> io::Result<Vec<Change>> {
    let folder = &server.data_path;
    let mut lines = newest_lines(snapshot.history_below(last.number + 1), shared)?;
    let oldest = lines.keys().next().copied().unwrap_or(shared);
    let masters = ask_master(server, oldest);
    let doubt = masters.as_ref().err().map(|error| format!("# The master's own log was not compared: {error:#}\n"));
    let is_same = compare(folder, snapshot, &lines, masters.unwrap_or_default())?;
    leave_out_shared(&mut lines, &is_same);
    // The first change of all is made to version 1.
    let first = shared.max(1);
    let left_out = if lines.contains_key(&oldest) { oldest.saturating_sub(first) } else { 0 };
    // Nobody misses a marker.
    lines.retain(|_, line| Change::parse(line.clone()).as_ref().and_then(Marker::parse).is_none());
    if lines.is_empty() {
        return Ok(Vec::new());
    }
    let mut text = match shared {
        0 => "# It is not known since when this copy differs from the new master, which may have some of these.\n"
            .to_owned(),
        _ => format!("# This copy's changes from number {shared} on, where the new master went on differently.\n"),
    };
    text.extend(doubt);
    let count = count(lines.len() as u64, "change");
    let mut summary = format!("saved {count} that the new master {}", if shared == 0 { "may lack" } else { "lacks" });
    if left_out > 0 {
        let limit = archive::MAX_BYTES >> 20;
        let to = oldest - 1;
        text += &format!(
            "# Cut: changes {first} to {to} are left out. A file takes {limit} MiB, from the last three logs.\n"
        );
        summary += &format!(", but not {left_out} earlier ones,");
    }
    let changes = lines.len() as u64 + left_out;
    let text: Vec<u8> = text.bytes().chain(lines.values().flatten().copied()).collect();
    let path = archive::keep(folder, &format!("{first}{}", name_ending(last)), &text)?;
    say(format_args!("{summary} in {}", path.display()));
    // The changes are safe even if the daemon is no longer there to read this.
    let _ = print(SavedChanges { changes, file: std::path::absolute(path)?.display().to_string() }.line());
    Ok(lines.into_values().filter_map(Change::parse).collect())
}

fn newest_lines(mut history: History, shared: u64) -> io::Result<Lines> {
    let mut lines = BTreeMap::new();
    let mut bytes = 0;
    while let Some(change) = history.previous()? {
        bytes += change.line.len();
        if change.number < shared || bytes > archive::MAX_BYTES {
            break;
        }
        lines.insert(change.number, change.line);
    }
    Ok(lines)
}

fn ask_master(server: &MetadataServer, oldest: u64) -> Result<Vec<Change>> {
    let mut master = Admin::connect(server.config.master_replication_address()?, ANSWER_TIME)?;
    Ok(replication::download_changes(&mut master, oldest, archive::MAX_BYTES as u64)?)
}

/// For each of `lines` whose number the master is seen to have used, whether it logged the same.
/// Logs from after the snapshot are the master's too, and may reach further back than its own do by now.
fn compare(
    folder: &DataFolder,
    snapshot: &LogSnapshot,
    lines: &Lines,
    masters: Vec<Change>,
) -> io::Result<BTreeMap<u64, bool>> {
    let mut is_same = BTreeMap::new();
    let Some(&oldest) = lines.keys().next() else { return Ok(is_same) };
    let mut note = |change: Change| {
        if let Some(line) = lines.get(&change.number) {
            *is_same.entry(change.number).or_insert(true) &= *line == change.line;
        }
    };
    masters.into_iter().for_each(&mut note);
    let logs = (0..=ROTATED_DOWNLOAD).map(|age| folder.log(age));
    for path in logs.filter(|path| !snapshot.includes(path)) {
        let mut history = History::new(vec![Log::whole(path)], u64::MAX);
        while let Some(change) = history.previous()?.filter(|change| change.number >= oldest) {
            note(change);
        }
    }
    Ok(is_same)
}

/// More may be shared than was known, and a shadow may have gone on with the master's changes while no daemon ran.
/// Otherwise equal lines beyond the first difference are chance.
fn leave_out_shared(lines: &mut Lines, is_same: &BTreeMap<u64, bool>) {
    if let Some((common, _)) = is_same.iter().take_while(|(_, same)| **same).last() {
        lines.retain(|number, _| number > common);
    }
    let followed = lines.keys().rev().take_while(|number| is_same.get(number) == Some(&true));
    if let Some((_, &first)) = followed.enumerate().skip(COMPARED_CHANGES - 1).last() {
        lines.split_off(&first);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generations::{Generation, SAUNAFS};
    use crate::helper::MasterConfig;
    use crate::helper::protocol::admin::frame;
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    /// Answers every request for the status with this state, at version 7.
    fn idle_server(state: u8) -> std::net::SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            let mut client: Admin<TcpStream> = Admin(listener.accept().unwrap().0);
            while let Ok((kind, _)) = client.read_frame() {
                client.0.write_all(&frame(kind + 1, &[&[0; 8], &[state], &7u64.to_be_bytes()])).unwrap();
            }
        });
        address
    }

    #[test]
    fn only_the_changes_from_the_first_difference_to_the_last_are_lost() {
        // Each is the same as the master's, differs, or was not seen there.
        let followed = format!("?=x=x{}", "=".repeat(100));
        for (marks, lost) in [("??==", 0..0), (&followed, 2..5), ("=??", 1..3), ("??x=", 0..4)] {
            let numbered = || (0..).zip(marks.chars());
            let mut lines = numbered().map(|(number, _)| (number, Vec::new())).collect();
            let seen = numbered().filter(|(_, mark)| *mark != '?').map(|(number, mark)| (number, mark == '='));
            leave_out_shared(&mut lines, &seen.collect());
            assert!(lines.into_keys().eq(lost), "{marks}");
        }
    }

    #[test]
    fn an_idle_shadow_follows_a_master_that_has_the_default_name() {
        static GENERATION: Generation = Generation { master_host: "127.0.0.1", ..SAUNAFS };
        let [master, shadow] = [1, 2].map(idle_server);
        let mut config = MasterConfig::new("sfsmaster.cfg".into(), String::new());
        config.generation = &GENERATION;
        let server = MetadataServer {
            config,
            data_path: DataFolder::of_saunafs(Path::new("unused")),
            host: "unused".into(),
            port: master.port(),
            hang_timeout: None,
            avoids_disk: false,
            lost_folder: "unused".into(),
            mount_note: "unused".into(),
        };
        assert!(is_following(&server, &mut Admin::connect(shadow, ANSWER_TIME).unwrap(), 7));
    }
}
