//! What the driver finds out about its host, and tells the node.

use super::reach::Reach;
use super::settings::Settings;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// In bytes, of a failed health check's message.
pub const MAX_CHECK_MESSAGE: usize = 120;

/// How things stand on the floating IPs' networks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientSide {
    /// One for each floating IP.
    pub reach: Vec<Reach>,
    pub stranger: Option<Stranger>,
    pub cannot_announce: bool,
}

/// A host outside the cluster that answers for a floating IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stranger {
    pub ip: IpAddr,
    pub mac: [u8; 6],
}

/// The last result of `URAFT_HEALTH_CHECK`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HealthCheck {
    /// Or there is none.
    #[default]
    Passed,
    Pending,
    Failed(String),
}

/// Of `leil-uraftctl run`'s commands, taken together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Jobs {
    pub running: bool,
    pub failing: bool,
    /// They have exited with 0, and are not to run again elsewhere.
    #[serde(default)]
    pub finished: bool,
}

/// What the driver has found out about its host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    ClientSide(ClientSide),
    HealthCheck(HealthCheck),
    /// Whether the last try to hold clients has failed.
    CannotHold(bool),
    /// `None` if there are none.
    Jobs(Option<Jobs>),
    /// `None` if the helper doesn't tell them.
    Settings(Option<Settings>),
}
