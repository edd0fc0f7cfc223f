//! What makes a node degraded, and the findings that show it.

use super::obstacle::Obstacle;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// In bytes, of a failed health check's message.
pub const MAX_CHECK_MESSAGE: usize = 120;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fitness {
    Fit,
    /// It may lead, but gives way to a node that is better off.
    Degraded,
    #[default]
    Unfit,
    /// Only in reports: it runs upstream's daemon, or may do so.
    Unknown,
}

impl Fitness {
    pub fn of(obstacle: Option<Obstacle>, defects: Defects) -> Fitness {
        match obstacle {
            Some(_) => Fitness::Unfit,
            None if defects.is_empty() => Fitness::Fit,
            None => Fitness::Degraded,
        }
    }
}

/// The numbers are the bits of [`Defects`] on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Defect {
    Disk = 0,
    /// Another member reaches more of the clients' network.
    ClientNetwork = 1,
    /// Its shadow is not connected to the master.
    Replication = 2,
    HealthCheck = 3,
    /// It has just failed as leader.
    Promotion = 4,
    /// A command of `leil-uraftctl run` keeps failing.
    Job = 5,
}

impl Defect {
    pub const ALL: [Defect; 6] =
        [Defect::Disk, Defect::ClientNetwork, Defect::Replication, Defect::HealthCheck, Defect::Promotion, Defect::Job];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defects(pub u8);

impl Defects {
    pub fn iter(self) -> impl Iterator<Item = Defect> {
        Defect::ALL.into_iter().filter(move |&defect| self.has(defect))
    }

    pub fn has(self, defect: Defect) -> bool {
        self.0 >> defect as u8 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    /// Some of `other`, or none, but not all and no others.
    pub fn are_fewer_than(self, other: Defects) -> bool {
        self != other && self.0 & !other.0 == 0
    }
}

impl FromIterator<Defect> for Defects {
    fn from_iter<I: IntoIterator<Item = Defect>>(defects: I) -> Defects {
        Defects(defects.into_iter().fold(0, |bits, defect| bits | 1 << defect as u8))
    }
}

/// What is wrong with the server's data disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Disk {
    /// Only a warning: the next dump still fits.
    Low,
    /// The next dump would not fit.
    Full,
    ReadOnly,
    Gone,
    Hanging,
    /// It works again, but the change logs may have a gap until the next dump has ended.
    Recovering,
    /// Only a warning: the last dump hung, and the helper had to end it.
    DumpsFail,
}

impl Disk {
    pub fn is_fault(self) -> bool {
        self != Disk::Recovering && !self.is_warning()
    }

    pub fn is_warning(self) -> bool {
        matches!(self, Disk::Low | Disk::DumpsFail)
    }

    /// A shadow that loads could not cross a gap in the master's change logs.
    pub fn hinders_loading(self) -> bool {
        !self.is_warning()
    }
}

/// Who answers a node on the floating IP's interface. It means something only beside another member's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    Nobody,
    /// Such as a router or a client, but no member.
    OtherHosts,
    Members,
}

/// How the other members can find a node on the floating IP's interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientLink {
    pub mac: [u8; 6],
    pub address: Option<IpAddr>,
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
}

/// What the driver has found out about its host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// `None` where this is not checked, or not known yet.
    Reach(Option<Reach>),
    ClientLink(Option<ClientLink>),
    Stranger(Option<Stranger>),
    HealthCheck(HealthCheck),
    /// Whether the last try to hold clients has failed.
    CannotHold(bool),
    /// `None` if there are none.
    Jobs(Option<Jobs>),
}

/// A defect with all that is known about it, for reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub defect: Defect,
    pub disk: Option<Disk>,
    pub check_message: Option<String>,
}
