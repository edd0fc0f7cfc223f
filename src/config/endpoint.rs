//! Hosts, ports and netmasks as a configuration spells them.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The kernel's limit for an alternative name.
const MAX_INTERFACE_NAME: usize = 127;

/// Each holds the text that could not be read.
#[derive(Debug, PartialEq, Eq)]
pub enum SyntaxError {
    Port(String),
    MissingPort(String),
    Host(String),
    Netmask { text: String, longest_prefix: u8 },
    Interface(String),
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SyntaxError::Port(text) => write!(f, "the port in {text:?} must be a number from 1 to 65535"),
            SyntaxError::MissingPort(text) => write!(f, "{text:?} needs a port: write HOST:PORT"),
            SyntaxError::Host(text) => write!(f, "{text:?} is not one IP address or host name"),
            SyntaxError::Netmask { text, longest_prefix } => write!(
                f,
                "{text:?} is neither a netmask such as 255.255.255.0 nor a prefix length from 1 to {longest_prefix}"
            ),
            SyntaxError::Interface(text) => write!(f, "{text:?} is not an interface name such as eth0 or eth0:0"),
        }
    }
}

impl std::error::Error for SyntaxError {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Takes `host`, `host:port`, a bare IPv6 address or `[IPv6]:port`.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Endpoint, SyntaxError> {
        let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, "")) => (host, None),
            Some((host, rest)) => (host, Some(rest.strip_prefix(':').unwrap_or(text))),
            None if text.parse::<Ipv6Addr>().is_ok() => (text, None),
            None => text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
        };
        let port = match port {
            Some(port) => {
                let number = port.parse().ok().filter(|&number| number != 0);
                number.ok_or_else(|| SyntaxError::Port(text.to_owned()))?
            }
            None => default_port.ok_or_else(|| SyntaxError::MissingPort(text.to_owned()))?,
        };
        Ok(Endpoint { host: parse_host(host)?, port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// Returns the one spelling by which equal hosts compare equal.
pub fn parse_host(text: &str) -> Result<String, SyntaxError> {
    if let Ok(ip) = text.parse::<IpAddr>() {
        return Ok(ip.to_canonical().to_string());
    }
    let name_characters = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    // The resolver would read 10.1 or 010.0.0.1 as some other address.
    let numeric = text.chars().all(|c| c.is_ascii_digit() || c == '.');
    if name_characters && !numeric && text.len() <= 253 {
        Ok(text.to_ascii_lowercase())
    } else {
        Err(SyntaxError::Host(text.to_owned()))
    }
}

/// A floating IP whose name may be yet to resolve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Floating {
    pub host: String,
    pub prefix: u8,
    pub interface: String,
}

impl Floating {
    /// Whether `ip`, which the name resolved to, is free to be added and removed.
    pub fn check(&self, ip: IpAddr, members: &[IpAddr]) -> Result<(), Refusal> {
        let cause = if members.contains(&ip) {
            "is a member's own address"
        } else if ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST {
            "is every host's loopback address"
        } else if ip.is_unspecified() || ip.is_multicast() {
            "is not the address of one host"
        } else if ip.is_ipv4() && self.prefix > 32 {
            "is an IPv4 address with an IPv6 netmask"
        } else {
            return Ok(());
        };
        Err(Refusal { host: self.host.clone(), ip, cause })
    }
}

/// Why a floating IP is neither added nor removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub host: String,
    pub ip: IpAddr,
    cause: &'static str,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the floating IP {} is refused, because {} {}", self.host, self.ip, self.cause)
    }
}

impl std::error::Error for Refusal {}

pub fn parse_netmask(text: &str, host: &str) -> Result<u8, SyntaxError> {
    let longest = if host.parse::<Ipv4Addr>().is_ok() { 32 } else { 128 };
    let from_mask = |bits: u128| (bits.leading_ones() == bits.count_ones()).then_some(bits.count_ones() as u8);
    let prefix = match text.parse() {
        Ok(IpAddr::V4(mask)) => from_mask(u128::from(mask.to_bits()) << 96),
        Ok(IpAddr::V6(mask)) => from_mask(mask.to_bits()),
        Err(_) => text.trim_start_matches('/').parse().ok(),
    };
    prefix
        .filter(|prefix| (1..=longest).contains(prefix))
        .ok_or_else(|| SyntaxError::Netmask { text: text.to_owned(), longest_prefix: longest })
}

/// Debian gives a host's own name the address 127.0.1.1.
pub fn check_reach(host: &str, ip: IpAddr, members: &[IpAddr]) -> Result<(), String> {
    if ip.is_loopback() && members.iter().any(|member| !member.is_loopback()) {
        return Err(format!("{host} resolves to {ip}, which other hosts cannot reach; look at /etc/hosts"));
    }
    Ok(())
}

pub fn parse_interface(text: &str) -> Result<String, SyntaxError> {
    if text.len() <= MAX_INTERFACE_NAME && text.chars().all(|c| c.is_ascii_graphic() && !"/\"';,".contains(c)) {
        Ok(text.to_owned())
    } else {
        Err(SyntaxError::Interface(text.to_owned()))
    }
}
