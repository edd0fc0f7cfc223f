//! Harm to the host's own network.
//!
//! Most of these only set the scene, because dropping a `Cluster` checks what must not change.

use crate::rig::by_hand::try_helper;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::lan::{CLIENT, Family};
use crate::rig::{lan, pause, run, sandbox, wait_until};
use nix::sys::signal::{Signal, kill};
use std::net::{IpAddr, TcpStream, UdpSocket};
use std::time::Duration;

crate::tests! {
    the_watch_sees_each_kind_of_harm: StandIn,
    a_fence_after_a_network_restart_takes_only_the_floating_ip: StandIn,
    the_expiry_of_a_primary_floating_ip_takes_no_other: StandIn,
    drop_ip_by_hand_takes_no_other_address: StandIn,
    a_name_for_a_members_address_is_refused: StandIn,
    a_sites_helper_is_not_let_loose_on_a_members_address: StandIn,
    the_helper_refuses_an_address_that_is_not_spare: StandIn,
    no_netmask_or_link_changes_the_hosts_source: StandIn,
    an_ipv6_floating_ip_leaves_the_prefix_route_alone: StandIn,
    an_ipv6_route_with_no_address_of_its_own_stays: StandIn,
    clients_in_an_ipv4_subnet_of_its_own_are_answered: StandIn,
    clients_in_an_ipv6_subnet_of_its_own_are_answered: StandIn,
    a_wider_subnet_on_another_link_does_not_take_the_clients: StandIn,
    a_sites_ipv4_address_is_fitted_and_fenced_in_any_form: StandIn,
    a_sites_ipv6_address_leaves_the_prefix_route_alone: StandIn,
    a_label_with_no_colon_is_fenced: StandIn,
    alternative_interface_names_work: StandIn,
}

/// Hosts with a default route, and the kernel's default for `promote_secondaries`.
fn routed(size: usize, server: Server, family: Family) -> Cluster {
    let cluster = Cluster::of_family(size, server, family);
    for host in &cluster.hosts {
        host.net.ip(&format!("route add default via {}", family.ip(CLIENT)));
        for link in ["all", "eth0"] {
            host.net.inside(|| std::fs::write(promote_secondaries(link), "0")).unwrap();
        }
    }
    cluster
}

fn promote_secondaries(link: &str) -> String {
    format!("/proc/sys/net/ipv4/conf/{link}/promote_secondaries")
}

fn promotes_secondaries(host: &Host) -> bool {
    host.net.inside(|| std::fs::read_to_string(promote_secondaries("eth0"))).unwrap().trim() != "0"
}

/// Unlike with `Namespace::ip`, a change to the host's own network during this command fails the test.
fn ip(host: &Host, arguments: &str) -> String {
    run(host.command("ip").args(arguments.split(' ')))
}

