//! Copies of the UDP or TCP packets that reach one network namespace.

use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, SockaddrStorage, recvfrom, setsockopt, socket, sockopt,
};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

const BUFFER_BYTES: usize = 32 << 20;

pub struct Tap(Arc<Mutex<Vec<Vec<u8>>>>);

impl Tap {
    /// In the calling thread's namespace.
    pub fn open(is_ipv4: bool, protocol: SockProtocol) -> Tap {
        let family = if is_ipv4 { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let tap = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol).unwrap();
        setsockopt(&tap, sockopt::RcvBufForce, &BUFFER_BYTES)
            .or_else(|_| setsockopt(&tap, sockopt::RcvBuf, &BUFFER_BYTES))
            .unwrap();
        let packets = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&packets);
        std::thread::spawn(move || {
            let mut buffer = [0; 2048];
            while let Ok((length, _)) = recvfrom::<SockaddrStorage>(tap.as_raw_fd(), &mut buffer) {
                // Only IPv4 comes with its IP header.
                let start = if is_ipv4 { usize::from(buffer[0] & 0xf) * 4 } else { 0 };
                seen.lock().unwrap().push(buffer[start..length].to_vec());
            }
        });
        Tap(packets)
    }

    /// Those that came since the last call, each from its UDP or TCP header on.
    pub fn take(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
