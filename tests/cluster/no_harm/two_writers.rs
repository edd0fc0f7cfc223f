//! Two mounts write the same chunks through failovers. A lock that nobody holds must end, and one that is held must not.
//!
//! A client whose chunk was given to another learns of it when it ends its write: the master refuses its lock's id.
//! So if two ever held one chunk, a log says so, even where no byte came to harm. `TWO_WRITERS_FAILOVERS` sets the run.

use crate::rig::cluster::Server;
use crate::rig::filesystem::{ERASURE_CODED, Filesystem, await_despite_locks};
use crate::rig::mount::{Call, Mount};
use crate::rig::{lan, number_from_environment, pause, run, wait_until};
use nix::sys::signal::Signal;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

crate::tests! {
    two_mounts_share_chunks_through_failovers: Real + "nft" + "/dev/fuse",
    a_writer_that_is_only_slow_keeps_its_chunk: Real + "nft" + "ss" + "/dev/fuse",
}

/// What the client logs when the master refuses its lock's id.
const LOCK_WAS_TAKEN: [&str; 2] = ["Wrong lock id", "No such lock"];
const BLOCK_BYTES: usize = 65536;
const RECORD_BYTES: usize = 16;

/// One mount's writer of one file. It syncs each record, and never writes a place twice.
struct Writer {
    file: String,
    side: usize,
    written: Arc<AtomicUsize>,
    limit: Arc<AtomicUsize>,
    call: Call<io::Result<()>>,
}

/// The two sides have alternate blocks, so that they share every stripe and its parity.
fn place(side: usize, number: usize) -> usize {
    let offset = number * RECORD_BYTES;
    (offset / BLOCK_BYTES * 2 + side) * BLOCK_BYTES + offset % BLOCK_BYTES
}

fn record(side: usize, number: usize) -> String {
    format!("{side}:{number:013};")
}

impl Writer {
    fn start(mount: &Mount, side: usize, file: &str, records: usize) -> Writer {
        let [written, limit] = [0, records].map(|count| Arc::new(AtomicUsize::new(count)));
        let (name, count, end) = (file.to_owned(), written.clone(), limit.clone());
        let call = mount.spawn(move |root| {
            let open = || File::options().write(true).open(root.join(&name));
            let mut file = open()?;
            for number in (0..).take_while(|&number| number < end.load(SeqCst)) {
                let write = |file: &File| {
                    file.write_all_at(record(side, number).as_bytes(), place(side, number) as u64)
                        .and_then(|()| file.sync_all())
                };
                // See `expect_no_lock_taken` for the one error that a crash may cause.
                if write(&file).is_err() {
                    drop(file);
                    file = open()?;
                    write(&file)?;
                }
                count.store(number + 1, SeqCst);
                // A client that finds the chunk locked tries again only after a second, and must then have a chance.
                pause(fastrand::u64(..10));
            }
            Ok(())
        });
        Writer { file: file.to_owned(), side, written, limit, call }
    }

    fn written(&self) -> usize {
        self.written.load(SeqCst)
    }
}

/// Three chunkservers, any two of which have all the data, and two mounts.
fn set_up() -> (Filesystem, [Mount; 2]) {
    let mut filesystem = Filesystem::new("");
    for _ in 0..3 {
        filesystem.add_chunkserver();
    }
    let mounts = filesystem.mounts::<2>();
    mounts[0].set_goal("copied", "2");
    mounts[0].set_goal("coded", ERASURE_CODED);
    (filesystem, mounts)
}

/// Makes an empty file of each goal.
fn make_files(mount: &Mount, number: u64) -> [String; 2] {
    let files = ["copied", "coded"].map(|folder| format!("{folder}/{number}"));
    let names = files.clone();
    mount.run(move |root| names.iter().try_for_each(|name| fs::write(root.join(name), ""))).unwrap();
    files
}

fn start_on_both(mounts: &[Mount; 2], files: &[String], records: usize) -> Vec<Writer> {
    files.iter().flat_map(|file| [0, 1].map(|side| Writer::start(&mounts[side], side, file, records))).collect()
}

fn two_mounts_share_chunks_through_failovers(_: Server) {
    let failovers = number_from_environment("TWO_WRITERS_FAILOVERS", 3);
    let (mut filesystem, mounts) = set_up();
    let mut writers = start_on_both(&mounts, &make_files(&mounts[0], 0), usize::MAX);
    let mut done = 0;
    // A lost host may take a lock's own line with it, and then its holder is rightly refused. So these lose nothing.
    while all_go_on(&writers) && done < failovers {
        assert_eq!(filesystem.cluster.await_settled(), filesystem.master);
        done += 1;
        eprintln!("failover {done}");
        if done % 3 == 0 {
            filesystem.switch_over_to(filesystem.a_shadow());
            continue;
        }
        // The first writers hold real locks. Beside them, the crash orphans the locks of two new chunks, which the
        // chunkservers have made or not, in turn.
        let files = make_files(&mounts[0], done);
        let master = filesystem.master;
        let (link, port) = if done % 3 == 1 { (lan::to(master), "dport") } else { (lan::from(master), "sport") };
        let inodes = files.clone().map(|file| mounts[0].run(move |root| root.join(file).metadata().unwrap().ino()));
        lan::drop_matching(&[format!("{link} tcp {port} 9420")]);
        writers.extend(start_on_both(&mounts, &files, 3));
        wait_until("the new chunks to be locked", || {
            inodes.iter().all(|inode| filesystem.changes().contains(&format!("|WRITE({inode},")))
        });
        filesystem.crash_master();
        lan::drop_matching(&[]);
    }
    writers[..4].iter().for_each(|writer| writer.limit.store(0, SeqCst));
    let records = judge(&mut filesystem, &mounts, writers);
    let have_met = mounts.iter().any(|mount| mount.log().contains("Chunk locked"));
    // LizardFS's mounts log to syslog.
    assert!(have_met || crate::rig::upstream::is_lizardfs(), "the mounts never met at a chunk");
    println!("{records} records through {done} failovers");
}