fn source_towards(host: &Host, destination: &str) -> IpAddr {
    let socket = host.net.inside(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    socket.connect((destination, 9)).unwrap();
    socket.local_addr().unwrap().ip()
}

/// Under the host's present settings. Returns the exit status, and what it printed as errors.
fn run_verb(host: &Host, verb: &str) -> (i32, String) {
    host.write_config();
    let (status, _, said) = try_helper(host, verb);
    (status, said)
}

fn stop(cluster: &mut Cluster, host: usize) {
    assert!(cluster[host].end_daemon(Signal::SIGTERM).success());
    wait_until("the address to leave", || !cluster.record().holding.contains(&host));
}

/// Stops the daemon and its guard, so that only the end of its lifetime removes the floating IP.
fn let_expire(cluster: &Cluster, host: usize) {
    cluster[host].signal_daemon(Signal::SIGSTOP);
    kill(cluster[host].guard_pid(), Signal::SIGKILL).unwrap();
    cluster.await_no_holder();
}

/// Longer than the floating IP, or a route of its, lives unrenewed.
fn outlast_lifetime() {
    pause(3500);
}

fn await_lifetime(host: &Host) {
    wait_until("the guard to renew", || ip(host, "address show dev eth0").contains("dynamic"));
}

/// Every other test relies on the rig to notice harm to a host's network. It does, even if that is undone at once.
fn the_watch_sees_each_kind_of_harm(server: Server) {
    let cluster = routed(1, server, Family::V4);
    let host = &cluster[0];
    host.net.ip("address add 2001:db8::1/64 dev eth0 nodad");
    for (harm, repair, report) in [
        ("route del default", "route add default via 192.0.2.200", "lost route default"),
        (
            "address del 2001:db8::1/64 dev eth0",
            "address add 2001:db8::1/64 dev eth0 nodad",
            "lost address 2001:db8::1",
        ),
        ("address add 192.0.2.100/25 dev eth0", "address del 192.0.2.100/25 dev eth0", "gained route 192.0.2.0/25"),
    ] {
        assert_eq!(host.net.own.take_harm(), [""; 0]);
        ip(host, harm);
        ip(host, repair);
        let seen = host.net.own.take_harm();
        assert!(seen.iter().any(|line| line.starts_with(report)), "{harm}: {seen:?}");
    }
    ip(host, "address add 2001:db8::64/64 dev eth0 nodad");
    ip(host, "address change 2001:db8::64/64 dev eth0 nodad valid_lft 900 preferred_lft 900");
    ip(host, "address add 192.0.2.100/24 dev eth0");
    ip(host, "route add 192.0.2.200 dev eth0 src 192.0.2.100");
    let seen = host.net.own.take_harm().join("\n");
    assert!(seen.contains("expiring") && seen.contains("sends from 192.0.2.100 to 192.0.2.200"), "{seen}");
    let dropped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(cluster)));
    assert!(dropped.is_err(), "the cluster passed its last check");
}

/// Deleting a subnet's primary address can take the others with it. The floating IP becomes the primary by
/// being restored before the host's address, or through `promote_secondaries`.
fn a_fence_after_a_network_restart_takes_only_the_floating_ip(server: Server) {
    let mut cluster = routed(1, server, Family::V4);
    for promote in ["0", "1"] {
        cluster[0].net.inside(|| std::fs::write(promote_secondaries("eth0"), promote)).unwrap();
        cluster.boot();
        let host = &cluster[0];
        host.net.own.change(|| {
            ip(host, "address del 192.0.2.1/24 dev eth0");
            await_lifetime(host);
            ip(host, "address add 192.0.2.1/24 dev eth0");
            ip(host, "route replace default via 192.0.2.200");
            wait_until("the host's address to be first", || {
                ip(host, "-4 address show dev eth0 secondary").contains("192.0.2.100/24")
            });
        });
        assert_eq!(source_towards(host, "203.0.113.9"), host.ip);
        cluster.await_master();
        stop(&mut cluster, 0);
        assert!(ip(&cluster[0], "route").contains("default via") && ip(&cluster[0], "address").contains("192.0.2.1/"));
        assert_eq!(promotes_secondaries(&cluster[0]), promote == "1");
    }
}

fn the_expiry_of_a_primary_floating_ip_takes_no_other(server: Server) {
    let mut cluster = routed(1, server, Family::V4);
    cluster.boot();
    let host = &cluster[0];
    host.net.own.change(|| {
        ip(host, "address del 192.0.2.1/24 dev eth0");
        await_lifetime(host);
        wait_until("the guard to prepare for its own end", || promotes_secondaries(host));
        host.signal_daemon(Signal::SIGSTOP);
        kill(host.guard_pid(), Signal::SIGKILL).unwrap();
        ip(host, "address add 192.0.2.1/24 dev eth0");
        ip(host, "route replace default via 192.0.2.200");
        cluster.await_no_holder();
        wait_until("the host's address to be first", || ip(host, "route").contains("src 192.0.2.1 "));
    });
    assert!(ip(host, "route").contains("default via"));
}

