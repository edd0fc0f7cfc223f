//! What makes a node degraded.

use super::settings::Mismatch;
use serde::{Deserialize, Serialize};

/// The numbers are the bits of [`Defects`] on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Defect {
    Disk = 0,
    /// It reaches nobody on the clients' network, and another member does.
    ClientNetwork = 1,
    /// Its shadow is not connected to the master.
    Replication = 2,
    HealthCheck = 3,
    /// It has just failed as leader.
    Promotion = 4,
    /// A command of `leil-uraftctl run` keeps failing, or a group's master has none while another node's waits.
    Job = 5,
    /// With its settings, its server would not take over, or would refuse clients that the master serves.
    Settings = 6,
    /// That network works, and the members that ask at its client port get no answer.
    ClientPort = 7,
    /// None has come to it as master, although the master before it had some.
    Chunkservers = 8,
    /// It can't tell its neighbours that the floating IP has come to it.
    Announcement = 9,
}

impl Defect {
    pub const ALL: [Defect; 10] = {
        use Defect::*;
        [
            Disk,
            ClientNetwork,
            Replication,
            HealthCheck,
            Promotion,
            Job,
            Settings,
            ClientPort,
            Chunkservers,
            Announcement,
        ]
    };

    /// A follower's other defects may end with its promotion.
    pub fn outlasts_promotion(self) -> bool {
        !matches!(self, Defect::Replication | Defect::Promotion | Defect::Job)
    }

    /// A master with it would serve nobody, so a shadow with it is not ready to take over.
    pub fn turns_clients_away(self) -> bool {
        matches!(self, Defect::ClientNetwork | Defect::ClientPort | Defect::Settings)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defects(pub u16);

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

/// A defect with all that is known about it, for reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub defect: Defect,
    pub disk: Option<Disk>,
    pub check_message: Option<String>,
    pub settings: Mismatch,
}
