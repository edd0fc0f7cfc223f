//! `leil-uraftctl`: the operator's commands.

mod client;
mod doctor;
mod flags;
mod help;
mod init;
mod keygen;
mod leadership;
mod looking;
mod members;
mod metaloggers;
mod outcome;
mod output;
mod remote;
mod restore;
mod run;
mod setup;
mod target;
mod wait;

use crate::config::{Config, Endpoint};
use crate::helper::this_host::with_place;
use crate::report::{Verdict, printable};
use client::Client;
use getopts::Matches;
use outcome::{Failure, Outcome};
use output::{Output, print};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use target::{Source, Target};
use wait::Goal;

pub use help::COMMANDS;

const MEMBER_CHANGES: [&str; 3] = ["members add", "members remove", "members set"];
/// Each option that only some commands have, and those commands.
const OPTIONS: &[(&str, &[&str])] = &[
    ("skip-refresh", &["switchover"]),
    ("accept-loss", &["promote", "restore"]),
    ("force", &["members set"]),
    ("any", &["wait"]),
    ("timeout", &["wait"]),
    ("dry-run", &["switchover", "restore", "members add", "members remove", "members set", "init", "setup"]),
    ("floating-ip", &["init"]),
    ("interface", &["init"]),
    ("elector", &["init"]),
    ("new-filesystem", &["setup"]),
];
/// They only look, and need nothing but what the HTTP port tells, so they have `--host`.
const LOOKS: [&str; 5] = ["status", "history", "check", "wait", "members"];
/// The other commands whose JSON does not say whether they have changed anything.
const WITHOUT_CHANGED: [&str; 3] = ["doctor", "events", "run"];

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let (own, program) = match arguments.iter().position(|argument| argument == "--") {
        Some(end) => (&arguments[..end], &arguments[end + 1..]),
        None => (&arguments[..], &[][..]),
    };
    let mut out = Output::new(own.iter().any(|argument| argument == "--json"));
    let failure = match dispatch(&mut out, own, program) {
        Ok(status) => {
            out.finish(None);
            return status;
        }
        Err(failure) => failure,
    };
    let hint = if matches!(failure, Failure::Usage(_)) { "\nTry 'leil-uraftctl --help'." } else { "" };
    let (why, status) = failure.parts();
    let status = if is_check(own) {
        looking::conclude(&mut out, &Verdict::unknown(format!("{why}{hint}").replace('\n', "; ")))
    } else {
        eprintln!("leil-uraftctl: {}{hint}", why.lines().map(printable).collect::<Vec<_>>().join("\n"));
        ExitCode::from(status)
    };
    out.finish(Some(&why));
    status
}

/// Nagios would take any other failure's status for a verdict. This must work on a line that can't be parsed.
fn is_check(arguments: &[OsString]) -> bool {
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        if argument == "-c" || argument == "--config" {
            arguments.next();
        } else if argument.to_str().is_some_and(help::is_command) {
            return argument == "check";
        }
    }
    false
}

fn parse(arguments: &[OsString]) -> Result<Matches, Failure> {
    let mut options = getopts::Options::new();
    options.optopt("c", "config", "", "").optflag("h", "help", "").optmulti("", "elector", "", "");
    for flag in ["version", "json", "dry-run", "accept-loss", "force", "skip-refresh", "any", "new-filesystem"] {
        options.optflag("", flag, "");
    }
    for option in ["host", "timeout", "floating-ip", "interface"] {
        options.optopt("", option, "", "");
    }
    options.parse(arguments).map_err(|error| Failure::Usage(error.to_string()))
}

fn check_options(given: &Matches) -> Result<(), Failure> {
    for &(flag, commands) in OPTIONS {
        let with_force = flag == "accept-loss" && given.opt_present("force");
        let suits = commands.iter().any(|command| given.free.join(" ").starts_with(command));
        if given.opt_present(flag) && !suits && !with_force {
            return Err(Failure::Usage(format!("--{flag} goes only with '{}'", commands.join("' or '"))));
        }
    }
    Ok(())
}