fn drop_ip_by_hand_takes_no_other_address(server: Server) {
    let mut cluster = routed(1, server, Family::V4);
    cluster.set("URAFT_FLOATING_IP_SECONDARY", "192.0.2.101").set("URAFT_FLOATING_NETMASK_SECONDARY", 24);
    let host = &cluster.set("URAFT_FLOATING_IFACE_SECONDARY", "eth0")[0];
    host.net.own.change(|| {
        ip(host, "address del 192.0.2.1/24 dev eth0");
        assert_eq!(run_verb(host, "assign-ip").0, 0);
        ip(host, "address add 192.0.2.1/24 dev eth0");
        ip(host, "route add default via 192.0.2.200");
        assert_eq!(run_verb(host, "drop-ip").0, 0);
    });
    let addresses = ip(host, "-4 -brief address show dev eth0");
    assert_eq!(addresses.split_whitespace().skip(2).collect::<Vec<_>>(), ["192.0.2.1/24"]);
    assert!(ip(host, "route").contains("default via") && !promotes_secondaries(host));
}

const REFUSAL: &str = "the floating IP mistake.test is refused, because 192.0.2.2 is a member's own address";

fn a_name_for_a_members_address_is_refused(server: Server) {
    let mut cluster = routed(3, server, Family::V4);
    sandbox::define_name("mistake.test", cluster[1].ip);
    cluster.set("URAFT_FLOATING_IP", "mistake.test")[1].write_config();
    cluster[1].expect_ctl("doctor", 1, &format!("PROBLEM  {REFUSAL}"));
    cluster.start();
    for host in &cluster.hosts {
        host.await_log(REFUSAL);
        let status = host.await_status("the others", |status| status.members_in_reach() == 3);
        assert!(status.warnings.iter().any(|warning| warning == REFUSAL) && status.leader.is_none(), "{status:?}");
        assert_eq!(host.await_ctl("doctor", 1, REFUSAL).matches(REFUSAL).count(), 1);
    }
    // Restarting a dead server begins with dropping the addresses.
    let dead = cluster[1].server_pid();
    cluster[1].signal_server(Signal::SIGKILL);
    wait_until("a new server", || cluster[1].server_pid().is_some_and(|pid| Some(pid) != dead));
}

/// One node's `URAFT_FLOATING_IP_SECONDARY` names a member's own address.
fn a_sites_helper_is_not_let_loose_on_a_members_address(server: Server) {
    let mut cluster = routed(3, server, Family::V4);
    sandbox::define_name("mistake.test", cluster[1].ip);
    cluster[1].set("URAFT_FLOATING_IP_SECONDARY", "mistake.test").set("URAFT_FLOATING_NETMASK_SECONDARY", 24);
    cluster[1].set("URAFT_FLOATING_IFACE_SECONDARY", "eth0");
    cluster[1].use_helper("drop-ip | demote | dead) ip address del 192.0.2.2/24 dev eth0 ;;");
    for host in &cluster.hosts {
        std::fs::write(host.data("metadata.sfs"), "5").unwrap();
    }
    cluster.set("URAFT_STARTUP_WAIT", 500).start();
    cluster[1].await_log(REFUSAL);
    cluster[1].await_log("not running URAFT_HELPER");
    assert_ne!(cluster.await_master(), 1);
    stop(&mut cluster, 1);
}

fn the_helper_refuses_an_address_that_is_not_spare(server: Server) {
    let mut cluster = routed(2, server, Family::V4);
    sandbox::define_name("mistake.test", cluster[1].ip);
    sandbox::define_name("member.test", cluster[1].ip);
    for (floating, cause) in [("mistake.test", REFUSAL), ("192.0.2.2", "own address"), ("localhost", "loopback")] {
        for host in &mut cluster.hosts {
            host.listed[1] = "member.test".to_owned();
            host.set("URAFT_FLOATING_IP", floating);
            for verb in ["assign-ip", "drop-ip", "dead"] {
                let (status, errors) = run_verb(host, verb);
                assert!(status == 1 && errors.contains(cause), "{verb} of {floating}: {status}, {errors}");
            }
        }
    }
}

