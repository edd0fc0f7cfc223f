//! When a copy may be promoted although it is not known to be fresh: every copy is in sight, and none is better.

use super::freshness::Freshness;
use super::history::{Origin, Timeline};
use crate::node::field::{Contender, Field};
use crate::node::fitness::obstacle::Obstacle;
use crate::node::params::Kind;
use crate::node::rule::{Rule, UnlessOff};

/// Whether this node may stand whatever the floor says.
pub fn may_ignore_floor(field: &Field, freshness: &Freshness) -> bool {
    let own = &field.me.state;
    let has_other_copies = field.missing_copy.is_some()
        || field.upstreams_version.is_some()
        || field.others.iter().any(|node| node.state.kind == Kind::Metadata);
    // Such a copy ranks by its version alone, and one from before the restore would be the highest.
    let may_predate_restore = own.timeline_lost && freshness.history().restored_in > 0 && has_other_copies;
    if may_predate_restore || !freshness.has_one_history(own) {
        false
    } else if freshness.state_is_lost() {
        no_copy_has_more(field, freshness, own.timeline, field.me.common_version())
    } else {
        is_best_of_stale_copies(field, freshness)
    }
}

/// A node that has lost its floor backs a copy only if it sees every copy, and none has more changes or a later master's.
pub fn no_copy_has_more(field: &Field, freshness: &Freshness, timeline: Timeline, common_version: Option<u64>) -> bool {
    let own = &field.me.state;
    let all_are_known = field.missing_copy.is_none() && (own.kind != Kind::Metadata || own.server.is_read());
    let highest = field.all().filter_map(Contender::common_version).max().max(field.upstreams_version);
    let forgotten_master = freshness.forgotten_master(field.all().map(|node| &node.state));
    (all_are_known && common_version >= highest && forgotten_master <= Some(timeline)).unless_off(Rule::LostState, true)
}

fn is_best_of_stale_copies(field: &Field, freshness: &Freshness) -> bool {
    let falls_short = |Contender { id, state, .. }: &Contender| {
        let has_data = state.server.state.answers() && state.version() > 0 && !state.server.new;
        has_data && (state.state_lost || freshness.check_copy(*id, state).is_err())
    };
    // A copy can look forked and yet be the last master's: after a power cut, a marker may be all that is left of an
    // election, and a master that wrote no marker may have lost its state file. Only an operator can tell.
    let may_be_better = |Contender { id, state, .. }: &Contender| {
        let was_last_master = freshness.history().leader() == Some(*id) && state.origin != Origin::Spliced;
        (was_last_master || freshness.is_later_than_history(state)) && state.version() > field.me.state.version()
    };
    let is_no_better = |peer: &Contender| {
        let is_at_rest = field.in_contact().any(|node| node.id == peer.id)
            && !peer.state.readiness.has_leader()
            && !matches!(peer.state.obstacle, Some(Obstacle::Demoting | Obstacle::HoldsBackup));
        is_at_rest && falls_short(peer) && peer.rank.data <= field.me.rank.data && !may_be_better(peer)
    };
    falls_short(&field.me)
        && field.missing_copy.is_none()
        // Upstream's daemon tells a version that may be old, and not which history that is of.
        && field.upstreams_version.is_none()
        && field.others.iter().filter(|peer| peer.state.kind == Kind::Metadata).all(is_no_better)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, shadow, timeline};
    use crate::node::message::NodeState;

    #[test]
    fn the_floor_gives_way_only_to_the_best_of_all_copies() {
        for (last_copy, expected) in [(None, false), (Some(100), true), (Some(101), false)] {
            let mut fixture = Fixture::new();
            fixture.freshness.require_all_of(500);
            if let Some(version) = last_copy {
                fixture.hear(2, shadow(version));
            }
            assert_eq!(may_ignore_floor(&fixture.field(), &fixture.freshness), expected, "{last_copy:?}");
        }
    }

    #[test]
    fn a_copy_with_more_changes_is_not_passed_over_for_a_marker_that_nobody_remembers() {
        for (version, expected) in [(100, true), (101, false)] {
            let mut fixture = Fixture::new();
            fixture.freshness.require_all_of(500);
            fixture.hear(1, NodeState { timeline: timeline(9), ..shadow(version) });
            fixture.hear(2, shadow(90));
            assert_eq!(may_ignore_floor(&fixture.field(), &fixture.freshness), expected, "{version}");
        }
    }

    #[test]
    fn with_all_memory_lost_a_copy_that_cannot_be_read_may_be_the_best() {
        for unreadable in [false, true] {
            let mut empty = NodeState { state_lost: true, ..shadow(0) };
            empty.server.unreadable = unreadable;
            let mut fixture = Fixture::new();
            fixture.lose_state_and_hear(2, empty);
            assert_eq!(may_ignore_floor(&fixture.field(), &fixture.freshness), !unreadable);
        }
    }

    #[test]
    fn with_all_memory_lost_a_higher_version_does_not_beat_a_later_master() {
        for (term, expected) in [(1, true), (2, false)] {
            let mut fixture = Fixture::new();
            fixture.lose_state_and_hear(2, NodeState { timeline: timeline(term), state_lost: true, ..shadow(90) });
            assert_eq!(may_ignore_floor(&fixture.field(), &fixture.freshness), expected);
        }
    }
}
