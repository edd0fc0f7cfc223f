//! How far a new master has come with its recovery.

use crate::node::copy::history::History;
use crate::node::event::Event;
use crate::node::message::NodeState;
use crate::node::output::Context;
use crate::node::recovery::Recovery;
use crate::time::Time;

#[derive(Clone, Copy, Debug)]
pub struct RecoveryState {
    /// `None` once it is over.
    step: Option<Recovery>,
    pub promoted_at: u64,
    pub ids_skipped_at: Option<Time>,
}

impl RecoveryState {
    pub fn begin(cx: &mut Context, own: &NodeState, history: &History) -> RecoveryState {
        let mut state =
            RecoveryState { step: Some(Recovery::EndingWrites), promoted_at: own.version(), ids_skipped_at: None };
        if history.unrecovered.is_some() {
            state.enter(cx, Some(Recovery::SkippingIds));
        }
        state
    }

    pub fn step(&self) -> Option<Recovery> {
        self.step
    }

    /// The helper has come to this step, or to its end.
    pub fn advance(&mut self, cx: &mut Context, step: Option<Recovery>) {
        match step {
            _ if self.step.is_none() => {}
            // Clients that a failure has let in are not held again.
            Some(Recovery::SkippingIds) => {}
            Some(Recovery::SkippingMoreIds | Recovery::Failed) => self.enter(cx, step),
            Some(Recovery::EndingWrites | Recovery::Mending | Recovery::AwaitingChunkservers) | None => {
                self.ids_skipped_at.get_or_insert(cx.now);
                self.enter(cx, step);
            }
        }
    }

    fn enter(&mut self, cx: &mut Context, step: Option<Recovery>) {
        // Every promotion looks for unfinished writes, which is no news.
        let news = |step: Option<Recovery>| step.filter(|&step| step != Recovery::EndingWrites);
        if news(std::mem::replace(&mut self.step, step)) != news(step) {
            cx.event(Event::Recovery(news(step)));
        }
    }
}
