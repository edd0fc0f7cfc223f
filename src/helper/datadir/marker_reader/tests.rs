use super::*;
use std::io::Write;

/// The timelines 7.1 and 8.2, where the second opens at line 20. These are the server's own bytes.
const OPENS_A: &str = "FLCK(1,1,0,18446744073709551608,4294967296,4294921547,1)";
const REPEATS_A: &str = "FLCK(1,1,1,18446744073709551608,4294967297,4294921547,1)";
const OPENS_B: &str = "FLCK(1,1,0,18446744073709551607,8589934593,4294921547,1)";
const REPEATS_B: &str = "FLCK(1,1,20,18446744073709551607,8589934594,4294921547,1)";
/// 9.3, which goes on from A.
const OPENS_C: &str = "FLCK(1,1,0,18446744073709551606,12884901889,4294921547,1)";
/// 9.3 again, on a copy that was spliced.
const OPENS_ORPHAN: &str = "FLCK(1,1,0,18446744073709551606,12884901888,4294921547,1)";

/// Lines with these numbers, made by `master`. The first is `first`, unless that is empty.
fn lines(numbers: std::ops::Range<u64>, master: &str, first: &str) -> String {
    let change = |number| match number == numbers.start && !first.is_empty() {
        true => format!("{number}: 17|{first}\n"),
        false => format!("{number}: 17|UNLINK(1,{master}):5\n"),
    };
    numbers.clone().map(change).collect()
}

