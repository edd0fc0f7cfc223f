//! Holding clients for as long as the node asks for it.

use crate::address::ClientHold;
use crate::report::CANNOT_HOLD;
use std::io;
use std::net::IpAddr;

#[derive(Default)]
pub struct Holder {
    hold: Option<ClientHold>,
    is_wanted: bool,
    /// At the last try.
    pub has_failed: bool,
}

impl Holder {
    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Finds any trouble before it matters. It also has the kernel load its modules.
    pub fn rehearse(&mut self) {
        self.set(true, &[], 0);
        self.set(false, &[], 0);
    }

    pub fn set(&mut self, is_wanted: bool, ips: &[IpAddr], port: u16) {
        self.is_wanted = is_wanted;
        if !is_wanted {
            // Closing the socket does it too, but takes longer.
            self.hold.take_if(|hold| hold.release().is_err());
            return;
        }
        self.has_failed = self.begin(ips, port).inspect_err(|error| log::warn!("{CANNOT_HOLD}: {error}")).is_err();
    }

    fn begin(&mut self, ips: &[IpAddr], port: u16) -> io::Result<()> {
        let hold = self.hold.take().map_or_else(ClientHold::open, Ok)?;
        self.hold.insert(hold).hold(ips, port)
    }
}
