//! The marker, with no daemon: what `promote` and `watch` write into the change log, and what `watch` reads there.

use crate::rig::by_hand::{await_following, by_hand, helper, kill_server, logged_since, version, write};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::watch::Watch;
use crate::rig::{lan, metadata, run, upstream, wait_for, wait_until};

crate::tests! {
    every_copy_names_its_timeline_in_memory_on_disk_and_after_dumps: Both,
    a_shadow_that_went_over_from_another_history_is_spliced_until_it_loads_again: Both + "nft" + "ss",
    a_spliced_copy_that_is_promoted_becomes_the_history: Real + "nft" + "ss",
    files_that_change_while_they_are_read_are_not_reported: Real,
}

fn promote(host: &Host, timeline: &str) {
    run(host.tool("leil-uraft-helper", "promote").env("URAFT_TIMELINE", timeline));
}

#[track_caller]
fn await_whole(watch: &mut Watch, words: &str) {
    let line = watch.await_words(words);
    assert!(!line.contains("spliced"), "{line}");
}

fn markers(host: &Host) -> usize {
    logged_since(host, 0).iter().filter(|line| line.contains("|FLCK(1,1,")).count()
}

fn every_copy_names_its_timeline_in_memory_on_disk_and_after_dumps(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    let (master, shadow) = (&cluster[0], &cluster[1]);
    let mut watches = [master, shadow].map(Watch::start);
    await_whole(&mut watches[1], "role=shadow timeline=0.0");
    promote(master, "7.11");
    promote(master, "7.11");
    assert_eq!(markers(master), 1);
    await_whole(&mut watches[1], "role=shadow timeline=7.11");
    for _ in 0..3 {
        metadata::dump(master);
        wait_until("a repeat", || watches[0].ask().contains("timeline=7.11") && markers(master) == 1);
    }
    helper(shadow, "reinit");
    await_following(shadow, master);
    await_whole(&mut watches[1], "role=shadow timeline=7.11");
    write(&cluster);
    await_whole(&mut watches[0], "role=master timeline=7.11");
    assert_eq!(markers(master), 1);
    kill_server(master);
    await_whole(&mut watches[0], "dead timeline=7.11");
    helper(master, "demote");
    await_whole(&mut watches[0], "on-disk timeline=7.11");
    promote(master, "8.12");
    await_whole(&mut watches[0], "role=master timeline=8.12");
}

/// A new master's first changes would pass for the copy's own, and the download after them for a splice.
fn files_that_change_while_they_are_read_are_not_reported(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    write(&cluster);
    let before = version(host);
    kill_server(host);
    helper(host, "demote");
    let tool = upstream::program(["leil-metarestore", "sfsmetarestore"]);
    let log = host.data("changelog.sfs");
    let overtaken = format!(
        "#!/bin/sh\ngrep -qs '^{before}:' {log:?} && exec {tool:?} \"$@\"\n\
         echo {before}; echo '{before}: 17|SESSION():9' >>{log:?}\n"
    );
    host.install(tool.file_name().unwrap().to_str().unwrap(), &overtaken);
    let mut watch = Watch::start(host);
    let first = wait_for("a version", || Some(watch.ask()).filter(|line| line.contains("version=")));
    assert!(first.contains(&format!(" version={} ", before + 1)), "{first}");
}

/// Host 2 takes one change from host 1, which is master for a moment, and returns to host 0.
fn with_a_spliced_shadow(server: Server) -> (Cluster, Watch) {
    let cluster = by_hand(3, server, |_| {});
    let move_shadow = |from: usize, to: usize| {
        helper(&cluster[from], "drop-ip");
        helper(&cluster[to], "assign-ip");
        run(cluster[2].command("ss").args(["-K", "dst", &cluster.floating.to_string()]));
    };
    promote(&cluster[0], "7.11");
    write(&cluster);
    await_following(&cluster[1], &cluster[0]);
    await_following(&cluster[2], &cluster[0]);
    let mut watch = Watch::start(&cluster[2]);
    let shared = version(&cluster[0]);
    lan::drop_matching(&[format!("{} tcp sport 9419", lan::to(2))]);
    helper(&cluster[0], "drop-ip");
    promote(&cluster[1], "8.12");
    move_shadow(0, 1);
    lan::drop_matching(&[]);
    await_whole(&mut watch, "role=shadow timeline=8.12");
    lan::drop_matching(&[format!("{} tcp sport 9419", lan::to(2))]);
    move_shadow(1, 0);
    write(&cluster);
    assert!(version(&cluster[0]) > version(&cluster[2]) && version(&cluster[2]) > shared);
    lan::drop_matching(&[]);
    await_following(&cluster[2], &cluster[0]);
    // It has the master's last lines, and still names the other timeline.
    await_whole(&mut watch, "role=shadow timeline=8.12");
    let mut masters = Watch::start(&cluster[0]);
    metadata::dump(&cluster[0]);
    wait_until("a repeat", || masters.ask().contains("timeline=7.11") && markers(&cluster[0]) == 1);
    watch.await_words("timeline=7.11 spliced");
    (cluster, watch)
}

fn a_shadow_that_went_over_from_another_history_is_spliced_until_it_loads_again(server: Server) {
    let (cluster, watch) = with_a_spliced_shadow(server);
    let shadow = &cluster[2];
    for _ in 0..4 {
        metadata::dump(shadow);
    }
    drop(watch);
    let mut watch = Watch::start(shadow);
    watch.await_words("timeline=7.11 spliced");
    helper(shadow, "demote");
    await_following(shadow, &cluster[0]);
    await_whole(&mut watch, "role=shadow timeline=7.11");
}

fn a_spliced_copy_that_is_promoted_becomes_the_history(server: Server) {
    let (cluster, mut watch) = with_a_spliced_shadow(server);
    kill_server(&cluster[0]);
    helper(&cluster[0], "drop-ip");
    promote(&cluster[2], "9.13");
    await_whole(&mut watch, "role=master timeline=9.13");
    helper(&cluster[0], "demote");
    await_following(&cluster[0], &cluster[2]);
    await_whole(&mut Watch::start(&cluster[0]), "role=shadow timeline=9.13");
}
