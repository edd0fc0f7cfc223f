//! Helpers of their own, and helpers that misbehave.

use crate::rig::by_hand::await_following;
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::{NO_WATCH, PASSWORD};
use crate::rig::wait_until;
use nix::sys::signal::Signal;

crate::tests! {
    a_helper_without_watch_is_polled: Both,
    the_helper_gets_the_daemons_file_and_overrides: StandIn,
    junk_from_isalive_is_logged_once_and_counted: StandIn,
    a_slow_isalive_is_no_failure: StandIn,
    a_watch_that_is_killed_at_its_start_is_tried_again: StandIn,
    a_hung_promote_is_killed_with_its_grandchild: StandIn,
    a_hung_drop_ip_does_not_delay_the_fence: StandIn,
    a_master_that_ignores_sigterm_loses_the_address: Real,
    a_wrapper_tells_a_cloud_where_the_address_is: StandIn,
}

fn a_helper_without_watch_is_polled(server: Server) {
    let mut cluster = Cluster::with_helper(
        3,
        server,
        &format!("{NO_WATCH}\nisalive|metadata-version) \"$ours\" \"$@\"; echo; exit ;;"),
    );
    let old = cluster.boot();
    cluster[old].await_log("has no watch verb");
    // A change that no shadow has would have the same server started again.
    Client::start(&cluster, GENTLY).stop();
    cluster.others(old).into_iter().for_each(|shadow| await_following(&cluster[shadow], &cluster[old]));
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    cluster[old].await_log("running dead");
    cluster.await_settled();
    let client = Client::start(&cluster, GENTLY);
    assert!(cluster[new].end_daemon(Signal::SIGTERM).success());
    cluster.await_other_master(new);
    client.await_progress();
}

fn the_helper_gets_the_daemons_file_and_overrides(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster[0].use_helper("promote) env >environment; echo 'a word from the helper' >&2 ;;");
    cluster[0].set("URAFT_FLOATING_IP", "192.0.2.99").start_server();
    let command = cluster[0].tool("leil-uraft", "--URAFT_FLOATING_IP=192.0.2.100");
    cluster[0].spawn_daemon(command);
    cluster.await_master();
    cluster[0].await_log("promote: a word from the helper");
    let environment = cluster[0].read("environment");
    assert!(environment.contains(&format!("LEIL_URAFT_CONFIG={}", cluster[0].config_file().display())));
    assert!(!environment.contains(PASSWORD));
}

fn junk_from_isalive_is_logged_once_and_counted(server: Server) {
    let junk = "isalive) if [ -e junk ]; then echo >>answers; printf 'what\\033[2J'; exit; fi ;;";
    let mut cluster = Cluster::with_helper(3, server, &format!("{NO_WATCH}\n{junk}"));
    let master = cluster.boot();
    cluster.expect_no_failover(|cluster| {
        cluster[master].touch("junk");
        wait_until("ten answers", || cluster[master].read("answers").len() >= 10);
    });
    cluster[master].await_log_once("isalive printed \"what\\u{1b}[2J\"");
    // A master that cannot be read is given a minute to hand over.
    std::fs::remove_file(cluster[master].folder.join("junk")).unwrap();
    cluster[master].end_daemon(Signal::SIGTERM);
    assert!(cluster[master].log().lines().any(|line| line.contains("isalive printed") && line.contains("(repeated")));
}

fn a_slow_isalive_is_no_failure(server: Server) {
    let mut cluster =
        Cluster::with_helper(3, server, &format!("{NO_WATCH}\nisalive) [ -e slow ] && echo >>slow && sleep 5 ;;"));
    let master = cluster.set("URAFT_GETVERSION_TIMEOUT", 100).boot();
    cluster.expect_no_failover(|cluster| {
        cluster[master].touch("slow");
        cluster[master].await_log("Isalive timeout");
        wait_until("more timeouts", || cluster[master].read("slow").len() > 5);
    });
}

fn a_hung_promote_is_killed_with_its_grandchild(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0]
        .set("URAFT_PROMOTE_TIMEOUT", 3000)
        .use_helper("promote) trap '' TERM; sleep 600 & sleep 600 ;;\ncleanup) touch cleaned ;;");
    cluster.start();
    cluster[0].await_log("promote timeout");
    cluster.await_other_master(0);
    cluster[0].await_log("staying out of elections for 1 s");
    wait_until("both to end", || cluster[0].processes_named("sleep").is_empty());
    cluster[0].await_file("cleaned");
    assert!(!cluster[1].log().contains("no heartbeat"));
}

fn a_hung_drop_ip_does_not_delay_the_fence(server: Server) {
    let mut cluster = Cluster::with_helper(3, server, "drop-ip) [ -e hang ] && sleep 600 ;;");
    let old = cluster.boot();
    cluster[old].touch("hang");
    cluster[old].unplug();
    cluster.await_other_master(old);
    cluster[old].await_log("drop-ip is too slow");
}

fn a_master_that_ignores_sigterm_loses_the_address(server: Server) {
    let mut cluster = Cluster::with_helper(3, server, "demote) [ -e stuck ] && kill -STOP $(cat stuck) && rm stuck ;;");
    let old = cluster.set("URAFT_HANG_TIMEOUT", 3000).boot();
    std::fs::write(cluster[old].folder.join("stuck"), cluster[old].server_pid().unwrap().to_string()).unwrap();
    cluster[old].unplug();
    let new = cluster.await_other_master(old);
    cluster[old].plug();
    cluster[old].await_log("killing it");
    assert_eq!(cluster.await_settled(), new);
}

fn a_wrapper_tells_a_cloud_where_the_address_is(server: Server) {
    let route = "promote|assign-ip) \"$ours\" \"$1\" && pwd >../route; exit ;;";
    let mut cluster = Cluster::with_helper(3, server, route);
    let routed_to =
        |cluster: &Cluster, host: usize| cluster[host].read("../route").trim().ends_with(&format!("host{host}"));
    let old = cluster.boot();
    assert!(routed_to(&cluster, old));
    cluster[old].signal_server(Signal::SIGKILL);
    cluster.await_other_master(old);
    assert!(routed_to(&cluster, cluster.await_settled()));
}

fn a_watch_that_is_killed_at_its_start_is_tried_again(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster[0].use_helper("watch) mkdir tried 2>/dev/null && kill -KILL $$ ;;");
    cluster.boot();
    cluster[0].await_log("the server is alive, as master");
}
