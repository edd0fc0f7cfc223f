//! Keeping clients' requests from the server, by a packet filter that the kernel removes when its owner ends.
//!
//! The filter drops the segments that open a connection or end a request, on their way to one port of the floating
//! IPs. The client's kernel repeats them, so they arrive once the hold is over, and no connection breaks. Nothing
//! matches on a host that lacks the address. The numbers are those of `<linux/netfilter/nf_tables.h>`.

use super::netlink::Netlink;
use netlink_packet_core::{DefaultNla, Emitable, NLM_F_CREATE};
use nix::libc;
use std::io;
use std::net::IpAddr;

/// The table belongs to the socket that made it. Linux 5.12 was the first to know this flag.
const OWNED: u32 = 2;
const CHAIN: &str = "hold-clients";
const REGISTER: u32 = libc::NFT_REG_1 as u32;
/// TCP's flags.
const SYN: u8 = 2;
const PSH: u8 = 8;

pub struct ClientHold {
    netlink: Netlink,
    table: String,
}

impl ClientHold {
    pub fn open() -> io::Result<ClientHold> {
        let netlink = Netlink::open(netlink_sys::protocols::NETLINK_NETFILTER)?;
        Ok(ClientHold { table: format!("leil-uraft-{}", netlink.port), netlink })
    }

    /// A mount waits for a connection without limit, but only a second for the answer to its registration. If it then
    /// finds its session unknown, it fails every call until its next try. So it must not get as far as to register.
    pub fn hold(&mut self, ips: &[IpAddr], port: u16) -> io::Result<()> {
        let drop = nested(2, [nested(2, [number(1, libc::NF_DROP as u32)])]);
        self.filter(ips, port, SYN | PSH, step("immediate", [number(1, libc::NFT_REG_VERDICT as u32), drop]))
    }

    /// Answers each attempt to connect with a reset instead, and leaves the open connections alone.
    pub fn refuse(&mut self, ips: &[IpAddr], port: u16) -> io::Result<()> {
        self.filter(ips, port, SYN, step("reject", [number(1, libc::NFT_REJECT_TCP_RST as u32)]))
    }

    fn filter(&mut self, ips: &[IpAddr], port: u16, flags: u8, action: DefaultNla) -> io::Result<()> {
        let table = || text(1, &self.table);
        let hook = nested(4, [number(1, libc::NF_INET_LOCAL_IN as u32), number(2, 0)]);
        let mut batch = vec![
            message(libc::NFT_MSG_NEWTABLE, [table(), number(2, OWNED)]),
            message(libc::NFT_MSG_NEWCHAIN, [table(), text(3, CHAIN), hook]),
        ];
        let rules = ips.iter().map(|&ip| rule(ip, port, flags, action.clone()));
        batch.extend(rules.map(|rule| message(libc::NFT_MSG_NEWRULE, [table(), text(2, CHAIN), rule])));
        self.commit(batch)
    }

    pub fn release(&mut self) -> io::Result<()> {
        self.commit(vec![message(libc::NFT_MSG_DELTABLE, [text(1, &self.table)])])
    }

    fn commit(&mut self, messages: Vec<Message>) -> io::Result<()> {
        let [high, low] = (libc::NFNL_SUBSYS_NFTABLES as u16).to_be_bytes();
        let bracket = |kind| (kind as u16, 0, vec![0, 0, high, low]);
        let batch = [vec![bracket(libc::NFNL_MSG_BATCH_BEGIN)], messages, vec![bracket(libc::NFNL_MSG_BATCH_END)]];
        self.netlink.send_batch(&batch.concat())
    }
}

/// Its type, flags and payload.
type Message = (u16, u16, Vec<u8>);

fn message<const N: usize>(kind: i32, attributes: [DefaultNla; N]) -> Message {
    let header = vec![libc::NFPROTO_INET as u8, 0, 0, 0];
    ((libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16, NLM_F_CREATE, [header, bytes(&attributes)].concat())
}

/// As `nft` would write it: `ip daddr IP tcp dport PORT tcp flags & FLAGS != 0 ACTION`.
fn rule(ip: IpAddr, port: u16, flags: u8, action: DefaultNla) -> DefaultNla {
    let (family, offset, address) = match ip {
        IpAddr::V4(ip) => (libc::NFPROTO_IPV4, 16, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::NFPROTO_IPV6, 24, ip.octets().to_vec()),
    };
    let data = |kind, value: &[u8]| nested(kind, [DefaultNla::new(1, value.to_vec())]);
    let compare = |how: i32, value: &[u8]| step("cmp", [number(1, REGISTER), number(2, how as u32), data(3, value)]);
    let equals = |value: &[u8]| compare(libc::NFT_CMP_EQ, value);
    let meta = |key: i32| step("meta", [number(1, REGISTER), number(2, key as u32)]);
    let field = |header: i32, offset, length| {
        step("payload", [number(1, REGISTER), number(2, header as u32), number(3, offset), number(4, length)])
    };
    nested(
        4,
        [
            meta(libc::NFT_META_NFPROTO),
            equals(&[family as u8]),
            field(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, address.len() as u32),
            equals(&address),
            meta(libc::NFT_META_L4PROTO),
            equals(&[libc::IPPROTO_TCP as u8]),
            field(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2),
            equals(&port.to_be_bytes()),
            field(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1),
            step("bitwise", [number(1, REGISTER), number(2, REGISTER), number(3, 1), data(4, &[flags]), data(5, &[0])]),
            compare(libc::NFT_CMP_NEQ, &[0]),
            action,
        ],
    )
}

fn step<const N: usize>(name: &str, attributes: [DefaultNla; N]) -> DefaultNla {
    nested(1, [text(1, name), nested(2, attributes)])
}

fn nested<const N: usize>(kind: u16, attributes: [DefaultNla; N]) -> DefaultNla {
    DefaultNla::new(kind | libc::NLA_F_NESTED as u16, bytes(&attributes))
}

fn number(kind: u16, value: u32) -> DefaultNla {
    DefaultNla::new(kind, value.to_be_bytes().into())
}

fn text(kind: u16, value: &str) -> DefaultNla {
    DefaultNla::new(kind, format!("{value}\0").into())
}

fn bytes(attributes: &[DefaultNla]) -> Vec<u8> {
    let mut bytes = vec![0; attributes.buffer_len()];
    attributes.emit(&mut bytes);
    bytes
}
