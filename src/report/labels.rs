//! Names for scripts and metrics to match. Unlike the sentences in `words`, they never change.

use crate::node::{Cause, Obstacle};
use serde::Serialize;

/// Of a node that has no obstacle to tell, because it is not heard.
pub const UNREACHABLE: &str = "unreachable";

/// The name that a plain enum's variant has in JSON.
pub fn of(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

pub fn obstacle(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Elector => "elector",
        Obstacle::Stopping => "stopping",
        Obstacle::Paused => "paused",
        Obstacle::Drained => "drained",
        Obstacle::NotMember => "not-member",
        Obstacle::NotChecked | Obstacle::NoVersion => "starting",
        Obstacle::ServerDead => "server-dead",
        Obstacle::ServerSilent => "server-silent",
        Obstacle::NoMetadata => "no-metadata",
        Obstacle::Demoting => "server-restarting",
        Obstacle::BackingOff => "promotion-failed",
        Obstacle::NoCarrier => "link-down",
        Obstacle::NoGuard => "no-guard",
        Obstacle::AddressStuck => "address-stuck",
        Obstacle::OtherTimeline => "diverged",
        Obstacle::BelowFloor { .. } => "stale",
        Obstacle::LagUnknown => "lag-unknown",
        Obstacle::CutOff => "cut-off",
        Obstacle::OtherFloatingIp(_) => "other-floating-ip",
        Obstacle::Restoring => "restoring",
        Obstacle::HoldsBackup => "restore-interrupted",
    }
}

pub fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Start => "start",
        Cause::LeaderSilent => "master-silent",
        Cause::QuorumLost => "quorum-lost",
        Cause::ServerDied => "server-died",
        Cause::ServerHung => "server-hung",
        Cause::ServerNotMaster => "server-not-master",
        Cause::PromotionFailed => "promotion-failed",
        Cause::AddressFailed => "address-failed",
        Cause::NoCarrier => "link-down",
        Cause::NoGuard => "no-guard",
        Cause::Shutdown => "shutdown",
        Cause::Switchover => "switchover",
        Cause::Drain => "drain",
        Cause::PromoteCommand => "promote",
        Cause::Degraded => "degraded",
        Cause::CutOff => "cut-off",
        Cause::Failback => "failback",
        Cause::Restore => "restore",
    }
}