fn dispatch(out: &mut Output, arguments: &[OsString], program: &[OsString]) -> Outcome {
    let given = parse(arguments)?;
    let words: Vec<_> = given.free.iter().map(String::as_str).collect();
    if given.opt_present("version") {
        return print(concat!("leil-uraftctl ", env!("CARGO_PKG_VERSION"), "\n")).map(|()| ExitCode::SUCCESS);
    } else if given.opt_present("help") || words.first() == Some(&"help") {
        return print(&help::text(words.iter().find(|&&word| word != "help").copied())).map(|()| ExitCode::SUCCESS);
    }
    let Some(&command) = words.first().filter(|&&command| help::is_command(command)) else {
        return Err(Failure::Usage(help::usage_error(words.first().copied())));
    };
    check_options(&given)?;
    if command != "run" && !program.is_empty() {
        return Err(Failure::Usage("only 'run' takes a command after --".to_owned()));
    }
    let changes_members = MEMBER_CHANGES.iter().any(|change| words.join(" ").starts_with(change));
    if LOOKS.contains(&command) && !changes_members {
        return look(out, &given, &words);
    } else if given.opt_present("host") {
        let words = words.join(" ");
        return Err(Failure::Usage(format!("'{words}' works only on a node itself; run it there with ssh")));
    } else if !WITHOUT_CHANGED.contains(&command) {
        out.may_change(given.opt_present("dry-run"));
    }
    run_here(out, &given, &words, program)
}

fn look(out: &mut Output, given: &Matches, words: &[&str]) -> Outcome {
    let file = given.opt_str("config").map(PathBuf::from);
    let target = || match given.opt_str("host") {
        Some(host) => {
            Endpoint::parse(&host, None).map(Target::Remote).map_err(|error| Failure::Usage(format!("--host: {error}")))
        }
        None => Ok(Target::Local(Config::find_control_socket(file.as_deref())?)),
    };
    let mut wait = |goal| {
        let timeout = wait::parse_timeout(given.opt_str("timeout"))?;
        wait::wait(out, target()?, goal, timeout)
    };
    match *words {
        ["wait"] => wait(if given.opt_present("any") { Goal::AnyReady } else { Goal::Master }),
        ["wait", node] if !given.opt_present("any") => wait(Goal::Ready(node)),
        ["status"] => looking::status(out, target()?.once_started()?),
        ["history"] => looking::history(out, target()?.once_started()?),
        ["check"] => looking::check(out, target()?.once_started()?),
        ["members"] => members::list(out, target()?.once_started()?),
        _ => Err(Failure::Usage(help::usage_error(words.first().copied()))),
    }
}

fn run_here(out: &mut Output, given: &Matches, words: &[&str], program: &[OsString]) -> Outcome {
    let file = given.opt_str("config").map(PathBuf::from);
    let config = || Config::inherit(file.as_deref()).map(with_place);
    let connect = || Client::connect(&Config::find_control_socket(file.as_deref())?);
    let client = || connect()?.once_started();
    let (node, accept_loss) = (words.get(1).copied(), given.opt_present("accept-loss"));
    match *words {
        ["init", _, ..] if let Some(floating_ip) = given.opt_str("floating-ip") => {
            let wanted = init::Wanted {
                nodes: &words[1..],
                electors: given.opt_strs("elector"),
                floating_ip,
                interface: given.opt_str("interface"),
            };
            init::run(out, file.as_deref(), &wanted)
        }
        ["setup"] => setup::run(out, &config()?, given.opt_present("new-filesystem")),
        ["run"] if !program.is_empty() => run::run(&config()?, program),
        ["events"] => looking::events(connect()?),
        ["doctor"] => Ok(doctor::run(out, file.as_deref())),
        ["switchover"] | ["switchover", _] => {
            leadership::switchover(out, &mut client()?, node, given.opt_present("skip-refresh"))
        }
        ["promote"] | ["promote", _] => leadership::promote(out, client()?, node, accept_loss),
        ["reinit", node] => restore::reinit(out, client()?, node),
        ["restore", file] => restore::restore(out, client()?, &config()?, Path::new(file), accept_loss),
        ["forget-metalogger", address] => metaloggers::forget(out, client()?, address),
        ["pause" | "resume"] => flags::set_paused(out, client()?, words[0] == "pause"),
        ["drain"] | ["drain", _] => flags::drain(out, client()?, node),
        ["undrain"] | ["undrain", _] => flags::undrain(out, client()?, node),
        ["members", "add", address] => members::add(out, client()?, &config()?, address),
        ["members", "remove", node] => members::remove(out, client()?, node),
        ["members", "set", _, ..] if given.opt_present("force") => {
            members::force(out, client()?, &config()?, &words[2..], accept_loss)
        }
        ["members", "set", _, ..] => members::set(out, client()?, &config()?, &words[2..]),
        ["keygen"] | ["keygen", _] => keygen::run(out, words.get(1).map(Path::new)),
        _ => Err(Failure::Usage(help::usage_error(words.first().copied()))),
    }
}