struct Copy(DataFolder, #[expect(dead_code, reason = "it removes the folder")] tempfile::TempDir);

impl Copy {
    fn with(open_log: &[String]) -> Copy {
        let folder = tempfile::tempdir().unwrap();
        let copy = Copy(DataFolder::of_saunafs(folder.path()), folder);
        copy.append(open_log);
        copy
    }

    fn append(&self, lines: &[String]) {
        let mut log = File::options().create(true).append(true).open(self.0.log(0)).unwrap();
        log.write_all(lines.concat().as_bytes()).unwrap();
    }

    fn dump(&self) {
        for age in (0..9).rev().filter(|&age| self.0.log(age).exists()) {
            fs::rename(self.0.log(age), self.0.log(age + 1)).unwrap();
        }
    }

    /// The master's open log arrives, and the load ends with a dump.
    fn download(&self, log: &[String]) {
        for (age, text) in [(1, log.concat()), (2, String::new())] {
            fs::write(self.0.join("draft"), text)
                .and_then(|()| fs::rename(self.0.join("draft"), self.0.log(age)))
                .unwrap();
        }
        self.dump();
    }

    /// By a new reader, from the stored place, and in the smallest steps.
    fn read(&self) -> MarkerReader {
        let mut reader = MarkerReader::stored(&self.0);
        while !reader.read_on(&self.0, Time::ZERO).unwrap() {}
        reader.unstored_bytes = MAX_UNSTORED_BYTES;
        reader.store_when_due(&self.0);
        reader
    }

    fn says(&self) -> String {
        let crate::node::Mark { timeline, spliced } = self.read().chain.mark();
        format!("{}.{}{}", timeline.term, timeline.tag, if spliced { " spliced" } else { "" })
    }
}

#[test]
fn each_marker_must_name_the_one_before() {
    let a = || lines(1..20, "a", OPENS_A);
    for (log, expected) in [
        (vec![], "0.0"),
        (vec![lines(1..20, "a", "")], "0.0"),
        (vec![a(), lines(20..30, "a", REPEATS_A)], "7.1"),
        (vec![a(), lines(20..30, "b", OPENS_B), lines(30..40, "b", REPEATS_B)], "8.2"),
        (vec![lines(30..40, "b", REPEATS_B)], "8.2"),
        // It was ahead of B, and attached after the opening.
        (vec![a(), lines(20..25, "a", ""), lines(25..30, "b", "")], "7.1"),
        (vec![a(), lines(20..25, "a", ""), lines(25..30, "b", REPEATS_B)], "8.2 spliced"),
        (vec![lines(10..25, "a", ""), lines(25..30, "b", REPEATS_B)], "8.2 spliced"),
        // It followed B for a moment, and then a master that never knew B.
        (vec![a(), lines(20..23, "b", OPENS_B), lines(23..30, "a", REPEATS_A)], "7.1 spliced"),
        (vec![a(), lines(20..23, "b", OPENS_B), lines(23..30, "c", OPENS_C)], "9.3 spliced"),
    ] {
        assert_eq!(Copy::with(&log).says(), expected, "{log:?}");
    }
}

#[test]
fn no_name_or_lock_of_a_user_passes_for_a_marker() {
    let name = format!("UNLINK(1,|{OPENS_B}):5");
    let lock = OPENS_B.replace("4294921547", "12");
    let log = [lines(1..20, "a", OPENS_A), lines(20..21, "", &name), lines(21..22, "", &lock)];
    assert_eq!(Copy::with(&log).says(), "7.1");
}

#[test]
fn a_splice_outlasts_any_dumps_but_not_a_download() {
    let copy = Copy::with(&[lines(1..20, "a", OPENS_A), lines(20..23, "b", OPENS_B)]);
    assert_eq!(copy.says(), "8.2");
    for start in [23, 24, 25, 26, 27] {
        copy.dump();
        copy.append(&[lines(start..start + 1, "a", REPEATS_A)]);
    }
    assert_eq!(copy.says(), "7.1 spliced");
    for _ in 0..4 {
        copy.dump();
        assert_eq!(copy.says(), "7.1 spliced");
    }
    copy.download(&[lines(27..30, "a", REPEATS_A)]);
    assert_eq!(copy.says(), "7.1");
}

#[test]
fn own_changes_that_are_replayed_on_a_download_are_a_splice() {
    // B's log ends at 24. The lines that B sends meanwhile follow the copy's own.
    let masters = [lines(1..20, "a", OPENS_A), lines(20..25, "b", OPENS_B)];
    for (own, sent, was_read, expected) in [
        (10..22, 23..40, false, "8.2"),
        (10..25, 24..40, true, "8.2"),
        (10..30, 0..0, false, "8.2 spliced"),
        (10..30, 24..40, false, "8.2 spliced"),
        (25..30, 25..40, false, "8.2 spliced"),
        (25..30, 0..0, true, "8.2 spliced"),
    ] {
        let copy = Copy::with(&[lines(1..own.start, "a", OPENS_A)]);
        copy.dump();
        copy.append(&[lines(own.clone(), "a", "")]);
        if was_read {
            assert_eq!(copy.says(), "7.1");
        }
        copy.append(&[lines(sent, "b", "")]);
        copy.download(&masters);
        assert_eq!(copy.says(), expected, "{own:?}");
    }
}

#[test]
fn a_log_that_is_rewritten_in_place_is_read_again() {
    let copy = Copy::with(&[lines(1..20, "a", OPENS_A), lines(20..30, "b", OPENS_B)]);
    assert_eq!(copy.says(), "8.2");
    fs::write(copy.0.log(0), lines(1..20, "a", OPENS_A) + &lines(20..40, "c", OPENS_C)).unwrap();
    assert_eq!(copy.says(), "9.3");
}

#[test]
fn a_marker_is_found_across_blocks_and_only_once_it_is_whole() {
    let copy = Copy::with(&[lines(1..50_000, "a", OPENS_A), "\0".repeat(600_000) + "\n"]);
    let opening = lines(50_000..50_001, "", OPENS_B);
    copy.append(&[opening[..30].to_owned()]);
    assert_eq!(copy.says(), "7.1");
    assert!(copy.read().chain.covers(50_000) && !copy.read().chain.covers(50_001));
    copy.append(&[opening[30..].to_owned(), lines(50_001..90_000, "b", "")]);
    assert_eq!(copy.says(), "8.2");
}

#[test]
fn a_repeat_is_due_in_each_new_log() {
    let copy = Copy::with(&[lines(1..20, "a", "")]);
    let due = || Some(copy.read()).filter(|reader| reader.lacks_repeat(&copy.0)).and_then(|reader| reader.chain.last);
    assert_eq!(due(), None);
    copy.append(&[lines(20..30, "b", OPENS_B)]);
    assert_eq!(due(), None);
    copy.dump();
    let unlock = due().unwrap().repeat().as_unlock();
    assert_eq!(format!("FLCK(1,1,{},{},{},{},1)", unlock.start, unlock.end, unlock.owner, unlock.session), REPEATS_B);
    copy.append(&[lines(30..40, "b", REPEATS_B)]);
    assert_eq!(due(), None);
}

#[test]
fn only_the_master_itself_is_whole_after_an_opening_with_no_parent() {
    let copy = Copy::with(&[lines(1..20, "a", OPENS_A), lines(20..30, "c", OPENS_ORPHAN)]);
    assert_eq!(copy.says(), "9.3 spliced");
    let mut chain = copy.read().chain;
    chain.note_master();
    assert!(!chain.is_spliced);
}
