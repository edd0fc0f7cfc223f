//! What the helper is asked to do, why, and what comes of it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Promote,
    Demote,
    Dead,
    Cleanup,
    AssignIp,
    IsFloatingIpAlive,
    QuickStop,
    /// Keep what the copy has beyond this version.
    SaveChanges(u64),
    /// Give the shadows a crashed master's last changes, from its disk. It runs until the fence kills it.
    SendChanges,
    /// Keep all of the copy's files, under other names too.
    KeepCopy,
    /// Set them aside, and start the server as a shadow with none.
    Reinit,
    /// The same, with the backup of this version, which `leil-uraftctl restore` has staged, in their place.
    Restore(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `quick-stop` may print the server's final version, and `reinit` and `restore` that of the new files.
    Success {
        version: Option<u64>,
    },
    Failure,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Verb::Promote => "promote",
            Verb::Demote => "demote",
            Verb::Dead => "dead",
            Verb::Cleanup => "cleanup",
            Verb::AssignIp => "assign-ip",
            Verb::IsFloatingIpAlive => "is-floating-ip-alive",
            Verb::QuickStop => "quick-stop",
            Verb::SaveChanges(_) => "save-changes",
            Verb::SendChanges => "send-changes",
            Verb::KeepCopy => "keep-copy",
            Verb::Reinit => "reinit",
            Verb::Restore(_) => "restore",
        }
    }

    pub fn argument(self) -> Option<u64> {
        if let Verb::SaveChanges(version) | Verb::Restore(version) = self { Some(version) } else { None }
    }

    pub fn adds_address(self) -> bool {
        matches!(self, Verb::Promote | Verb::AssignIp)
    }

    /// Such a verb runs only under a lease, and a fence kills it.
    pub fn needs_lease(self) -> bool {
        self.adds_address() || self == Verb::SendChanges
    }
}

/// Why a verb is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motive {
    HoldsLease,
    LeaseIsBack,
    AddressMissing,
    AddressVanished,
    SuccessorReady,
    FinalVersionOnDisk,
    PromotionFailed,
    ServerDied,
    StaysDead,
    MayBeMaster,
    Forked,
    StoppedFollowing,
    DownloadStalled,
    Frozen,
    UnknownSessions,
    ShadowsLackChanges,
    ServerHung,
    OperatorAsked,
    RestoredElsewhere,
}
