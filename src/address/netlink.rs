//! Netlink requests. Only what is asked for is parsed, so newer kernels can't confuse it.

use netlink_packet_core::{Emitable, NLM_F_ACK, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlaBuffer};
use netlink_sys::Socket;
use std::io;

const HEADER_LENGTH: usize = 16;
/// The most that the kernel puts into one part of a dump.
const BUFFER_LENGTH: usize = 32768;

pub struct Netlink {
    pub socket: Socket,
    pub port: u32,
    sequence: u32,
}

impl Netlink {
    pub fn open(protocol: isize) -> io::Result<Netlink> {
        let mut socket = Socket::new(protocol)?;
        let port = socket.bind_auto()?.port_number();
        // The kernel answers within the call that asks, so there is never anything to wait for.
        socket.set_non_blocking(true)?;
        Ok(Netlink { socket, port, sequence: 0 })
    }

    /// Passes the payload of each reply to `take`, until the kernel says that it is done.
    pub fn request(
        &mut self,
        kind: u16,
        flags: u16,
        payload: &impl Emitable,
        take: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut request = self.blank(kind, NLM_F_ACK | flags, payload.buffer_len());
        payload.emit(&mut request[HEADER_LENGTH..]);
        self.socket.send(&request, 0)?;
        self.receive(take)
    }

    /// Sends messages together, each a type, flags and a payload. The kernel answers only those that fail.
    pub fn send_batch(&mut self, messages: &[(u16, u16, Vec<u8>)]) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let whole = |(kind, flags, payload): &(u16, u16, Vec<u8>)| {
            [&self.blank(*kind, *flags, payload.len())[..HEADER_LENGTH], payload].concat()
        };
        self.socket.send(&messages.iter().flat_map(whole).collect::<Vec<_>>(), 0)?;
        match self.receive(|_| {}) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            answer => answer,
        }
    }

    /// A request whose payload is zeros.
    fn blank(&self, kind: u16, flags: u16, payload_length: usize) -> Vec<u8> {
        let length = HEADER_LENGTH + payload_length;
        let mut request = NetlinkBuffer::new(vec![0; length]);
        request.set_length(length as u32);
        request.set_message_type(kind);
        request.set_flags(NLM_F_REQUEST | flags);
        request.set_sequence_number(self.sequence);
        request.into_inner()
    }

    fn receive(&mut self, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let mut buffer = [0; BUFFER_LENGTH];
        loop {
            let length = self.socket.recv(&mut &mut buffer[..], 0)?;
            for reply in messages(&buffer[..length]).filter(|reply| reply.sequence_number() == self.sequence) {
                if ![NLMSG_DONE, NLMSG_ERROR].contains(&reply.message_type()) {
                    take(reply.payload());
                    continue;
                }
                return match reply.payload().first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
                    0 => Ok(()),
                    code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                };
            }
        }
    }
}

pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = NetlinkBuffer<&[u8]>> {
    std::iter::from_fn(move || {
        let message = NetlinkBuffer::new_checked(bytes).ok()?;
        bytes = bytes.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

/// The values of the attributes of one kind.
pub fn attributes(mut bytes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let header = NlaBuffer::new_checked(bytes).ok()?;
        let length = usize::from(header.length());
        let value = bytes.get(length - header.value_length()..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((header.kind(), value))
    });
    all.filter(move |(found, _)| *found == kind).map(|(_, value)| value)
}

pub fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    attributes(bytes, kind).next()
}
