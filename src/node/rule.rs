//! Names for the safety rules, so that tests can switch one off and see a check fail.
//!
//! Where a rule is kept, its expression ends in `.unless_off(Rule::Name, what_it_would_be_without)`.
//! A reader can skip that part: without the `sabotage` feature it does nothing.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    StartupSilence,
    OnePromise,
    FenceTime,
    DriftAllowance,
    LeaseFromSending,
    ReplyEchoesRequest,
    ReleaseAfterFence,
    ReleaseNamesTerm,
    ReleaseNamesIncarnation,
    ReleaseIsFinal,
    FenceConfirmed,
    AwaitFence,
    Floor,
    UnreadMaster,
    LostState,
    Timeline,
    Marker,
    Rival,
    AheadOfMarker,
    StoredFirst,
    OutOfDateState,
    MissingState,
    Ranking,
    ColdStart,
    FlushBeforeHandover,
    RestartAfterCrash,
    SkipIds,
    PreVote,
    NewestList,
    BallotFirst,
    OneChange,
    ListOnDisk,
    KnownHosts,
    Damping,
    BetterOff,
    Settings,
    OddOneOut,
    RestoreOutranks,
}

pub trait UnlessOff: Sized {
    fn unless_off(self, rule: Rule, instead: Self) -> Self {
        if rule.is_off() { instead } else { self }
    }
}

impl<T> UnlessOff for T {}

#[cfg(not(feature = "sabotage"))]
impl Rule {
    fn is_off(self) -> bool {
        false
    }
}

#[cfg(feature = "sabotage")]
thread_local! {
    static SWITCHED_OFF: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

#[cfg(feature = "sabotage")]
impl Rule {
    fn is_off(self) -> bool {
        SWITCHED_OFF.get() == Some(self)
    }

    /// Runs `body` on this thread with the rule switched off.
    pub fn switched_off<T>(self, body: impl FnOnce() -> T) -> T {
        SWITCHED_OFF.set(Some(self));
        let result = body();
        SWITCHED_OFF.set(None);
        result
    }
}
