//! The real programs, on hosts made of network namespaces. Each test has a sandbox of its own.
//!
//! Every test also fails if the kernel ever shows the floating IP on two hosts, or a change to a
//! host's own addresses, routes or source address that the test did not make. Nor may it end
//! with a hold on clients that no master has a reason for.

mod applications;
mod backups;
mod by_hand;
mod chaos;
mod client_hold;
mod commands;
mod compatibility;
mod crashes;
mod cut_writes;
mod dumps_end;
mod failover;
mod fencing;
mod field_address;
mod field_clients;
mod field_data;
mod field_disk;
mod field_freshness;
mod field_helpers;
mod field_holders;
mod field_host;
mod field_network;
mod field_servers;
mod field_stalls;
mod field_stops;
mod generations;
mod hardening;
mod history;
mod honest_verbs;
mod launcher;
mod loss_reports;
mod members;
mod mending;
mod monitoring;
mod names;
mod no_id_twice;
mod preference;
mod recovery_reports;
mod restores;
#[path = "../rig/mod.rs"]
mod rig;
mod runbooks;
mod services;
mod sessions;
mod sizes;
mod tickles;
mod two_writers;
mod upgrade;

use leil_uraft::sys::process::find_program;
use libtest_mimic::{Arguments, Trial};
use rig::cluster::Server;
use rig::{last_release, sandbox, stand_in, upstream};

/// More than one, because the tests spend most of their time waiting.
const TESTS_PER_CORE: usize = 3;
const PROBE: &str = "probe";
const REAL: &str = "real::";
const REAL_SERVER: &str = "the real server";
/// In a test's needs: it must run as the real root, not that of a user namespace.
const ROOT: &str = "root";

#[derive(Clone, Copy, PartialEq, Eq)]
enum On {
    StandIn,
    Real,
    Both,
}

struct Test {
    name: &'static str,
    body: fn(Server),
    on: On,
    /// The programs besides `ip`, and the devices, without which it is skipped.
    needs: &'static [&'static str],
}

/// Lists a module's tests, each with its servers and what else it needs.
macro_rules! tests {
    ($($name:ident: $on:ident $(+ $need:literal)*,)*) => {
        pub(crate) const TESTS: &[crate::Test] = &[$(crate::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            body: $name,
            on: crate::On::$on,
            needs: &[$($need),*],
        }),*];
    };
}
use tests;

fn all() -> impl Iterator<Item = (String, &'static Test, Server)> {
    // Those with the longest tests come first, so that the run doesn't end with one of them alone.
    let modules = [
        chaos::TESTS,
        cut_writes::TESTS,
        upgrade::TESTS,
        compatibility::TESTS,
        field_servers::TESTS,
        field_disk::TESTS,
        no_id_twice::TESTS,
        mending::TESTS,
        tickles::TESTS,
        sessions::TESTS,
        sizes::TESTS,
        backups::TESTS,
        crashes::TESTS,
        dumps_end::TESTS,
        applications::TESTS,
        two_writers::TESTS,
        field_freshness::TESTS,
        field_holders::TESTS,
        field_data::TESTS,
        field_stops::TESTS,
        field_network::TESTS,
        field_clients::TESTS,
        field_address::TESTS,
        field_helpers::TESTS,
        field_stalls::TESTS,
        field_host::TESTS,
        failover::TESTS,
        fencing::TESTS,
        generations::TESTS,
        hardening::TESTS,
        client_hold::TESTS,
        commands::TESTS,
        members::TESTS,
        names::TESTS,
        restores::TESTS,
        recovery_reports::TESTS,
        runbooks::TESTS,
        monitoring::TESTS,
        history::TESTS,
        honest_verbs::TESTS,
        launcher::TESTS,
        loss_reports::TESTS,
        preference::TESTS,
        services::TESTS,
    ];
    modules.into_iter().flatten().flat_map(|test| {
        let name = test.name.trim_start_matches("cluster::");
        let stand_in = (test.on != On::Real).then(|| (name.to_owned(), test, Server::StandIn));
        stand_in.into_iter().chain((test.on != On::StandIn).then(|| (format!("{REAL}{name}"), test, Server::Real)))
    })
}

fn main() {
    stand_in::run_if_named();
    match sandbox::enter() {
        Some(name) if name == PROBE => return drop(rig::cluster::Cluster::new(1, Server::StandIn)),
        Some(name) => {
            let (_, test, server) = all().find(|(known, ..)| *known == name).expect("a known test");
            return (test.body)(server);
        }
        None => {}
    }
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(TESTS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from));
    let has_sandbox = in_sandbox(PROBE).is_ok();
    let shows_output = arguments.nocapture;
    let trial = |(name, test, server): (String, &Test, Server)| {
        let lacks = missing(test, server, has_sandbox);
        // CI installs all else, so there a skipped test would hide a fault.
        let skipped = lacks.filter(|&need| need == REAL_SERVER || std::env::var_os("CI").is_none());
        let run = {
            let name = name.clone();
            let needs_old_programs = test.needs.contains(&last_release::HISTORY);
            move || {
                if needs_old_programs {
                    last_release::build_programs();
                }
                Ok(in_sandbox(&name).map(|output| print!("{}", if shows_output { &output } else { "" }))?)
            }
        };
        let kind = skipped.map(|need| format!("needs {need}"));
        Trial::test(name, run).with_ignored_flag(kind.is_some()).with_kind(kind.unwrap_or_default())
    };
    libtest_mimic::run(&arguments, all().map(trial).collect()).exit();
}

fn missing(test: &Test, server: Server, has_sandbox: bool) -> Option<&'static str> {
    let lacks = |need: &&str| match *need {
        ROOT => !nix::unistd::geteuid().is_root(),
        last_release::HISTORY => !last_release::has_history(),
        device if device.starts_with("/dev/") => std::fs::File::options().write(true).open(device).is_err(),
        program => find_program(&[program]).is_none(),
    };
    let real = server == Server::Real;
    (real && upstream::prefix().is_none())
        .then_some(REAL_SERVER)
        .or(["ip"].iter().chain(test.needs).chain(real.then_some(&ROOT)).copied().find(lacks))
        .or((!has_sandbox).then_some("namespaces"))
}

fn in_sandbox(name: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let output = sandbox::command(name, folder.path()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}