/// False if one of them has failed.
#[track_caller]
fn all_go_on(writers: &[Writer]) -> bool {
    let before: Vec<_> = writers.iter().map(Writer::written).collect();
    let goes_on = |(writer, before): (&Writer, &usize)| writer.written() > before + 1 || writer.call.is_finished();
    await_despite_locks("every writer to go on", || writers.iter().zip(&before).all(goes_on));
    !writers.iter().any(|writer| writer.call.is_finished() && writer.written() < writer.limit.load(SeqCst))
}

/// The master's log shows the same for this writer as for one that never got its reply.
fn a_writer_that_is_only_slow_keeps_its_chunk(_: Server) {
    let (mut filesystem, mounts) = set_up();
    let [slow, other] = &mounts;
    let files = make_files(slow, 0);
    // It can connect to the chunkservers, which it does once it has its locks, but never hears from them.
    lan::drop_matching(&["tcp sport 9422 tcp flags & psh == psh".to_owned()]);
    let mut writers: Vec<_> = files.iter().map(|file| Writer::start(slow, 0, file, 1)).collect();
    wait_until("the first mount to begin on both chunks", || {
        let listing = run(Command::new("ss").args(["-Htn", "state", "established", "dport = :9422"]));
        // The copies take one connection, and the three parts one each.
        listing.lines().count() >= 4
    });
    slow.signal(Signal::SIGSTOP);
    assert!(!filesystem.changes().contains("|UNLOCK("));
    filesystem.crash_master();
    lan::drop_matching(&[]);

    writers.extend(files.iter().map(|file| Writer::start(other, 1, file, 1)));
    // The client tries about once a second. Its refusals give a recovery the time to go wrong.
    wait_until("the second mount to be refused for a while, or to get through", || {
        other.log().matches("Chunk locked").count() >= 8 || writers[2..].iter().all(|writer| writer.call.is_finished())
    });
    slow.signal(Signal::SIGCONT);
    judge(&mut filesystem, &mounts, writers);
}

/// A crash can lose the reply to the end of a write. The mount repeats that, and is refused if the other has got in first.
/// Any refusal that follows the lifting of a lock on its file is the recovery's fault.
fn expect_no_lock_taken(filesystem: &Filesystem, mounts: &[Mount; 2]) {
    let second_of_day = |clock: &str| clock.split(':').fold(0, |sum, part| sum * 60 + part.parse::<i64>().unwrap());
    let daemons: String = filesystem.cluster.hosts.iter().map(|host| host.log()).collect();
    for log in mounts.iter().map(Mount::log) {
        for refusal in log.lines().filter(|line| LOCK_WAS_TAKEN.iter().any(|text| line.contains(text))) {
            let inode = refusal.split_once("inode: ").and_then(|(_, rest)| rest.split_once(',')).unwrap().0;
            let mut lifts = daemons.lines().filter(|line| line.contains(&format!("chunk 0 of inode {inode},")));
            let age = |lift: &str| (second_of_day(&refusal[12..20]) - second_of_day(&lift[11..19])).rem_euclid(86_400);
            assert_eq!(lifts.find(|lift| age(lift) < 30), None, "a mount's chunk was taken from it: {refusal}");
            assert!(refusal.contains("WRITE_END"), "{refusal}");
            println!("refused: {refusal}");
        }
    }
}

/// Waits for the writers, reads every copy and part of what they wrote, and returns the number of records.
fn judge(filesystem: &mut Filesystem, mounts: &[Mount; 2], writers: Vec<Writer>) -> usize {
    await_despite_locks("the writers to end", || writers.iter().all(|writer| writer.call.is_finished()));
    expect_no_lock_taken(filesystem, mounts);
    let records = writers.iter().map(Writer::written).sum();
    let mut wanted = BTreeMap::<String, Vec<u8>>::new();
    for writer in writers {
        let data = wanted.entry(writer.file.clone()).or_default();
        for number in 0..writer.written() {
            let start = place(writer.side, number);
            data.resize(data.len().max(start + RECORD_BYTES), 0);
            data[start..][..RECORD_BYTES].copy_from_slice(record(writer.side, number).as_bytes());
        }
        writer.call.finish().unwrap_or_else(|error| panic!("mount {}, {}: {error}", writer.side, writer.file));
    }
    let count_unreadable = |reader: Mount, when: &str| {
        let is_unreadable = |(file, data): &(&String, &Vec<u8>)| {
            let name = file.to_string();
            let Ok(found) = reader.run(move |root| fs::read(root.join(name))) else { return true };
            let wrong = found.iter().zip(*data).position(|(found, wanted)| found != wanted);
            assert_eq!((found.len(), wrong), (data.len(), None), "{file}, read {when}");
            false
        };
        wanted.iter().filter(is_unreadable).count()
    };
    assert_eq!(count_unreadable(Mount::new(&filesystem.cluster), "with every chunkserver"), 0);
    // A chunkserver that is late after a failover misses a write, and the master replaces its part only after minutes.
    // Such a file needs both of the others.
    let mut unreadable = 0;
    for away in 0..filesystem.chunkservers.len() {
        filesystem.stop_chunkserver(away);
        unreadable += count_unreadable(Mount::impatient(&filesystem.cluster), &format!("without chunkserver {away}"));
        filesystem.start_chunkserver(away);
    }
    eprintln!("{unreadable} of {} reads needed the chunkserver that was away", 3 * wanted.len());
    assert!(unreadable <= 2 * wanted.len());
    records
}
