//! The real programs, on hosts made of network namespaces. Each test has a sandbox of its own.
//!
//! Every test also fails if the kernel ever shows the floating IP on two hosts, or a change to a
//! host's own addresses, routes or source address that the test did not make. Nor may it end
//! with a hold on clients that no master has a reason for.

mod chaos;
#[path = "../rig/mod.rs"]
mod rig;

/// Never two masters.
mod one_master {
    pub mod failed_fences;
    pub mod faulty_links;
    pub mod fencing;
    pub mod site_helpers;
    pub mod stalls;
}

/// The next master has the last changes.
mod no_stale_master {
    pub mod copies;
    pub mod crashes;
    pub mod fresh_successor;
    pub mod honest_verbs;
    pub mod markers;
    pub mod server_starts;
    pub mod slow_stops;
}

/// A failover harms neither files nor hosts, and what it loses is kept and reported.
mod no_harm {
    pub mod applications;
    pub mod backups;
    pub mod client_hold;
    pub mod cut_writes;
    pub mod host_network;
    pub mod loss_reports;
    pub mod mending;
    pub mod no_id_twice;
    pub mod recovery_reports;
    pub mod saved_changes;
    pub mod sessions;
    pub mod two_writers;
}

/// There is a master that clients can reach.
mod availability {
    pub mod client_network;
    pub mod client_ports;
    pub mod dumps_end;
    pub mod failing_disks;
    pub mod failover;
    pub mod large_filesystems;
    pub mod launcher;
    pub mod moved_members;
    pub mod own_moves;
    pub mod preference;
    pub mod reachable_address;
    pub mod server_settings;
    pub mod tickles;
}

/// What an administrator does and is told.
mod operations {
    pub mod automation;
    pub mod commands;
    pub mod compatibility;
    pub mod generations;
    pub mod hardening;
    pub mod history;
    pub mod members;
    pub mod monitoring;
    pub mod restores;
    pub mod runbooks;
    pub mod services;
    pub mod set_up;
    pub mod upgrade;
}

use leil_uraft::sys::process::find_program;
use libtest_mimic::{Arguments, Trial};
use rig::cluster::Server;
use rig::{failure, last_release, sandbox, stand_in, upstream};

/// More than one, because the tests spend most of their time waiting.
const TESTS_PER_CORE: usize = 3;
const PROBE: &str = "probe";
const REAL: &str = "real::";
const REAL_SERVER: &str = "the real server";
/// In a test's needs: it must run as the real root, not that of a user namespace.
const ROOT: &str = "root";
/// Likewise: on the real server, it is about something that LizardFS, or any release before 5, does not have.
const SAUNAFS: &str = "SaunaFS";
const SAUNAFS_5: &str = "SaunaFS 5";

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
        no_harm::cut_writes::TESTS,
        availability::client_ports::TESTS,
        operations::upgrade::TESTS,
        operations::compatibility::TESTS,
        no_stale_master::server_starts::TESTS,
        availability::failing_disks::TESTS,
        no_harm::no_id_twice::TESTS,
        no_harm::mending::TESTS,
        availability::own_moves::TESTS,
        availability::tickles::TESTS,
        no_harm::sessions::TESTS,
        availability::large_filesystems::TESTS,
        no_harm::backups::TESTS,
        no_stale_master::copies::TESTS,
        no_stale_master::crashes::TESTS,
        availability::dumps_end::TESTS,
        availability::server_settings::TESTS,
        no_harm::applications::TESTS,
        no_harm::two_writers::TESTS,
        no_stale_master::fresh_successor::TESTS,
        one_master::failed_fences::TESTS,
        no_harm::saved_changes::TESTS,
        no_stale_master::slow_stops::TESTS,
        one_master::faulty_links::TESTS,
        availability::client_network::TESTS,
        availability::reachable_address::TESTS,
        one_master::site_helpers::TESTS,
        one_master::stalls::TESTS,
        no_harm::host_network::TESTS,
        availability::failover::TESTS,
        one_master::fencing::TESTS,
        operations::generations::TESTS,
        operations::hardening::TESTS,
        no_harm::client_hold::TESTS,
        operations::set_up::TESTS,
        operations::automation::TESTS,
        operations::commands::TESTS,
        operations::members::TESTS,
        availability::moved_members::TESTS,
        operations::restores::TESTS,
        no_harm::recovery_reports::TESTS,
        operations::runbooks::TESTS,
        operations::monitoring::TESTS,
        operations::history::TESTS,
        no_stale_master::honest_verbs::TESTS,
        no_stale_master::markers::TESTS,
        availability::launcher::TESTS,
        no_harm::loss_reports::TESTS,
        availability::preference::TESTS,
        operations::services::TESTS,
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
    let real = server == Server::Real;
    let lacks = |need: &&str| match *need {
        ROOT => !nix::unistd::geteuid().is_root(),
        SAUNAFS => real && upstream::is_lizardfs(),
        SAUNAFS_5 => real && upstream::release().as_str() < "5",
        last_release::HISTORY => !last_release::has_history(),
        device if device.starts_with("/dev/") => std::fs::File::options().write(true).open(device).is_err(),
        program => find_program(&[program]).is_none(),
    };
    (real && upstream::prefix().is_none())
        .then_some(REAL_SERVER)
        .or_else(|| ["ip"].iter().chain(test.needs).chain(real.then_some(&ROOT)).copied().find(lacks))
        .or((!has_sandbox).then_some("namespaces"))
}

fn in_sandbox(name: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let output = sandbox::command(name, folder.path()).output().unwrap();
    let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(printed + &errors) } else { Err(failure::arrange(&printed, &errors)) }
}
