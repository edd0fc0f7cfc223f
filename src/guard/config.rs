//! What a guard is told when it starts. A change takes a new guard.

use super::policy::{FenceVerb, Rules};
use crate::address::FloatingIp;
use crate::sys::child::Program;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuardConfig {
    pub addresses: Vec<FloatingIp>,
    /// A floating IP is configured, but its name has yet to resolve.
    pub unresolved: bool,
    pub helper: Option<Program>,
    pub demote_timeout: Duration,
    /// Another member on this network stack may rightly hold the address.
    pub shared_stack: bool,
    /// Admitted process groups get SIGTERM, and half the fence time, before SIGKILL.
    pub terminates_gently: bool,
}

impl GuardConfig {
    pub(super) fn rules(&self) -> Rules {
        let has_address = !self.addresses.is_empty() || self.unresolved;
        Rules {
            verb: self.helper.as_ref().map(|_| if has_address { FenceVerb::DropIp } else { FenceVerb::Demote }),
            demote_timeout: self.demote_timeout,
            shared_stack: self.shared_stack,
            terminates_gently: self.terminates_gently,
        }
    }
}
