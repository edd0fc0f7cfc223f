//! Asking who has an address on an Ethernet link. Kernels answer, so it works whatever runs on the other host.

use super::interfaces::{Hardware, Link, Mac};
use super::{arp, ndp};
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, OwnedFd};

const MAX_ANSWERS_PER_CALL: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    pub ip: IpAddr,
    /// Spares the other hosts a broadcast. IPv6's multicast does that anyway.
    pub to: Option<Mac>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub ip: IpAddr,
    pub from: Mac,
}

pub struct Prober {
    socket: OwnedFd,
    is_ipv4: bool,
    link: u32,
}

impl Prober {
    /// Needs `CAP_NET_RAW`. The kernel passes on only the answers that are meant for this host.
    pub fn open(link: &Link, is_ipv4: bool) -> io::Result<Prober> {
        let socket = if is_ipv4 { arp::open()? } else { ndp::open()? };
        if is_ipv4 {
            let packet_type = (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32;
            accept_only(&socket, [(packet_type, 0xff, libc::PACKET_HOST), (7, 0xff, arp::REPLY)])?;
            arp::bind(&socket, link.index)?;
        } else {
            accept_only(&socket, [(0, 0xff, ndp::ADVERTISEMENT), (4, ndp::SOLICITED, ndp::SOLICITED)])?;
            setsockopt(&socket, sockopt::BindToDevice, &link.name.clone().into())?;
        }
        Ok(Prober { socket, is_ipv4, link: link.index })
    }

    pub fn is_on(&self, link: &Link) -> bool {
        self.link == link.index
    }

    /// `own` is this host's address on the link. Without one the sender is 0.0.0.0, which no cache records. That is
    /// only the fallback, since a host that is just checking its new address takes such a question for a conflict.
    ///
    /// A question that can't be sent is one more that goes unanswered.
    pub fn ask(&self, hardware: &Hardware, own: Option<IpAddr>, question: Question) {
        let _ = match question.ip {
            IpAddr::V4(ip) if self.is_ipv4 => {
                let sender = if let Some(IpAddr::V4(own)) = own { own } else { Ipv4Addr::UNSPECIFIED };
                let to = question.to.as_ref().map_or(&hardware.broadcast[..], |mac| &mac.0);
                arp::send(&self.socket, self.link, to, &arp::packet(hardware, arp::REQUEST, sender, ip))
            }
            IpAddr::V6(ip) if !self.is_ipv4 => ndp::solicit(&self.socket, self.link, hardware, ip),
            _ => Ok(()),
        };
    }

    /// Those since the last call, and also those to the kernel's own questions.
    pub fn answers(&self) -> Vec<Answer> {
        let mut answers = Vec::new();
        let mut buffer = [0; 128];
        for _ in 0..MAX_ANSWERS_PER_CALL {
            let packet = match recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
                Ok(length) => &buffer[..length],
                Err(Errno::EAGAIN) => break,
                // The link has been down.
                Err(_) => continue,
            };
            answers.extend(if self.is_ipv4 {
                arp::sender(packet).map(|(ip, mac)| Answer { ip: ip.into(), from: Mac(mac) })
            } else {
                ndp::advertised(packet).map(|(ip, mac)| Answer { ip: ip.into(), from: Mac(mac) })
            });
        }
        answers
    }
}

/// Attaches a socket filter. Each condition is the offset of a byte, a mask, and what that must leave.
fn accept_only(socket: &OwnedFd, conditions: [(u32, u8, u8); 2]) -> io::Result<()> {
    let step = |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = Vec::new();
    for (offset, mask, value) in conditions {
        steps.extend([
            step(libc::BPF_LD | libc::BPF_B | libc::BPF_ABS, offset, 0),
            step(libc::BPF_ALU | libc::BPF_AND, mask.into(), 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, value.into(), 1),
            step(libc::BPF_RET, 0, 0),
        ]);
    }
    steps.push(step(libc::BPF_RET, u32::MAX, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (pointer, size) = ((&raw const program).cast(), size_of_val(&program) as _);
    // SAFETY: `program` and the steps that it points to outlive the call, which copies them.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, pointer, size)
    })?;
    Ok(())
}
