//! A new holder wakes the peers of the old one.
//!
//! The service is a listener that accepts nothing, and its clients never send, so only a tickle can cause a reset.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::lan::Family;
use crate::rig::tap::Tap;
use crate::rig::{lan, pause, wait_for, wait_until};
use leil_uraft::wire::{ListNote, decode_payload};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{Backlog, SockProtocol, listen, setsockopt, sockopt};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv6Addr, TcpListener, TcpStream};

crate::tests! {
    idle_clients_of_both_addresses_are_woken: StandIn,
    idle_clients_are_woken_over_ipv6_with_a_key: StandIn,
    // Only root may give a tap room for so many pages.
    ten_thousand_are_woken_over_ipv6: StandIn + "root",
    the_limit_is_kept_and_logged_with_a_key: StandIn + "root",
    no_other_peer_gets_a_tickle: StandIn,
    a_connection_that_the_holder_has_kept_is_left_alone: StandIn,
    a_restarted_member_learns_the_list_through_loss: StandIn + "nft",
    the_third_holder_wakes_whom_the_second_could_not: StandIn + "nft",
    a_lost_tickle_is_repeated: StandIn + "nft",
    a_node_without_the_capability_says_so_once: StandIn + "setpriv",
}

const PORT: u16 = 7000;
/// The UDP header, and the frame's.
const PAYLOAD_OFFSET: usize = 8 + 30;
/// Longer than all rounds of tickles, or three rounds of hellos.
const QUIET_MS: u64 = 3500;

struct Site {
    cluster: Cluster,
    listeners: Vec<TcpListener>,
    taps: Vec<Tap>,
    /// For each host, the peers' ports on each page that has reached it, by list and index.
    pages: Vec<BTreeMap<(u32, u16), Vec<u16>>>,
}

impl Site {
    /// Nothing runs yet.
    fn new(size: usize, server: Server, family: Family) -> Site {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let mut cluster = Cluster::of_family(size, server, family);
        cluster.set("URAFT_HELPER", "none");
        let serve = || {
            fs::write("/proc/sys/net/core/somaxconn", "20000").unwrap();
            let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT)).unwrap();
            listen(&listener, Backlog::MAXALLOWABLE).unwrap();
            (listener, Tap::open(family == Family::V4, SockProtocol::Udp))
        };
        let (listeners, taps) = cluster.hosts.iter().map(|host| host.net.inside(serve)).unzip();
        Site { cluster, listeners, taps, pages: vec![BTreeMap::new(); size] }
    }

    fn boot(&mut self) -> usize {
        self.cluster.start();
        self.await_holder(None)
    }

    fn await_holder(&self, old: Option<usize>) -> usize {
        wait_for("a holder", || self.cluster.record().holding.first().copied().filter(|&new| Some(new) != old))
    }

    fn move_to(&self, id: usize) {
        wait_until(&format!("a switchover to host {id}"), || {
            self.cluster[2].ctl(&format!("switchover {id}"));
            self.cluster.record().holding == [id]
        });
    }

    fn connect(&self, count: usize) -> Vec<TcpStream> {
        (0..count).map(|_| connect(self.cluster.floating)).collect()
    }

    /// Returns how many frames have reached the host since the last call that are only about lists.
    fn read_tap(&mut self, host: usize) -> usize {
        let mut frames = 0;
        for packet in self.taps[host].take() {
            let (None, Some(note)) = decode_payload(packet.get(PAYLOAD_OFFSET..).unwrap_or_default()) else { continue };
            frames += 1;
            if let ListNote::Changed { list, page, .. } = note {
                let ports = page.connections.iter().map(|connection| connection.peer.1).collect();
                self.pages[host].insert((list, page.index), ports);
            }
        }
        frames
    }

    /// Until the pages that these hosts were sent have exactly these clients.
    #[track_caller]
    fn await_list(&mut self, hosts: &[usize], clients: &[TcpStream]) {
        let wanted = ports(clients);
        for &host in hosts {
            wait_until(&format!("the list to reach host {host}"), || {
                self.read_tap(host);
                self.pages[host].values().flatten().copied().collect::<BTreeSet<_>>() == wanted
            });
        }
    }

    /// Until nothing about lists is sent any more.
    #[track_caller]
    fn await_quiet(&mut self) {
        wait_until("the wire to fall quiet", || {
            pause(QUIET_MS);
            (0..self.taps.len()).map(|host| self.read_tap(host)).sum::<usize>() == 0
        });
    }

    /// The holder's host vanishes once the others know of `clients`. Returns the next holder.
    fn lose(&mut self, old: usize, clients: &[TcpStream]) -> usize {
        self.await_list(&self.cluster.others(old), clients);
        assert!(clients.iter().all(is_asleep));
        self.cluster[old].power_off();
        self.await_holder(Some(old))
    }
}

