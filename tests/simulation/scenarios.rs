//! Runs the files in `scenarios/`: prose after `#`, commands, and the log that they must produce.
//!
//! Indented lines are the expected log. `SIM_REWRITE=1` replaces them with the actual one.

use crate::copy::Data;
use crate::fitness::Flaw;
use crate::helper::QuickStopFault;
use crate::host::{Setup, Upstream};
use crate::world::{MS, World, address};
use leil_uraft::node::{AdminRequest, Change, Finding, FlagChange, Jobs, Kind};
use leil_uraft::time::ms;
use std::path::Path;

const INDENT: &str = "    ";

#[test]
fn scenarios_produce_their_logs() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/simulation/scenarios");
    let files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let expected = std::fs::read_to_string(&file).unwrap();
        let actual = play(&expected).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        if std::env::var_os("SIM_REWRITE").is_some() {
            std::fs::write(&file, &actual).unwrap();
        } else if let Some(line) = (0..=actual.len()).find(|&n| expected.lines().nth(n) != actual.lines().nth(n)) {
            panic!("{}:{}: the log now has {:?}", file.display(), line + 1, actual.lines().nth(line));
        }
    }
}

fn play(script: &str) -> Result<String, String> {
    let mut world = World::new(1, Vec::new());
    let mut output = String::new();
    for line in script.lines().filter(|line| !line.starts_with(INDENT)) {
        output += &format!("{line}\n");
        let words: Vec<_> = line.split('#').next().unwrap().split_whitespace().collect();
        obey(&mut world, &words);
        let log = std::mem::take(&mut world.transcript);
        for (_, host, text) in
            log.iter().filter(|(.., text)| !text.starts_with('*') && words.first() != Some(&"establish"))
        {
            output += &format!("{INDENT}{host}: {text}\n");
        }
        if let Some(violation) = world.checks.violation.take() {
            return Err(format!("{line}: {violation}\n{output}"));
        }
    }
    Ok(output)
}

fn obey(world: &mut World, words: &[&str]) {
    let number = |place: usize| words[place].parse::<usize>().unwrap();
    match words {
        [] => {}
        ["hosts", kinds @ ..] => *world = World::new(1, kinds.iter().map(|kind| setup(kind)).collect()),
        ["establish"] => {
            world.boot_all();
            world.check_recovery();
            world.run(1000 * MS);
        }
        ["wait", _] => world.run(number(1) as u64 * MS),
        ["expect", "master", host] => {
            let master = world.master();
            world.require(master == host.parse().ok(), || format!("the master is {master:?}"));
        }
        ["reason", _] => {
            world.check_says_why();
            let reason = world.snapshot(number(1)).and_then(|snapshot| snapshot.reason);
            world.note(number(1), format!("reason={}", reason.unwrap_or_default()));
        }
        ["until", text @ ..] => {
            let text = text.join(" ");
            let is_logged = |world: &World| world.transcript.iter().any(|(.., line)| line.contains(&text));
            let deadline = world.now + 60_000 * MS;
            while !is_logged(world) && world.now < deadline {
                world.run(50);
            }
            world.require(is_logged(world), || format!("nobody logs {text:?}"));
        }
        ["expect", "all", "of", _] => world.checks.hands_over = Some(number(3)),
        ["busy"] => world.busy = true,
        ["idle"] => world.busy = false,
        ["mount"] => world.mounts += 1,
        ["heal"] => world.heal_network(),
        ["version", _, _] => world.hosts[number(1)].server.data = Data::at(number(2) as u64),
        ["timeout", _, _] => {
            let timing = &mut world.hosts[number(1)].setup.timing;
            timing.promise = ms(number(2) as u64);
            timing.election_max = ms(number(2) as u64 + 200);
        }
        ["file", _, listed @ ..] => {
            world.hosts[number(1)].setup.listed = (0..listed.len()).map(|place| 1 << number(place + 2)).sum()
        }
        ["wall-clock", _, _] => _ = world.drive(number(1), |node, _| node.set_wall_clock(number(2) as u64)),
        ["add", _, _] => _ = world.ask_for_change(number(1), number(2)),
        [verb, _, rest @ ..] => {
            obey_on_host(world, verb, number(1), rest.iter().map(|word| word.parse().unwrap()).collect())
        }
        _ => panic!("unknown command {words:?}"),
    }
}

