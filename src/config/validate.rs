//! Checks that span several settings, and the parsed forms of the compound ones.

use super::endpoint::{Endpoint, Floating, parse_host, parse_interface, parse_netmask};
use super::error::Error;
use super::settings::{ELECTOR_MARK, NODE_ADDRESS, Settings};
use super::source::Entry;
use crate::node::{MAX_MEMBERS, Timing, usable_part};
use crate::time::millis;
use std::net::IpAddr;

const MAX_NAME_LENGTH: usize = 64;

/// Knows where each setting came from, so that an error can name its line.
pub struct Validator<'a> {
    pub entries: &'a [Entry],
    pub file: &'a str,
}

impl Validator<'_> {
    /// An error at the line of the first of `keys` that is set.
    fn error(&self, keys: &[&str], cause: impl std::fmt::Display) -> Error {
        match keys.iter().find_map(|key| self.entries.iter().find(|entry| entry.key == *key)) {
            Some(entry) => entry.error(cause),
            None => Error(format!("{}: {}: {cause}", self.file, keys[0])),
        }
    }

    /// Also returns the places of the electors.
    pub fn nodes(&self, settings: &Settings) -> Result<(Vec<Endpoint>, Vec<usize>), Error> {
        let entries: Vec<_> = self.entries.iter().filter(|entry| entry.key == NODE_ADDRESS).collect();
        let mut nodes: Vec<Endpoint> = Vec::new();
        let mut electors = Vec::new();
        let family = |node: &Endpoint| node.host.parse::<IpAddr>().ok().map(|ip| ip.is_ipv4());
        for (text, entry) in settings.uraft_node_address.iter().zip(&entries) {
            let address = match text.0.rsplit_once(char::is_whitespace) {
                Some((address, word)) if word.eq_ignore_ascii_case(ELECTOR_MARK) => {
                    electors.push(nodes.len());
                    address.trim_end()
                }
                _ => &text.0,
            };
            let node = Endpoint::parse(address, Some(settings.uraft_port.get())).map_err(|cause| entry.error(cause))?;
            if let Some(first) = nodes.iter().position(|known| *known == node) {
                return Err(
                    entry.error(format!("{node} is already listed at {}; list each node once", entries[first].origin))
                );
            } else if node.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified() || ip.is_multicast()) {
                return Err(entry.error(format!("{} is not the address of one host", node.host)));
            } else if nodes.iter().any(|known| family(known).zip(family(&node)).is_some_and(|(a, b)| a != b)) {
                return Err(entry.error("the list mixes IPv4 and IPv6; use one of them for every node"));
            } else if nodes.len() == MAX_MEMBERS {
                return Err(entry.error(format!("a cluster has at most {MAX_MEMBERS} nodes")));
            }
            nodes.push(node);
        }
        if nodes.is_empty() {
            return Err(
                self.error(&[NODE_ADDRESS], "no node is listed; add one such line for every node, this one too")
            );
        }
        if electors.len() == nodes.len() {
            return Err(self.error(&[NODE_ADDRESS], "every node is an elector, so none could be master"));
        }
        if settings.uraft_id.0 >= nodes.len() as i64 {
            let id = settings.uraft_id.0;
            let last = nodes.len() - 1;
            let cause = format!(
                "{id} is out of range: the listed nodes count from 0 to {last}, and -1 finds this one by address"
            );
            return Err(self.error(&["URAFT_ID"], cause));
        }
        Ok((nodes, electors))
    }

    pub fn listen(&self, settings: &Settings) -> Result<Option<IpAddr>, Error> {
        let cause = |text| format!("{text:?} is not an IP address, such as 0.0.0.0; the port is the listed one");
        let parse =
            |text: &str| text.parse().map_err(|_| self.error(&["URAFT_LISTEN_ADDRESS"], cause(text.to_owned())));
        settings.uraft_listen_address.get().map(parse).transpose()
    }

    pub fn floating(&self, settings: &Settings, nodes: &[Endpoint]) -> Result<Vec<Floating>, Error> {
        let s = settings;
        let sets = [
            ("", &s.uraft_floating_ip, &s.uraft_floating_netmask, &s.uraft_floating_iface),
            (
                "_SECONDARY",
                &s.uraft_floating_ip_secondary,
                &s.uraft_floating_netmask_secondary,
                &s.uraft_floating_iface_secondary,
            ),
        ];
        let mut all: Vec<Floating> = Vec::new();
        for (suffix, ip, netmask, interface) in sets {
            let [ip_key, netmask_key, interface_key] =
                ["IP", "NETMASK", "IFACE"].map(|part| format!("URAFT_FLOATING_{part}{suffix}"));
            let (ip, netmask, interface) = match (ip.get(), netmask.get(), interface.get()) {
                (Some(ip), Some(netmask), Some(interface)) => (ip, netmask, interface),
                // Running on with no address would leave every client without a master.
                (None, netmask, interface) if all.is_empty() && netmask.or(interface).is_some() => {
                    return Err(self.error(&[&netmask_key, &interface_key], format!("{ip_key} must be set as well")));
                }
                (None, ..) => continue,
                (Some(_), ..) => {
                    return Err(
                        self.error(&[&ip_key], format!("{netmask_key} and {interface_key} must be set as well"))
                    );
                }
            };
            let host = parse_host(ip).map_err(|cause| self.error(&[&ip_key], cause))?;
            if nodes.iter().any(|node| node.host == host) || all.iter().any(|other| other.host == host) {
                return Err(self.error(
                    &[&ip_key],
                    format!("{host} is already in use in this file; a floating IP is a spare address"),
                ));
            }
            let prefix = parse_netmask(netmask, &host).map_err(|cause| self.error(&[&netmask_key], cause))?;
            let interface = parse_interface(interface).map_err(|cause| self.error(&[&interface_key], cause))?;
            all.push(Floating { host, prefix, interface });
        }
        Ok(all)
    }

    pub fn http(&self, settings: &Settings) -> Result<Option<Endpoint>, Error> {
        let text = settings.uraft_http_address.get().filter(|&text| text != "off");
        text.map(|text| Endpoint::parse(text, None).map_err(|cause| self.error(&["URAFT_HTTP_ADDRESS"], cause)))
            .transpose()
    }

    pub fn check_names(&self, settings: &Settings) -> Result<(), Error> {
        let name = &settings.uraft_node_name.0;
        if name.len() > MAX_NAME_LENGTH || name.parse::<usize>().is_ok() {
            let cause =
                format!("a name has at most {MAX_NAME_LENGTH} bytes, and is not a number, which would be an id");
            return Err(self.error(&["URAFT_NODE_NAME"], cause));
        }
        parse_host(&settings.local_master_address.0)
            .map(drop)
            // Upstream's helper writes "any local address" this way.
            .or_else(|cause| if settings.local_master_address.0 == "0" { Ok(()) } else { Err(cause) })
            .map_err(|cause| self.error(&["LOCAL_MASTER_ADDRESS"], cause))?;
        let required = [
            ("URAFT_HELPER", &settings.uraft_helper),
            ("URAFT_STATE_DIR", &settings.uraft_state_dir),
            ("URAFT_RUN_DIR", &settings.uraft_run_dir),
        ];
        match required.iter().find(|(_, value)| value.get().is_none()) {
            Some((key, _)) => Err(self.error(&[key], "the value is empty; remove the line to get the default")),
            None => Ok(()),
        }
    }

    /// Returns a warning if the timings work, but only just.
    pub fn check_timing(&self, timing: &Timing) -> Result<Option<String>, Error> {
        let [min, max, heartbeat] = [timing.promise, timing.election_max, timing.heartbeat].map(millis);
        if max < min {
            let cause = format!("ELECTION_TIMEOUT_MAX ({max}) must be at least ELECTION_TIMEOUT_MIN ({min})");
            return Err(self.error(&["ELECTION_TIMEOUT_MAX", "ELECTION_TIMEOUT_MIN"], cause));
        }
        let lease = millis(usable_part(timing.promise, timing.fence));
        let keys = ["URAFT_FENCE_TIME", "HEARTBEAT_PERIOD", "ELECTION_TIMEOUT_MIN"];
        let facts = format!(
            "ELECTION_TIMEOUT_MIN ({min}), less URAFT_FENCE_TIME ({}) and clock drift, lets a master go unanswered for {lease} ms",
            millis(timing.fence_time())
        );
        if heartbeat >= lease {
            return Err(self.error(&keys, format!("{facts}; HEARTBEAT_PERIOD ({heartbeat}) must be well below that")));
        }
        let fragile = || self.error(&keys, format!("{facts}, so two lost heartbeats will cost the floating IP")).0;
        Ok((heartbeat * 3 > lease).then(fragile))
    }
}
