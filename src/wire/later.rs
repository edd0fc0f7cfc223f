//! All that the formats have gained since version 1. It travels in tagged fields, which a release
//! that doesn't know them skips.
//!
//! - **A field.** Add a line here, such as `fields.value(99, "full", &mut message.state.full)`. It travels as the
//!   core's own type, and reads as its default from an older node. Pin its bytes in `tests/formats/frames.rs`.
//! - **A variant.** Append it to its enum here. In `mapping.rs`, add a line such as
//!   `Full = Full => v1::Obstacle::ServerDead,` to its `+` block. An older node sees the last.
//!
//! List either in `docs/formats.md`. Once released, a tag, a name and a variant's place are frozen.

use super::fields::Fields;
use crate::node::{self, Body, History, LeaseReply, Message, PersistentState};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

#[derive(Serialize, Deserialize)]
pub enum Obstacle {
    LagUnknown,
    NoGuard,
    CutOff,
    OtherFloatingIp(IpAddr),
    Restoring,
    HoldsBackup,
}

#[derive(Serialize, Deserialize)]
pub enum Refusal {
    StateLost,
    FenceUnconfirmed,
}

#[derive(Serialize, Deserialize)]
pub enum Cause {
    NoGuard,
    Degraded,
    CutOff,
    Failback,
    Restore,
}

#[derive(Serialize, Deserialize)]
pub enum Progress {
    Interrupted,
}

#[derive(Serialize, Deserialize)]
pub enum AdminRequest {
    SwitchoverAtOnce { to: Option<SocketAddr> },
    Reinit,
    Restore { version: u64 },
    ForgetMetalogger { ip: Ipv4Addr },
}

#[derive(Serialize, Deserialize)]
struct Fork {
    timeline: node::Timeline,
}

/// In order of need: a frame that is full leaves out the last.
pub fn message(message: &mut Message, fields: &mut impl Fields) {
    fields.value(6, "state_lost", &mut message.state.state_lost);
    fields.value(15, "timeline_lost", &mut message.state.timeline_lost);
    fields.value(52, "origin", &mut message.state.origin);
    fields.value(7, "fencing", &mut message.state.fencing);
    fields.value(38, "restoring", &mut message.state.restoring);
    fields.value(51, "restart", &mut message.state.restart);
    fields.value(8, "address_missing", &mut message.state.address_missing);
    if let Some(obstacle) = &mut message.state.obstacle {
        fields.variant(1, "obstacle", obstacle);
    }
    if let Body::PreVoteReply(Err(refusal))
    | Body::VoteReply(LeaseReply { promise_ms: Err(refusal), .. })
    | Body::Ack(LeaseReply { promise_ms: Err(refusal), .. }) = &mut message.body
    {
        fields.variant(2, "refusal", refusal);
        if let node::Refusal::Unfit(obstacle) = refusal {
            fields.variant(3, "refusal_obstacle", obstacle);
        }
    }
    if let Some(cause) = message.release.as_mut().and_then(|release| release.cause.as_mut()) {
        fields.variant(4, "release_cause", cause);
    }
    if let Body::Answer { progress, .. } = &mut message.body {
        fields.variant(16, "progress", progress);
    }
    if let Body::Ask { request, .. } = &mut message.body {
        fields.variant(21, "request", request);
    }
    if let Some(sent) = &mut message.history {
        history(sent, fields);
    }
    fields.value(12, "freshness", &mut message.floor);
    fields.value(57, "stored_timeline", &mut message.state.stored_timeline);
    fields.value(58, "rival", &mut message.rival);
    fields.value(64, "settled", &mut message.state.settled);
    if let Body::Hello(config) = &mut message.body {
        fields.value(13, "flags_stored", &mut config.flags_stored);
    }
    fields.value(17, "unknown_sessions", &mut message.state.server.unknown_sessions);
    fields.value(18, "admission", &mut message.state.server.admission);
    fields.value(54, "recovery", &mut message.state.recovery);
    fields.value(72, "awaits", &mut message.state.awaits);
    fields.value(19, "refresh", &mut message.state.refresh);
    fields.value(20, "refreshed", &mut message.state.refreshed);
    fields.value(22, "busy", &mut message.state.server.busy);
    fields.value(81, "unreadable", &mut message.state.server.unreadable);
    fields.value(23, "unloaded_s", &mut message.state.unloaded_s);
    fields.value(24, "loading", &mut message.state.server.loading);
    fields.value(25, "defects", &mut message.state.defects.0);
    fields.value(26, "suspected", &mut message.state.suspected);
    fields.value(46, "has_jobs", &mut message.state.has_jobs);
    fields.value(28, "disk", &mut message.state.server.disk);
    fields.value(29, "lag_s", &mut message.state.lag_s);
    if let Some(sent) = &mut message.history {
        takeover_details(sent, fields);
    }
    if let Body::Hello(config) = &mut message.body {
        fields.value(33, "floating_ips", &mut config.floating_ips);
        fields.value(71, "reach", &mut config.reach);
        fields.value(35, "software", &mut config.software);
        fields.value(36, "server_software", &mut config.server_software);
        fields.value(80, "settings", &mut config.settings);
        fields.value(48, "stranger", &mut config.stranger);
        fields.value(65, "refused_ip", &mut config.refused_ip);
        fields.value(66, "cannot_hold", &mut config.cannot_hold);
        fields.value(59, "state_is_out_of_date", &mut config.state_is_out_of_date);
        fields.value(37, "check_message", &mut config.check_message);
    }
}

pub fn state_file(state: &mut PersistentState, fields: &mut impl Fields) {
    history(&mut state.history, fields);
    takeover_details(&mut state.history, fields);
    fields.value(47, "backup", &mut state.backup);
    fields.value(55, "storage", &mut state.storage);
    fields.value(45, "hosts", &mut state.hosts);
    fields.value(14, "newest", &mut state.newest);
    // 0.2.0 noted where a rival had left the history, and not its timeline. Any later one has the same effect.
    let mut fork: Option<Fork> = None;
    fields.exchange(49, "interim", &mut fork);
    if let Some(Fork { timeline }) = fork {
        state.rival = node::Timeline { term: timeline.term.saturating_add(1), tag: 0 };
    }
    fields.value(58, "rival", &mut state.rival);
    fields.value(62, "copy", &mut state.copy);
    fields.value(63, "promise_ms", &mut state.promise_ms);
    fields.value(15, "timeline_lost", &mut state.timeline_lost);
}

fn history(history: &mut History, fields: &mut impl Fields) {
    fields.value(9, "tail", &mut history.tail);
    fields.value(39, "restored_in", &mut history.restored_in);
    fields.value(53, "unrecovered", &mut history.unrecovered);
    fields.value(95, "awaited", &mut history.awaited);
    fields.value(10, "revision", &mut history.revision);
    fields.value(56, "marked", &mut history.marked);
    fields.value(70, "stored_first", &mut history.stored_first);
    if let Some(takeover) = &mut history.takeover {
        fields.value(11, "takeover_exact", &mut takeover.exact);
        fields.variant(5, "takeover_cause", &mut takeover.cause);
    }
}

fn takeover_details(history: &mut History, fields: &mut impl Fields) {
    fields.value(61, "metaloggers", &mut history.metaloggers);
    if let Some(takeover) = &mut history.takeover {
        fields.value(31, "takeover_from", &mut takeover.from);
        fields.value(32, "takeover_outage_ms", &mut takeover.outage_ms);
    }
}
