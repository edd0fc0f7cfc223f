//! Why a node is degraded.

use crate::helper_output::{SETTING_NAMES, Setting};
use crate::node::{Awaited, Defect, Diagnosis, Disk, Mismatch};
use std::fmt::{Display, Formatter, Result};

pub const SETTINGS_DIFFER: &str = "its settings differ from the master's in";

impl Display for Diagnosis {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match (self.defect, self.disk, &self.check_message) {
            (Defect::Disk, Some(disk), _) => disk.fmt(f),
            (Defect::Disk, None, _) => write!(f, "its data disk has failed"),
            (Defect::ClientNetwork, ..) => {
                write!(f, "it gets no answers on the floating IP's interface, where other nodes do")
            }
            (Defect::ClientPort, ..) => Awaited::Answer.fmt(f),
            (Defect::Chunkservers, ..) => Awaited::Chunkservers.fmt(f),
            (Defect::Announcement, ..) => {
                write!(
                    f,
                    "it lacks CAP_NET_RAW, so it cannot announce the floating IP, and clients would be slow to find it"
                )
            }
            (Defect::Replication, ..) => write!(
                f,
                "its shadow is not connected to the master; 'leil-uraftctl doctor' there tests the ports (9419 by default)"
            ),
            (Defect::HealthCheck, _, Some(message)) => write!(f, "URAFT_HEALTH_CHECK fails: {message}"),
            (Defect::HealthCheck, _, None) => write!(f, "URAFT_HEALTH_CHECK fails"),
            (Defect::Settings, ..) if self.settings.is_empty() => write!(f, "its settings differ from the master's"),
            (Defect::Settings, ..) => self.settings.fmt(f),
            (Defect::Job, ..) => write!(f, "the command of 'leil-uraftctl run' keeps failing, or has been stopped"),
            (Defect::Promotion, ..) => write!(f, "it has just failed as master"),
        }
    }
}

impl Display for Awaited {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Awaited::Admission => "its server has yet to admit clients",
            Awaited::Answer => {
                "the other nodes get no answer from its client port; a firewall may drop that port or large packets, \
                 or the server may be out of descriptors"
            }
            Awaited::Chunkservers => {
                "no chunkserver has connected since its promotion; a firewall may drop their port (9420 by default)"
            }
        })
    }
}

impl Display for Mismatch {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let [password, clients] = [Setting::Password, Setting::Clients].map(|setting| 1 << setting as u16);
        let mut separator = "";
        for (settings, text, is_named) in [
            (self.differing & !clients, SETTINGS_DIFFER, true),
            (self.differing & clients, "its exports would turn away some of the master's clients", false),
            (self.unapplied & clients, "its exports file omits some of the clients that it serves", false),
            (self.unapplied & password, "its ADMIN_PASSWORD is not set, or is not the one in force", false),
            (self.unapplied & !(password | clients), "a reload is due for its new", true),
        ] {
            if settings != 0 {
                write!(f, "{}{text}", std::mem::replace(&mut separator, ", and "))?;
                let names =
                    SETTING_NAMES.iter().enumerate().filter(|(place, _)| is_named && settings >> place & 1 == 1);
                for (count, (_, name)) in names.enumerate() {
                    write!(f, "{} {name}", if count == 0 { "" } else { "," })?;
                }
            }
        }
        Ok(())
    }
}

impl Display for Disk {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Disk::Low => "its data disk is running low on space for the metadata dumps",
            Disk::Full => "its data disk is full: the next metadata dump would not fit",
            Disk::ReadOnly => "its data disk is read-only, or fails to write",
            Disk::Gone => "its data folder is gone: renamed, unmounted or replaced",
            Disk::DumpsFail => "the server's metadata dumps hang, and have to be ended; that node's log says more",
            Disk::Recovering => "its data disk works again, and the server has yet to finish a new metadata dump",
            Disk::Hanging => "its data disk hangs",
        })
    }
}

pub fn recovery(defect: Defect) -> &'static str {
    match defect {
        Defect::Disk => "its data disk works again",
        Defect::ClientNetwork => "it is no longer alone in being cut off from the clients' network",
        Defect::ClientPort => "the other nodes no longer find its client port closed",
        Defect::Chunkservers => "it no longer waits for chunkservers",
        Defect::Announcement => "it can announce the floating IP",
        Defect::Replication => "its shadow is connected again, or has no master to connect to",
        Defect::HealthCheck => "URAFT_HEALTH_CHECK passes",
        Defect::Job => "no command of 'leil-uraftctl run' is failing here",
        Defect::Settings => "its server's settings would turn no client away",
        Defect::Promotion => "it may be master again",
    }
}
