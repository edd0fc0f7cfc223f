//! The state file and the runtime file.

use crate::samples;
use leil_uraft::node::{PersistentState, Tail};
use leil_uraft::wire::{Runtime, seal, unseal};
use sha2::{Digest, Sha256};

const FORMAT_ONE: &str = include_str!("../data/state-1");

/// Every later release must open this file, whole.
#[test]
fn format_one_opens_whole() {
    let state: PersistentState = unseal(FORMAT_ONE).unwrap();
    assert_eq!((state.history.floor, state.list.members.len(), state.flags.drained.len()), (300, 2, 1));
    assert_eq!(seal(&state), FORMAT_ONE);
}

#[test]
fn any_damage_is_noticed() {
    for place in 0..FORMAT_ONE.len() - 1 {
        let mut changed = FORMAT_ONE.as_bytes().to_vec();
        changed[place] ^= 1;
        assert!(unseal::<PersistentState>(&String::from_utf8_lossy(&changed)).is_err(), "byte {place}");
        assert!(unseal::<PersistentState>(&FORMAT_ONE[..place]).is_err(), "cut at {place}");
    }
    let newer = FORMAT_ONE.replacen("state 1", "state 2", 1);
    assert!(unseal::<PersistentState>(&newer).unwrap_err().to_string().contains("this release reads format 1"));
}

#[test]
fn recorded_state_files_are_read_and_written() {
    let lines: Vec<_> = include_str!("../data/states-1").split_inclusive('\n').collect();
    assert_eq!(lines.len(), 2 * samples::states().len());
    for (file, state) in lines.chunks(2).zip(samples::states()) {
        assert_eq!(seal(&state), file.concat());
        assert_eq!(unseal::<PersistentState>(&file.concat()).unwrap(), state);
    }
}

#[test]
fn the_recorded_runtime_file_is_read_and_written() {
    let recorded = include_str!("../data/runtime-1");
    let runtime = Runtime { boot_id: Some(samples::BOOT_ID.into()), runtime: samples::note() };
    assert_eq!(seal(&runtime), recorded);
    assert_eq!(unseal::<Runtime>(recorded).unwrap(), runtime);
    assert!(unseal::<PersistentState>(recorded).is_err());
}

#[test]
fn unknown_and_unreadable_keys_never_cost_the_file() {
    for keys in [r#""from_the_future":{"a":[1]}"#, r#""takeover_cause":"Meteor""#, r#""takeover_cause":[]"#] {
        let file = with_keys(keys);
        assert_eq!(seal(&unseal::<PersistentState>(&file).unwrap()), FORMAT_ONE, "{keys}");
    }
}

/// The recorded file with more keys, which are in the order of the alphabet.
fn with_keys(keys: &str) -> String {
    let body = format!("{},{keys}}}", FORMAT_ONE.lines().nth(1).unwrap().strip_suffix('}').unwrap());
    format!("leil-uraft state 1 {}\n{body}\n", hex::encode(Sha256::digest(&body)))
}

#[test]
fn later_keys_are_read_and_written() {
    let copy = r#""copy":{"checked_rival":{"tag":0,"term":0},"mark":{"spliced":true,"timeline":{"tag":8,"term":2}},"origin":"Spliced"}"#;
    let file = with_keys(&format!(
        r#"{copy},"marked":true,"newest":334,"promise_ms":400,"revision":5,"rival":{{"tag":9,"term":2}},"tail":"Unread","takeover_exact":true"#
    ));
    let state: PersistentState = unseal(&file).unwrap();
    assert_eq!((state.newest, state.history.revision, state.history.tail), (334, 5, Tail::Unread));
    assert!(state.history.takeover.unwrap().exact && state.history.marked && state.copy.mark.spliced);
    assert_eq!((state.rival.tag, state.promise_ms), (9, 400));
    assert_eq!(seal(&state), file);
}

#[test]
fn an_interim_master_that_release_two_stored_is_a_rival() {
    let file = with_keys(r#""began_as":{"tag":8,"term":2},"interim":{"timeline":{"tag":9,"term":5},"version":279}"#);
    let state: PersistentState = unseal(&file).unwrap();
    assert!(state.history.has_overruled(state.rival), "{state:?}");
}

#[test]
fn the_keys_of_restores_and_known_hosts_are_read_and_written() {
    let hosts = r#""hosts":[{"ip":"192.0.2.9","name":"ash","removed":true}]"#;
    let file = with_keys(&format!(
        r#""backup":50,{hosts},"restored_in":3,"takeover_from":"192.0.2.2:9427","takeover_outage_ms":28"#
    ));
    let state: PersistentState = unseal(&file).unwrap();
    assert_eq!((state.backup, state.history.restored_in, state.hosts[0].name.as_str()), (Some(50), 3, "ash"));
    assert_eq!(state.history.takeover.unwrap().outage_ms, Some(28));
    assert_eq!(seal(&state), file);
}
