//! Names for the safety rules, so that tests can switch one off and see a check fail.
//!
//! Without the `sabotage` feature every rule is a constant `true`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    StartupSilence,
    OnePromise,
    FenceTime,
    DriftAllowance,
    LeaseFromSending,
    ReplyEchoesStartAndTerm,
    ReleaseAfterFence,
    ReleaseNamesTerm,
    ReleaseNamesStart,
    ReleaseIsFinal,
    FenceConfirmed,
    AwaitFence,
    Floor,
    UnreadMaster,
    LostState,
    Branch,
    Ranking,
    ColdStart,
    FlushBeforeHandover,
    PreVote,
    NewestList,
    BallotFirst,
    OneChange,
    ListOnDisk,
}

#[cfg(feature = "sabotage")]
thread_local! {
    static SWITCHED_OFF: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    #[inline]
    pub fn applies(self) -> bool {
        #[cfg(feature = "sabotage")]
        return SWITCHED_OFF.get() != Some(self);
        #[cfg(not(feature = "sabotage"))]
        true
    }

    /// Runs `body` on this thread with the rule switched off.
    #[cfg(feature = "sabotage")]
    pub fn switched_off<T>(self, body: impl FnOnce() -> T) -> T {
        SWITCHED_OFF.set(Some(self));
        let result = body();
        SWITCHED_OFF.set(None);
        result
    }
}
