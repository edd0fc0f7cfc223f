//! What passes between a guard and its owner: messages on a socket, and the lease on a timerfd.

use crate::node::AddressState;
use crate::time::Time;
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, recv, send, socketpair};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

const MAX_MESSAGE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Hold {
        generation: u64,
    },
    Fence {
        generation: u64,
    },
    /// The helper has placed the address, though not on an interface.
    OffInterface,
    FenceTime(Duration),
    /// A process group that must not outlive the hold.
    Admit(i32),
    /// An admitted process group has ended.
    Forget(i32),
    /// Close connections to the floating IP, which lead to a former master.
    CloseStaleConnections,
    /// Close the connections that were accepted on the floating IP here.
    CloseServedConnections,
    Ping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    Fenced {
        generation: u64,
    },
    Address(AddressState),
    Carrier(bool),
    Pong,
    /// A guard sends `true` once it has started. `false` comes from its owner, when no guard can be started.
    Running(bool),
}

pub struct Closed;

pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Channel, Channel)> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let (one, other) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags)?;
        Ok((Channel(one), Channel(other)))
    }

    /// False if the other side is gone, or so far behind that the socket is full.
    pub fn send(&self, message: &impl Serialize) -> bool {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        let encoded = postcard::to_slice(message, &mut buffer);
        encoded.is_ok_and(|bytes| send(self.0.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL).is_ok())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<T>, Closed> {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        match recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
            Ok(length) => postcard::from_bytes(&buffer[..length]).ok().filter(|_| length > 0).map(Some).ok_or(Closed),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
            // The other end has closed with messages unread. The kernel says so once, ahead of what is still queued here.
            Err(Errno::ECONNRESET) => self.receive(),
            Err(_) => Err(Closed),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Armed for exactly as long as the lease lasts. Re-arming it wakes nobody.
pub struct LeaseTimer(TimerFd);

impl LeaseTimer {
    pub fn new() -> io::Result<LeaseTimer> {
        Ok(LeaseTimer(TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK)?))
    }

    /// `None` sets a time long past, so that losing the lease wakes the guard just as its expiry does.
    pub fn set(&self, until: Option<Time>) {
        let since_boot = until.unwrap_or_default().since(Time::ZERO).max(Duration::from_nanos(1));
        let _ =
            self.0.set(Expiration::OneShot(TimeSpec::from_duration(since_boot)), TimerSetTimeFlags::TFD_TIMER_ABSTIME);
    }

    pub fn is_running(&self) -> bool {
        matches!(self.0.get(), Ok(Some(_)))
    }
}

impl AsFd for LeaseTimer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_outlast_an_owner_that_dies_with_reports_unread() {
        let (owner, guard) = Channel::pair().unwrap();
        owner.send(&Order::Admit(7));
        guard.send(&Report::Pong);
        drop(owner);
        assert!(matches!(guard.receive(), Ok(Some(Order::Admit(7)))));
        assert!(guard.receive::<Order>().is_err());
    }
}
