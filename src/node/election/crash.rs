//! How a leader leaves when its server has a fault.
//!
//! A master logs each change before it acknowledges it. So if only its process is gone, the leader keeps
//! the address a little longer, while `send-changes` gives the shadows what they lack from its disk. Where
//! that fails, for whatever reason, the node restarts its own server: see `restart.rs`.

use super::handover::{Departure, LastChanges, Phase, Step, leave};
use super::successor::{Wanted, caught_up, fit_followers, is_prospect, prospects};
use super::view::View;
use crate::node::history::Cause;
use crate::node::message::{NodeState, Readiness};
use crate::node::status::{Flush, ServerState};
use crate::time::{Time, ms};
use std::time::Duration;

/// A shadow looks for its master once a second.
const RECONNECT_TIME: Duration = ms(1200);
/// For the shadows to show any progress while `send-changes` runs.
pub const SENDING_LIMIT: Duration = ms(3000);

pub fn first_step(view: &View, fault: Cause) -> Step {
    match fault {
        Cause::ServerDied if view.service.watched => Step::Begin(fault, None, Phase::AfterCrash),
        // Its final version is known only once `send-changes` has killed it.
        Cause::ServerHung if view.service.watched => Step::Begin(fault, None, Phase::SendingChanges),
        _ => leave_undelivered(view, fault),
    }
}

/// What the master sent before it died may still be on its way.
pub fn after_crash(view: &View, cause: Cause, stalled: bool) -> Step {
    let has_all_there_is = |state: &NodeState| {
        // A large process takes a while to close its connections.
        let has_all = view.crash_version().is_some_and(|version| state.version() >= version);
        state.readiness == Readiness::FollowingHandover && (has_all || state.server.state != ServerState::Shadow)
    };
    if !stalled && !fit_followers(view).all(|(_, state)| has_all_there_is(state)) {
        Step::Wait
    } else if let Some(step) = leave_with_everything(view, cause, can_send(view)) {
        step
    } else if view.crash_version().is_some() && can_send(view) {
        Step::Enter(Phase::SendingChanges)
    } else {
        leave_undelivered(view, cause)
    }
}

pub fn while_sending(view: &View, cause: Cause, began: Time, stalled: bool) -> Step {
    let is_over = stalled || view.service.flush == Flush::Refused;
    // A shadow that is left behind would have to load all the metadata again.
    let is_behind = |state: &NodeState| {
        state.server.is_loaded_shadow() && view.freshness.ranking_version(state) < view.crash_version()
    };
    if !is_over && view.now < began + RECONNECT_TIME && prospects(view, None).any(|(_, state)| is_behind(state)) {
        return Step::Wait;
    }
    match leave_with_everything(view, cause, !is_over) {
        Some(step) => step,
        None if is_over => leave_undelivered(view, cause),
        None => Step::Wait,
    }
}

fn can_send(view: &View) -> bool {
    // One that is silent or unheard just now may be back in time.
    let may_be_loaded =
        |state: &NodeState| is_prospect(state) && (state.server.is_loaded_shadow() || state.is_pausing());
    view.peers.iter().filter_map(|peer| peer.state_within(view.now, SENDING_LIMIT)).any(may_be_loaded)
}

fn leave_with_everything(view: &View, cause: Cause, may_wait: bool) -> Option<Step> {
    let version = view.crash_version()?;
    let successor = caught_up(view, Wanted { target: None, version, connected: false, may_wait })?;
    let last_changes = LastChanges::Delivered(version);
    Some(Step::Leave(Departure { cause, successor: Some(successor), last_changes, result: None }))
}

fn leave_undelivered(view: &View, cause: Cause) -> Step {
    let server = view.service.server;
    if server.state == ServerState::Dead && !server.volatile && view.freshness.history().served {
        Step::Leave(Departure { cause, successor: None, last_changes: LastChanges::OnDisk, result: None })
    } else if cause == Cause::ServerHung {
        leave(view, cause, None, LastChanges::NoneSinceHang)
    } else {
        leave(view, cause, None, LastChanges::AtRisk)
    }
}
