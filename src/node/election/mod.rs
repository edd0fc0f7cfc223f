//! Who leads. `Election` (in `state.rs`) owns the parts of the other folders, and routes between them:
//! a message or a timer in, a decision asked, the `role` changed, outputs out.
//!
//! Its files come in four layers, and each uses only those before it.
//!
//! 1. Its own small parts: `role`, `admin`, `reason_log`, `waits`.
//! 2. What it knows and decides, with no change to anything: `knowledge`, `defects`, `restore`, `eligibility`,
//!    `voting`, `member_rules`, `legacy_peers`, `explain`.
//! 3. What changes it: `settings`, `flags`, `own_state`, `transitions`, `reconfiguring`, `recovering`, `moving`,
//!    `leading`, `requests`.
//! 4. The ways in: `receive` for a packet, and `step` for all else.

mod admin;
mod defects;
mod eligibility;
mod explain;
mod flags;
mod knowledge;
mod leading;
mod legacy_peers;
mod member_rules;
mod moving;
mod own_state;
mod reason_log;
mod receive;
mod reconfiguring;
mod recovering;
mod requests;
mod restore;
pub mod role;
mod settings;
pub mod state;
mod step;
mod transitions;
mod voting;
mod waits;