fn no_netmask_or_link_changes_the_hosts_source(server: Server) {
    let mut cluster = routed(1, server, Family::V4);
    cluster[0].net.plug_in(0, 1);
    for (netmask, link) in [(25, "eth0"), (16, "eth0"), (32, "eth0"), (25, "eth1")] {
        cluster.set("URAFT_FLOATING_NETMASK", netmask).set("URAFT_FLOATING_IFACE", link).boot();
        // The host's own chunkserver is known to the master by the source of its connection.
        let own_master = (link == "eth0").then_some("192.0.2.100");
        for destination in ["192.0.2.2", "192.0.2.200", "203.0.113.9"].into_iter().chain(own_master) {
            assert_eq!(source_towards(&cluster[0], destination), cluster[0].ip, "/{netmask} to {destination}");
        }
        assert_eq!(cluster[0].ctl("doctor").1.contains("is wider than this host's 192.0.2.1/24"), netmask == 16);
        stop(&mut cluster, 0);
    }
}

/// The host's address has a lifetime, as one from a router's advertisement does, and so has its route.
fn an_ipv6_floating_ip_leaves_the_prefix_route_alone(server: Server) {
    let mut cluster = routed(1, server, Family::V6);
    cluster[0].net.ip("address change 2001:db8::1/64 dev eth0 nodad valid_lft 9000 preferred_lft 9000");
    let seconds_left = |host: &Host| {
        let route = ip(host, "-6 route show 2001:db8::/64");
        route.split_whitespace().find_map(|word| word.strip_suffix("sec")?.parse::<i32>().ok())
    };
    cluster.boot();
    outlast_lifetime();
    assert!(seconds_left(&cluster[0]) > Some(8000), "{:?}", seconds_left(&cluster[0]));
    stop(&mut cluster, 0);
    cluster.boot();
    let_expire(&cluster, 0);
    assert!(seconds_left(&cluster[0]) > Some(8000), "{:?}", seconds_left(&cluster[0]));
}

/// As with DHCPv6, where the address has no prefix and a router advertises the subnet.
fn an_ipv6_route_with_no_address_of_its_own_stays(server: Server) {
    let mut cluster = routed(1, server, Family::V6);
    cluster[0].net.ip("address del 2001:db8::1/64 dev eth0");
    cluster[0].net.ip("address add 2001:db8::1/128 dev eth0 nodad");
    cluster[0].net.ip("route add 2001:db8::/64 dev eth0 metric 100");
    let routes = ip(&cluster[0], "-6 route show 2001:db8::/64");
    // The floating IP brings a second route to the subnet, which must lose against the host's.
    cluster[0].net.own.clone().change(|| {
        cluster.boot();
        assert!(ip(&cluster[0], "-6 route show 2001:db8::/64").starts_with(&routes));
        assert!(ip(&cluster[0], "route get 2001:db8::c8").contains("src 2001:db8::1 metric 100 "));
        stop(&mut cluster, 0);
    });
    assert_eq!(ip(&cluster[0], "-6 route show 2001:db8::/64"), routes);
}

/// The hosts have no default route, so only the floating IP's own route reaches the client.
fn clients_in_a_subnet_of_its_own_are_answered(mut cluster: Cluster, family: Family, subnet: &str) {
    let [floating, client] = [7, 9].map(|last| format!("{subnet}{last}").parse::<IpAddr>().unwrap());
    let flags = if floating.is_ipv6() { " nodad" } else { "" };
    lan::ip(&format!("address add {client}/{} dev br0{flags}", family.prefix()));
    cluster[0].net.own.exclude(floating, family.prefix());
    cluster.set("URAFT_FLOATING_IP_SECONDARY", floating).set("URAFT_FLOATING_NETMASK_SECONDARY", family.prefix());
    cluster.set("URAFT_FLOATING_IFACE_SECONDARY", "eth0").boot();
    let is_answered = || TcpStream::connect_timeout(&(floating, 9421).into(), Duration::from_secs(1)).is_ok();
    wait_until("an answer", is_answered);
    outlast_lifetime();
    wait_until("a later answer", is_answered);
    stop(&mut cluster, 0);
    let routes = || ip(&cluster[0], "-4 route show table all") + &ip(&cluster[0], "-6 route show table all");
    assert!(!routes().contains(subnet) && !promotes_secondaries(&cluster[0]), "{}", routes());
}

