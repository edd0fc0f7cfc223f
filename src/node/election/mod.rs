//! Who leads. `Election` (in `state.rs`) owns the parts of the other folders, and routes between them:
//! a message or a timer in, a decision asked, the `role` changed, outputs out.
//!
//! Its files come in three layers, and each uses only those before it.
//!
//! 1. What it knows and decides, with no change to anything: `knowledge`, `eligibility`, `voting`,
//!    `member_rules`, `restore`, `explain`.
//! 2. What changes it: `own_state`, `transitions`, `reconfiguring`, `moving`, `leading`,
//!    `requests`, `recovering`.
//! 3. The ways in: `receive` for a packet, and `step` for all else.

mod admin;
mod defects;
mod eligibility;
mod explain;
mod knowledge;
mod leading;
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
pub mod state;
mod step;
mod transitions;
mod upstream;
mod voting;
mod waits;