fn obey_on_host(world: &mut World, verb: &str, host: usize, others: Vec<usize>) {
    world.checks.freshness_is_waived |= matches!(verb, "accept-loss" | "restore");
    let mut ask = |request| _ = world.ask(host, host, world.now, request);
    match verb {
        "switchover" => ask(AdminRequest::Switchover { to: others.first().copied().map(address) }),
        "switchover-at-once" => ask(AdminRequest::SwitchoverAtOnce { to: Some(address(others[0])) }),
        "reinit" => ask(AdminRequest::Reinit),
        "restore" => {
            world.hosts[host].server.staged = Some(Data::backup(others[0] as u64));
            world.ask(host, host, world.now, AdminRequest::Restore { version: others[0] as u64 });
        }
        "accept-loss" => ask(AdminRequest::Promote { accept_loss: true }),
        "remove" => ask(AdminRequest::ChangeMembers(Change::Remove(address(others[0])))),
        "force" => ask(AdminRequest::ForceMembers { survivors: others.iter().map(|id| 1 << id).sum() }),
        "drain" => world.change_flags(host, FlagChange::Drain(address(host))),
        "keep-killing-server" => world.hosts[host].server.keeps_dying = true,
        "pause" => world.change_flags(host, FlagChange::Pause),
        "resume" => world.change_flags(host, FlagChange::Resume),
        "boot" => world.boot(host),
        "power-off" => world.power_off(host),
        "terminate" => world.terminate(host),
        "kill-daemon" => world.kill_daemon(host),
        "freeze-daemon" => world.freeze_daemon(host),
        "thaw-daemon" => world.thaw_daemon(host),
        "kill-server" => world.kill_server(host),
        "isolate" => world.network.isolate(host),
        "stall" => world.hosts[host].server.stalled = true,
        "cut-download" => {
            let server = &mut world.hosts[host].server;
            (server.loaded, server.download_is_cut) = (false, true);
        }
        "freeze" | "dump" | "thaw" => {
            let server = &mut world.hosts[host].server;
            server.frozen = verb != "thaw";
            server.dumping = verb == "dump";
        }
        "run" | "finish-run" | "stop-run" => {
            let jobs = (verb != "stop-run").then(|| Jobs { finished: verb == "finish-run", ..Jobs::default() });
            world.drive(host, |node, now| node.handle_finding(now, Finding::Jobs(jobs)));
        }
        "hang-promote" => world.hosts[host].helper.promote_hangs = true,
        "hang-quick-stop" => world.hosts[host].helper.quick_stop_fault = Some(QuickStopFault::StopsAndHangs),
        "lack-quick-stop" => world.hosts[host].helper.quick_stop_fault = Some(QuickStopFault::DoesNothing),
        "fail-drop-ip" => world.hosts[host].guards.drop_ip_fails = true,
        "print-junk" => world.hosts[host].helper.prints_junk = true,
        "lose-guard" => world.lose_guard(host),
        "damage-state" => world.damage_state(host),
        "fill-disk" => world.set_flaw(host, Flaw::FullDisk, true),
        "cut-clients" => world.set_flaw(host, Flaw::NoClientNetwork, true),
        "repair" => world.repair(host),
        "fail-promote" => world.hosts[host].helper.promote_fails = true,
        _ => panic!("unknown command {verb}"),
    }
}

fn setup(kind: &str) -> Setup {
    match kind {
        "server" => Setup::default(),
        "elector" => Setup { kind: Kind::Elector, ..Setup::default() },
        "plain" => Setup { kind: Kind::Plain, ..Setup::default() },
        "routed" => Setup { routed: true, ..Setup::default() },
        "polled" => Setup { has_watch: false, ..Setup::default() },
        "upstream" => Setup { upstream: Some(Upstream::V4), ..Setup::default() },
        _ => panic!("unknown kind {kind}"),
    }
}
