//! The one thing that a leader is at work on.

use super::handover::Handover;
use super::refresh::Refresh;
use crate::node::members::change::MemberChange;

/// In order of weight. One that begins ends any lighter one, and none begins beside a heavier one.
#[derive(Clone, Copy, Default)]
pub enum Operation {
    #[default]
    None,
    Refresh(Refresh),
    MemberChange(MemberChange),
    Handover(Handover),
}

impl Operation {
    /// Nothing is under way that an operator's request or a planned move must wait for.
    pub fn may_be_ended(&self) -> bool {
        matches!(self, Operation::None | Operation::Refresh(_))
    }

    pub fn handover(&self) -> Option<&Handover> {
        if let Operation::Handover(handover) = self { Some(handover) } else { None }
    }

    pub fn member_change(&self) -> Option<&MemberChange> {
        if let Operation::MemberChange(change) = self { Some(change) } else { None }
    }

    pub fn refresh(&self) -> Option<&Refresh> {
        if let Operation::Refresh(refresh) = self { Some(refresh) } else { None }
    }
}
