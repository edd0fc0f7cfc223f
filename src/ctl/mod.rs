//! `leil-uraftctl`: the operator's commands.

mod client;
mod doctor;
mod flags;
mod help;
mod leadership;
mod looking;
mod members;
mod metaloggers;
mod outcome;
mod restore;
mod run;
mod wait;

use crate::config::Config;
use crate::control::{Request, Response};
use crate::report::{Verdict, printable};
use anyhow::Context;
use client::Client;
use outcome::{Failure, NO_MASTER, Outcome, print, say};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use wait::Goal;

pub use help::COMMANDS;

/// Each option, and the commands that it goes with.
const OPTIONS: &[(&str, &[&str])] = &[
    ("json", &["status", "history"]),
    ("skip-refresh", &["switchover"]),
    ("accept-loss", &["promote", "restore"]),
    ("force", &["members set"]),
    ("any", &["wait"]),
    ("timeout", &["wait"]),
];

pub fn main() -> ExitCode {
    let (why, status) = match dispatch() {
        Ok(status) => return status,
        Err(Failure::Refused(why)) => (why, 1),
        Err(Failure::Interrupted) => (crate::node::Progress::Interrupted.to_string(), 1),
        Err(Failure::Usage(why)) => (why + "\nTry 'leil-uraftctl --help'.", 2),
        Err(Failure::NoDaemon(why)) => (why, 3),
        Err(Failure::NoMaster(why)) => (why, NO_MASTER),
    };
    if is_check() {
        return looking::conclude(&Verdict::unknown(why.replace('\n', "; ")));
    }
    eprintln!("leil-uraftctl: {}", why.lines().map(printable).collect::<Vec<_>>().join("\n"));
    ExitCode::from(status)
}

/// Nagios would take any other failure's status for a verdict. This must work on a line that can't be parsed.
fn is_check() -> bool {
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        if argument == "-c" || argument == "--config" {
            arguments.next();
        } else if COMMANDS.iter().any(|(usage, ..)| usage.split(' ').next() == argument.to_str()) {
            return argument == "check";
        }
    }
    false
}

fn dispatch() -> Outcome {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let (own, program) = match arguments.iter().position(|argument| argument == "--") {
        Some(end) => (&arguments[..end], &arguments[end + 1..]),
        None => (&arguments[..], &[][..]),
    };
    let mut options = getopts::Options::new();
    options.optopt("c", "config", "", "").optflag("h", "help", "").optflag("", "version", "");
    options.optflag("", "json", "").optflag("", "accept-loss", "").optflag("", "force", "");
    options.optflag("", "skip-refresh", "").optflag("", "any", "").optopt("", "timeout", "", "");
    let given = options.parse(own).map_err(|error| Failure::Usage(error.to_string()))?;
    let words: Vec<_> = given.free.iter().map(String::as_str).collect();
    if given.opt_present("version") {
        return print(concat!("leil-uraftctl ", env!("CARGO_PKG_VERSION"), "\n"));
    } else if given.opt_present("help") || words.first() == Some(&"help") {
        return print(&help::text(words.iter().find(|&&word| word != "help").copied()));
    }
    for &(flag, commands) in OPTIONS {
        let with_force = flag == "accept-loss" && given.opt_present("force");
        let suits = commands.iter().any(|command| words.join(" ").starts_with(command));
        if given.opt_present(flag) && !suits && !with_force {
            return Err(Failure::Usage(format!("--{flag} goes only with '{}'", commands.join("' or '"))));
        }
    }
    let file = given.opt_str("config").map(PathBuf::from);
    let config = || Config::inherit(file.as_deref());
    let socket = || Config::find_control_socket(file.as_deref());
    let client = || Client::connect(&socket()?)?.once_started();
    // These only spell the output, so a file that is wrong does not matter.
    let listed = || config().map(|config| config.nodes).unwrap_or_default();
    let wait = |goal| {
        let timeout = wait::parse_timeout(given.opt_str("timeout"))?;
        wait::wait(&socket()?, goal, timeout)
    };
    match words[..] {
        ["run"] if !program.is_empty() => run::run(&config()?, program),
        _ if !program.is_empty() => Err(Failure::Usage("only 'run' takes a command after --".to_owned())),
        ["status"] => looking::status(client()?, given.opt_present("json")),
        ["history"] => looking::history(client()?, given.opt_present("json")),
        ["check"] => looking::check(client()?),
        ["wait"] => wait(if given.opt_present("any") { Goal::AnyReady } else { Goal::Master }),
        ["wait", node] if !given.opt_present("any") => wait(Goal::Ready(node)),
        ["events"] => events(Client::connect(&socket()?)?),
        ["doctor"] => Ok(doctor::run(file.as_deref())),
        ["switchover"] | ["switchover", _] => {
            leadership::switchover(&mut client()?, words.get(1).copied(), given.opt_present("skip-refresh"))
        }
        ["promote"] | ["promote", _] => {
            leadership::promote(client()?, words.get(1).copied(), given.opt_present("accept-loss"))
        }
        ["reinit", node] => restore::reinit(client()?, node),
        ["restore", file] => restore::restore(client()?, &config()?, Path::new(file), given.opt_present("accept-loss")),
        ["forget-metalogger", address] => metaloggers::forget(client()?, address),
        ["pause" | "resume"] => flags::set_paused(client()?, words[0] == "pause"),
        ["drain"] | ["drain", _] => flags::drain(client()?, words.get(1).copied()),
        ["undrain"] | ["undrain", _] => flags::undrain(client()?, words.get(1).copied()),
        ["members"] => members::list(client()?, &listed()),
        ["members", "add", address] => members::add(client()?, &config()?, address),
        ["members", "remove", node] => members::remove(client()?, &listed(), node),
        ["members", "set", _, ..] if given.opt_present("force") => {
            members::force(client()?, &config()?, &words[2..], given.opt_present("accept-loss"))
        }
        ["members", "set", _, ..] => members::set(client()?, &config()?, &words[2..]),
        ["keygen"] | ["keygen", _] => keygen(words.get(1).copied()),
        _ => Err(Failure::Usage(help::usage_error(words.first().copied()))),
    }
}

fn events(mut client: Client) -> Outcome {
    client.send(&Request::Events)?;
    loop {
        if let Some(Response::Event(event)) = client.receive(crate::time::Time::NEVER)?
            && std::io::stdout().write_all(&crate::control::line(&event)).is_err()
        {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn keygen(file: Option<&str>) -> Outcome {
    let mut secret = [0; crate::wire::KEY_LENGTH];
    getrandom::fill(&mut secret).context("cannot get random bytes")?;
    let line = hex::encode(secret) + "\n";
    let fingerprint = format!("The key's fingerprint is {}.", crate::wire::Key::new(secret).fingerprint());
    let Some(file) = file else {
        eprintln!("{fingerprint}");
        return print(&line);
    };
    let created = std::fs::File::options().write(true).create_new(true).mode(0o600).open(file);
    if created.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::AlreadyExists) {
        return Err(
            format!("{file} exists, and is left as it is; 'keygen' with no file prints a key to add to it").into()
        );
    }
    created.and_then(|mut output| output.write_all(line.as_bytes())).context(format!("cannot create {file}"))?;
    say(format!(
        "Wrote {file}. Copy it to every node, name it in URAFT_KEY_FILE, and reload any daemon that runs. The daemon's user must be able to read it; the units see to that."
    ));
    say(fingerprint);
    Ok(ExitCode::SUCCESS)
}
