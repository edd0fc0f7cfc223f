//! The state file.

use leil_uraft::daemon::{seal, unseal};
use leil_uraft::node::Lasting;

const FORMAT_ONE: &str = include_str!("../data/state-1");

/// Every later release must open this file, whole.
#[test]
fn format_one_opens_whole() {
    let state: Lasting = unseal(FORMAT_ONE).unwrap();
    assert_eq!((state.history.floor, state.roster.members.len(), state.orders.drained.len()), (300, 2, 1));
    assert_eq!(seal(&state), FORMAT_ONE);
}

#[test]
fn any_damage_is_noticed() {
    for place in 0..FORMAT_ONE.len() - 1 {
        let mut changed = FORMAT_ONE.as_bytes().to_vec();
        changed[place] ^= 1;
        assert!(unseal::<Lasting>(&String::from_utf8_lossy(&changed)).is_err(), "byte {place}");
        assert!(unseal::<Lasting>(&FORMAT_ONE[..place]).is_err(), "cut at {place}");
    }
    let newer = FORMAT_ONE.replacen("state 1", "state 2", 1);
    assert!(unseal::<Lasting>(&newer).unwrap_err().contains("this release reads format 1"));
}
