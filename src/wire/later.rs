//! All that the formats have gained since version 1. It travels in tagged fields, which a release
//! that doesn't know them skips.
//!
//! - **A field.** In `mapping.rs`, put `+ { full }` after its struct. Here, add a line such as
//!   `fields.value(6, "full", &mut message.card.full)`. From an older node it reads as its default.
//!   If it is a struct, declare a copy of it here and pair the two in `mapping.rs`.
//! - **A variant.** Append it to its enum here. In `mapping.rs`, add a line such as
//!   `Full = Full => v1::Obstacle::ServerDead,` to its `+` block. An older node sees the last.
//!
//! List either in `docs/formats.md`. Once released, a tag, a name and a variant's place are frozen.

use super::fields::Fields;
use crate::node::{self, Body, History, Lasting, Message, Reply};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Obstacle {}

#[derive(Serialize, Deserialize)]
pub enum Refusal {}

#[derive(Serialize, Deserialize)]
pub enum Cause {}

/// In order of need: a frame that is full leaves out the last.
pub fn message(message: &mut Message, fields: &mut impl Fields) {
    if let Some(obstacle) = &mut message.card.obstacle {
        fields.variant(1, "obstacle", obstacle);
    }
    if let Body::PreVoteReply(Err(refusal))
    | Body::VoteReply(Reply { promise_ms: Err(refusal), .. })
    | Body::Ack(Reply { promise_ms: Err(refusal), .. }) = &mut message.body
    {
        fields.variant(2, "refusal", refusal);
        if let node::Refusal::Unfit(obstacle) = refusal {
            fields.variant(3, "refusal_obstacle", obstacle);
        }
    }
    if let Some(cause) = message.release.as_mut().and_then(|release| release.cause.as_mut()) {
        fields.variant(4, "release_cause", cause);
    }
    if let Some(sent) = &mut message.history {
        history(sent, fields);
    }
}

pub fn state_file(state: &mut Lasting, fields: &mut impl Fields) {
    history(&mut state.history, fields);
}

fn history(history: &mut History, fields: &mut impl Fields) {
    if let Some(takeover) = &mut history.takeover {
        fields.variant(5, "takeover_cause", &mut takeover.cause);
    }
}