fn connect(ip: IpAddr) -> TcpStream {
    TcpStream::connect((ip, PORT)).unwrap()
}

fn ports(clients: &[TcpStream]) -> BTreeSet<u16> {
    clients.iter().map(|client| client.local_addr().unwrap().port()).collect()
}

fn is_asleep(client: &TcpStream) -> bool {
    client.take_error().unwrap().is_none() && client.peer_addr().is_ok()
}

#[track_caller]
fn await_resets(clients: &[TcpStream]) {
    for client in clients {
        assert_eq!(wait_for("a reset", || client.take_error().unwrap()).kind(), ErrorKind::ConnectionReset);
    }
}

/// The ports to which a segment has come with only ACK set, and zeros for its sequence numbers.
fn tickled_ports(tap: &Tap) -> BTreeSet<u16> {
    let tickles = tap.take().into_iter().filter(|segment| segment[4..12] == [0; 8] && segment[13] == 0x10);
    tickles.map(|segment| u16::from_be_bytes([segment[2], segment[3]])).collect()
}

/// With a helper and its server, and a second floating IP of the other family.
fn idle_clients_of_both_addresses_are_woken(server: Server) {
    let mut site = Site::new(3, server, Family::V4);
    let second = Family::V6.ip(lan::FLOATING);
    lan::ip(&format!("address add {}", Family::V6.address_arguments(lan::CLIENT, "br0")));
    for host in &mut site.cluster.hosts {
        host.settings.remove("URAFT_HELPER");
        host.net.ip(&format!("address add {}", Family::V6.address_arguments(host.id as u8 + 1, "eth0")));
        host.set("URAFT_FLOATING_IP_SECONDARY", second).set("URAFT_FLOATING_NETMASK_SECONDARY", 64);
        host.set("URAFT_FLOATING_IFACE_SECONDARY", "eth0");
    }
    let old = site.cluster.boot();
    let clients = [connect(site.cluster.floating), connect(second)];
    // The shadows are on the list too.
    for host in site.cluster.others(old) {
        wait_until("the list", || {
            site.read_tap(host);
            ports(&clients).is_subset(&site.pages[host].values().flatten().copied().collect())
        });
    }
    site.cluster[old].power_off();
    await_resets(&clients);
    site.cluster.await_other_master(old);
}

fn idle_clients_are_woken_over_ipv6_with_a_key(server: Server) {
    let mut site = Site::new(3, server, Family::V6);
    site.cluster.hosts.iter_mut().for_each(|host| host.use_key('5'));
    let old = site.boot();
    // The list must not depend on one process.
    kill(wait_for("a worker", || site.cluster[old].processes_named("uraft-tickle").pop()), Signal::SIGKILL).unwrap();
    site.cluster[old].await_log("lists connections has ended");
    let clients = site.connect(3);
    let new = site.lose(old, &clients);
    await_resets(&clients);
    site.cluster[new].await_log("woke 3 connections");
    site.cluster[new].end_daemon(Signal::SIGKILL);
    wait_until("the worker to end too", || site.cluster[new].processes_named("uraft-tickle").is_empty());
}

fn ten_thousand_are_woken_over_ipv6(server: Server) {
    let mut site = Site::new(3, server, Family::V6);
    let old = site.boot();
    let clients = site.connect(10_000);
    let others = site.cluster.others(old);
    site.await_list(&others, &clients);
    site.await_quiet();
    let new = site.lose(old, &clients);
    await_resets(&clients);
    pause(QUIET_MS);
    let record = site.cluster.record();
    assert_eq!((record.gains.len(), record.holding), (2, vec![new]), "a lease was lost");
}

fn the_limit_is_kept_and_logged_with_a_key(server: Server) {
    let mut site = Site::new(3, server, Family::V4);
    site.cluster.hosts.iter_mut().for_each(|host| host.use_key('5'));
    let old = site.boot();
    let clients = site.connect(15_000);
    site.await_list(&site.cluster.others(old), &clients);
    let warning = "the floating IP has more than 15000 connections";
    assert!(!site.cluster[old].log().contains(warning));
    let surplus = site.connect(20);
    site.cluster[old].await_log(warning);
    site.lose(old, &clients);
    await_resets(&clients);
    pause(QUIET_MS);
    assert!(surplus.iter().all(is_asleep));
}

