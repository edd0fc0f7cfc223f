//! The checks of a floating IP's link: its kind, its subnet, and who else has the address.

use super::findings::Findings;
use crate::address::{Claimants, FloatingIp, Interfaces, Link, Prober};
use crate::report::Snapshot;
use crate::sys::{self, Job};
use crate::time::ms;
use std::io::Read;
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

const ROUND_GAP: Duration = ms(100);
/// Enough for a lost packet or two.
const FEWEST_ROUNDS: usize = 4;
const MOST_ROUNDS: usize = 12;
const STATUS_TIMEOUT: Duration = ms(500);
const MAX_STATUS_BYTES: u64 = 4096;

pub struct Site<'a> {
    pub interfaces: &'a Interfaces,
    pub members: &'a [IpAddr],
    pub status_port: u16,
    pub snapshot: Option<&'a Snapshot>,
}

pub fn check_link(found: &mut Findings, site: &Site, link: &Link, floating: &FloatingIp) {
    // An address on `lo` or a tunnel is routed there, so its subnet says nothing.
    let Some(hardware) = &link.hardware else { return };
    check_subnet(found, site.interfaces, link, floating);
    let (name, ip) = (&link.name, floating.ip);
    if !hardware.is_supported() {
        found.warning(format!(
            "{name} has neither an Ethernet nor an InfiniBand address, so {ip} cannot be announced, and clients will be \
             slow to find a new master"
        ));
    } else if link.mac().is_none() {
        found.warning(format!(
            "{name} is InfiniBand, where neither a dead network nor another host with {ip} is noticed"
        ));
    } else if link.has_carrier {
        check_strangers(found, site, link, ip);
    }
}

fn check_subnet(found: &mut Findings, interfaces: &Interfaces, link: &Link, floating: &FloatingIp) {
    let (name, ip) = (&link.name, floating.ip);
    let is_link_local = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let own = interfaces.own_beside(link, ip, &[ip]).filter(|own| !is_link_local(own.ip));
    if own.is_some_and(|own| own.covers(ip)) {
        return;
    }
    let elsewhere = interfaces.own_subnet(link.index, ip, floating.prefix, &[ip]);
    match (own, elsewhere.and_then(|other| interfaces.holders(other.ip).next())) {
        (Some(own), Some((other, _))) => found.problem(format!(
            "{ip} is set to go on {name}, which has {}/{}, but it is in the subnet of {}; check URAFT_FLOATING_IFACE",
            own.ip, own.prefix, other.name
        )),
        (None, Some((other, _))) => found.warning(format!(
            "{ip} is set to go on {name}, but it is in the subnet of {}; check URAFT_FLOATING_IFACE",
            other.name
        )),
        (Some(own), None) => found.warning(format!(
            "{ip} is outside the subnet of {name}, which has {}/{}; unless that is meant, check URAFT_FLOATING_IP and \
             URAFT_FLOATING_IFACE",
            own.ip, own.prefix
        )),
        (None, None) => {}
    }
}

fn check_strangers(found: &mut Findings, site: &Site, link: &Link, ip: IpAddr) {
    let (prober, Some(hardware)) = (Prober::open(link, ip.is_ipv4()), &link.hardware) else { return };
    let prober = match prober {
        Ok(prober) => prober,
        Err(error) => return found.warning(format!("cannot ask whether another host has {ip} ({error}); try as root")),
    };
    let own = site.interfaces.own_beside(link, ip, &[ip]).map(|own| own.ip);
    let others: Vec<_> = site.members.iter().copied().filter(|&member| !site.interfaces.is_local(member)).collect();
    let mut claimants = Claimants::of(ip);
    for round in 0..MOST_ROUNDS {
        let questions = claimants.round(&prober.answers(), &others, |mac| site.interfaces.has_mac(mac));
        if round >= FEWEST_ROUNDS && claimants.are_settled() {
            break;
        }
        for question in questions {
            prober.ask(hardware, own, question);
        }
        std::thread::sleep(ROUND_GAP);
    }
    let strangers: Vec<_> = claimants.strangers().collect();
    // With `arp_ignore` a member answers for nothing but this link's addresses, and so looks like a stranger.
    let one_is_the_master = !strangers.is_empty() && !claimants.include_a_member() && one_is_master(site, &others);
    if strangers.len() == usize::from(one_is_the_master) {
        found.ok(format!("no host outside the cluster answers for {ip}"));
    } else if one_is_the_master {
        let macs = strangers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        found
            .problem(format!("the MAC addresses {macs} all answer for the floating IP {ip}; only one is the master's"));
    } else {
        for warning in strangers.into_iter().map(|mac| claimants.warning(mac)) {
            // The daemon's warnings have been shown already.
            if !site.snapshot.is_some_and(|snapshot| snapshot.warnings.contains(&warning)) {
                found.problem(warning);
            }
        }
    }
}

/// By the local daemon or else their own status ports, which upstream's daemon has too.
fn one_is_master(site: &Site, members: &[IpAddr]) -> bool {
    let leader = site.snapshot.and_then(|snapshot| snapshot.nodes.get(snapshot.leader?)?.address);
    if leader.is_some_and(|leader| members.contains(&leader.ip())) {
        return true;
    }
    let ask = |&member: &IpAddr| {
        let mut job = Job::default();
        let _ = job.start(c"uraft-doctor", || {
            let mut text = String::new();
            if let Ok(stream) = TcpStream::connect((member, site.status_port)) {
                let _ = stream.take(MAX_STATUS_BYTES).read_to_string(&mut text);
            }
            text.lines().any(|line| line == "president=1")
        });
        job
    };
    let (mut asked, deadline) = (members.iter().map(ask).collect::<Vec<_>>(), sys::now() + STATUS_TIMEOUT);
    asked.iter_mut().any(|job| job.result_by(deadline) == Some(true))
}