fn clients_in_an_ipv4_subnet_of_its_own_are_answered(server: Server) {
    clients_in_a_subnet_of_its_own_are_answered(Cluster::new(1, server), Family::V4, "198.51.100.");
}

fn clients_in_an_ipv6_subnet_of_its_own_are_answered(server: Server) {
    clients_in_a_subnet_of_its_own_are_answered(Cluster::of_family(1, server, Family::V6), Family::V6, "2001:db8:1::");
}

fn a_wider_subnet_on_another_link_does_not_take_the_clients(server: Server) {
    let cluster = Cluster::new(1, server);
    cluster[0].net.ip("link add vpn0 up type veth peer name vpn1");
    cluster[0].net.ip("link set vpn1 up");
    cluster[0].net.ip("address add 10.0.0.1/8 dev vpn0");
    clients_in_a_subnet_of_its_own_are_answered(cluster, Family::V4, "10.1.1.");
}

/// A site's helper that adds the address with these arguments of `ip`, and leaves dropping it to the guard.
fn add_by_site_helper(host: &mut Host, arguments: &str) {
    host.use_helper(&format!(
        "promote) LEIL_URAFT_SETTINGS=$(echo \"$LEIL_URAFT_SETTINGS\" | grep -v FLOATING) \"$ours\" promote &&\n\
         exec ip address add {arguments}; exit ;;\n\
         drop-ip) exit 0 ;;"
    ));
}

fn a_sites_ipv4_address_is_fitted_and_fenced_in_any_form(server: Server) {
    let mut cluster = routed(1, server, Family::V4);
    let routes = ip(&cluster[0], "route");
    for form in ["/25 metric 7", "/16 broadcast + label vip", "/32 scope link", "/28 noprefixroute label eth0:vip"] {
        add_by_site_helper(&mut cluster[0], &format!("192.0.2.100{form} dev eth0"));
        let gains = cluster.record().gains.len();
        let own = cluster[0].net.own.clone();
        // The helper's route is there until the guard has seen it.
        own.change(|| {
            cluster.boot();
            await_lifetime(&cluster[0]);
            wait_until("the host's routes", || ip(&cluster[0], "route") == routes);
            wait_until("one address", || ip(&cluster[0], "address").matches("192.0.2.100").count() == 1);
        });
        cluster[0].end_daemon(Signal::SIGKILL);
        cluster.await_no_holder();
        assert_eq!(cluster.record().gains.len(), gains + 1, "{form}: the address was away for a moment");
    }
}

fn a_sites_ipv6_address_leaves_the_prefix_route_alone(server: Server) {
    let mut cluster = routed(1, server, Family::V6);
    add_by_site_helper(&mut cluster[0], "2001:db8::64/64 dev eth0 nodad preferred_lft 0");
    cluster.boot();
    await_lifetime(&cluster[0]);
    let_expire(&cluster, 0);
}

fn a_label_with_no_colon_is_fenced(server: Server) {
    let mut cluster = routed(3, server, Family::V4);
    // With no lifetime, and on a node that cannot lead: only a fence that works can remove it.
    cluster[0].net.ip("address add 192.0.2.100/24 dev eth0 label vip");
    assert_eq!(run_verb(&cluster[0], "drop-ip").0, 0);
    assert!(!ip(&cluster[0], "address").contains("vip"));
    cluster[0].boot();
    cluster[0].await_reason("no other node answers");
    cluster[0].net.ip("address add 192.0.2.100/24 dev eth0 label vip");
    wait_until("the stray to go", || cluster.record().gains == [0, 0] && cluster.record().holding.is_empty());
}

fn alternative_interface_names_work(server: Server) {
    let mut cluster = routed(1, server, Family::V4);
    let long = "the-link-that-faces-the-clients";
    cluster[0].net.ip(&format!("link property add dev eth0 altname front altname {long}"));
    for (name, label) in [("front", "eth0"), (long, "eth0"), (&format!("{long}:7"), "eth0:7")] {
        cluster.set("URAFT_FLOATING_IFACE", name).boot();
        assert!(ip(&cluster[0], &format!("address show label {label}")).contains("192.0.2.100/24"), "{name}");
        stop(&mut cluster, 0);
    }
}