fn no_other_peer_gets_a_tickle(server: Server) {
    let mut site = Site::new(3, server, Family::V4);
    let tap = Tap::open(true, SockProtocol::Tcp);
    let old = site.boot();
    let mut clients = site.connect(2);
    let _served = site.listeners[old].accept().unwrap();
    let served_last = site.listeners[old].accept().unwrap();
    let to_own_address = connect(site.cluster[old].ip);
    site.await_list(&site.cluster.others(old), &clients);
    drop((clients.pop(), served_last));
    site.lose(old, &clients);
    await_resets(&clients);
    pause(QUIET_MS);
    assert_eq!(tickled_ports(&tap), ports(&clients));
    assert!(is_asleep(&to_own_address));
}

fn a_connection_that_the_holder_has_kept_is_left_alone(server: Server) {
    let mut site = Site::new(2, server, Family::V4);
    let tap = Tap::open(true, SockProtocol::Tcp);
    site.cluster[0].set("URAFT_PRIORITY", 200);
    assert_eq!(site.boot(), 0);
    let clients = site.connect(2);
    let (mut kept, _) = site.listeners[0].accept().unwrap();
    let forgotten = site.listeners[0].accept().unwrap().0;
    site.await_list(&[1], &clients);
    site.cluster[0].unplug();
    site.cluster.await_no_holder();
    // Closing then sends one reset, which is lost, and leaves nothing behind.
    setsockopt(&forgotten, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
    drop(forgotten);
    site.cluster[0].plug();
    assert_eq!(site.await_holder(None), 0);
    await_resets(&clients[1..]);
    pause(QUIET_MS);
    assert_eq!(tickled_ports(&tap), ports(&clients[1..]));
    (&clients[0]).write_all(b"!").and_then(|()| kept.read_exact(&mut [0])).unwrap();
}

fn a_restarted_member_learns_the_list_through_loss(server: Server) {
    let mut site = Site::new(3, server, Family::V4);
    let old = site.boot();
    let clients = site.connect(1000);
    let others = site.cluster.others(old);
    site.await_list(&others, &clients);
    let heir = others[0];
    site.cluster[heir].end_daemon(Signal::SIGKILL);
    site.read_tap(heir);
    site.pages[heir].clear();
    lan::drop_matching(&[format!("{} udp dport 9427 {}", lan::to(heir), lan::at_random(20))]);
    site.cluster[heir].set("URAFT_PRIORITY", 200).start_daemon();
    site.await_list(&[heir], &clients);
    lan::drop_matching(&[]);
    // The tap may have seen a page before the daemon knew its leader.
    site.await_quiet();
    assert_eq!(site.lose(old, &clients), heir);
    await_resets(&clients);
}

fn the_third_holder_wakes_whom_the_second_could_not(server: Server) {
    let mut site = Site::new(5, server, Family::V4);
    let first = site.boot();
    let mut clients = site.connect(2);
    let muted: Vec<_> = ports(&clients).iter().map(|port| format!("tcp dport {port}")).collect();
    lan::drop_matching(&muted);
    let second = site.lose(first, &clients);
    clients.push(connect(site.cluster.floating));
    let rest: Vec<_> = site.cluster.others(first).into_iter().filter(|&host| host != second).collect();
    site.await_list(&rest, &clients);
    site.cluster[second].power_off();
    assert!(clients.iter().all(is_asleep));
    lan::drop_matching(&[]);
    await_resets(&clients);
}

fn a_lost_tickle_is_repeated(server: Server) {
    let mut site = Site::new(3, server, Family::V4);
    let old = site.boot();
    let clients = site.connect(1);
    lan::drop_matching(&[format!("tcp sport {PORT} numgen inc mod 1000 < 2")]);
    site.lose(old, &clients);
    await_resets(&clients);
}

fn a_node_without_the_capability_says_so_once(server: Server) {
    let mut site = Site::new(3, server, Family::V4);
    site.cluster[0].start_daemon_without("-net_raw");
    // With a defect of their own the others are no better off, so the master stays where it is put.
    for host in &mut site.cluster.hosts[1..] {
        host.set("URAFT_HEALTH_CHECK", "/bin/false").boot();
    }
    for id in [1, 0, 1, 0] {
        site.move_to(id);
    }
    // It can't announce the address either.
    lan::ip("neighbour flush all");
    let clients = site.connect(1);
    site.lose(0, &clients);
    await_resets(&clients);
    site.cluster[0].await_log_once("without CAP_NET_RAW");
}
