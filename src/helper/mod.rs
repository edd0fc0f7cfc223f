//! `leil-uraft-helper`: the only part that knows LeilFS.

pub mod datadir;
mod installation;
mod marking;
mod master_config;
mod output;
mod process;
pub mod protocol;
pub mod recover;
mod server;
pub mod settings;
pub mod this_host;
mod verbs;
pub mod watch;

pub use master_config::{MasterConfig, WITHOUT_FILES};
pub use server::MetadataServer;

use crate::config::Config;
use crate::generations::{ALL, LEILFS};
use crate::node::Kind;
use crate::time::Time;
use anyhow::{Context, Result};
use output::{answer, print, say};
use process::launcher;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;
use verbs::{addresses, backup, lost_changes, quick_stop, roles, send_changes};

pub static HELP: LazyLock<String> = LazyLock::new(|| USAGE.replace("UNIT", LEILFS.server_unit));

const USAGE: &str = "\
Usage: leil-uraft-helper [-c FILE] VERB

Manages the local metadata server and the floating IP for leil-uraft.

  isalive                       print 'alive' or 'dead'
  metadata-version [HOST PORT]  print the version in memory, or else on disk
  watch                         stay, and print a line whenever the server changes
  promote                       make the server master, then add the addresses
  demote                        drop the addresses, restart the server as a shadow
  dead                          drop the addresses
  assign-ip                     add and announce the addresses
  drop-ip                       drop the addresses
  is-floating-ip-alive          print 'alive' if every address is here, or 'dead'
  cleanup                       finish or remove a dump that nothing has open
  quick-stop                    stop the server without a metadata dump
  send-changes                  kill the server, and serve shadows its change log
  recover FACTS...              undo what a failover has harmed, as the master
  save-changes VERSION          save this copy's changes since VERSION as text
  check-backup FILE             print a metadata file's version, if it is whole
  stage-backup FILE             check it, and copy it to the data folder
  restore VERSION               set this copy aside, and install the staged one
  reinit                        set this copy aside, and load the master's
  keep-copy                     keep this copy by hard links, without a restart
  data-path                     print the server's data folder
  start-UNIT          start the server as a shadow
  stop-UNIT           stop the server, however long its dump takes
  reload-UNIT         make the server read its configuration again
  run-UNIT            start the server, and stay to restart it on request

  -c, --config FILE   the daemon's configuration file
  -h, --help          print this and exit
      --version       print the version and exit
";

pub fn main() -> ExitCode {
    let mut options = getopts::Options::new();
    options.optopt("c", "config", "", "").optflag("h", "help", "").optflag("", "version", "");
    let result = match options.parse(std::env::args_os().skip(1)) {
        Ok(given) if given.opt_present("help") => print(HELP.trim_end()).map(|()| ExitCode::SUCCESS),
        Ok(given) if given.opt_present("version") => {
            print(concat!("leil-uraft-helper ", env!("CARGO_PKG_VERSION"))).map(|()| ExitCode::SUCCESS)
        }
        Ok(given) => run(given.opt_str("config").map(PathBuf::from), &given.free),
        Err(error) => Ok(usage_error(&error.to_string())),
    };
    result.unwrap_or_else(|error| {
        say(format_args!("leil-uraft-helper: {error:#}"));
        ExitCode::FAILURE
    })
}

fn usage_error(error: &str) -> ExitCode {
    eprint!("leil-uraft-helper: {error}\n\n{}", *HELP);
    ExitCode::from(2)
}

fn parse_version(text: &str) -> Result<u64> {
    text.parse().context(format!("{text:?} is not a version"))
}

fn answer_alive(alive: bool) -> Result<ExitCode> {
    answer(if alive { "alive" } else { "dead" }).map(|()| ExitCode::from(u8::from(!alive)))
}

fn run(file: Option<PathBuf>, words: &[String]) -> Result<ExitCode> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let config = || Config::inherit(file.as_deref()).map(this_host::with_place);
    let server = || MetadataServer::new(&config()?);
    let is_elector = || config().map(|config| config.kind() == Kind::Elector);
    match words[..] {
        ["isalive"] => return answer_alive(server()?.process()?.is_some()),
        ["is-floating-ip-alive"] => return answer_alive(addresses::all_present(&config()?)?),
        ["metadata-version"] => answer(server()?.version()?),
        ["metadata-version", host, port] => {
            let port = port.parse().context(format!("{port:?} is not a port"))?;
            answer(MetadataServer { host: host.to_owned(), port, ..server()? }.version()?)
        }
        ["watch"] => watch::run(&config()?),
        ["promote"] => roles::promote(&config()?),
        ["demote"] => roles::demote(&config()?),
        ["dead"] => addresses::drop_own(&config()?),
        ["assign-ip"] => addresses::assign(&config()?),
        ["drop-ip"] => addresses::drop(&config()?),
        ["cleanup"] => roles::clean_up(&server()?),
        ["quick-stop"] => answer(quick_stop::run(&config()?)?),
        ["send-changes"] => send_changes::run(&config()?, Time::NEVER).map(drop),
        // As from a helper that lacks the verb, since trying again would not help.
        ["recover", ..] if let Err(error) = server()?.config.check_backend() => {
            say(format_args!("there is no recovery: {error:#}"));
            return Ok(ExitCode::from(2));
        }
        ["recover", promoted_at, lost, chunkservers, missing, term, awaited] => {
            recover::run(&config()?, [promoted_at, lost, chunkservers, missing, term, awaited])
        }
        ["save-changes", _] if is_elector()? => Ok(()),
        ["save-changes", version] => lost_changes::save(&config()?, &server()?, parse_version(version)?),
        ["check-backup", file] => print(backup::check(file.as_ref())?),
        ["stage-backup", file] => answer(backup::stage(&config()?, file.as_ref())?),
        ["restore", version] => answer(backup::restore(&config()?, parse_version(version)?)?),
        // Printing a version shows that the verb ran: a helper that lacks it may exit with 0 too.
        ["reinit"] => backup::reinit(&config()?).and_then(|()| answer(0)),
        ["keep-copy"] => backup::keep_copy(&config()?).and_then(|()| answer(0)),
        ["data-path"] => answer(server()?.data_path.display()),
        [verb] if let Some(action) = unit_action(verb) => act_for_unit(&config()?, action),
        [] => return Ok(usage_error("no verb given")),
        _ => return Ok(usage_error(&format!("{:?} is not a verb with its arguments", words.join(" ")))),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Each generation's name for the server's unit may follow the action.
fn unit_action(verb: &str) -> Option<&str> {
    let (action, unit) = verb.split_once('-')?;
    let is_unit = ALL.iter().any(|generation| generation.server_unit == unit);
    (is_unit && ["start", "stop", "reload", "run"].contains(&action)).then_some(action)
}

fn act_for_unit(config: &Config, action: &str) -> Result<()> {
    let server = || MetadataServer::new(config);
    match (action, config.kind()) {
        ("run", _) => launcher::serve(config),
        // An elector needs no server installed, and so may have no file to describe one.
        ("start", Kind::Elector) => server().map_or(Ok(()), |server| server.stop()),
        (_, Kind::Elector) => Ok(()),
        _ if this_host::may_be_elector(config) => Ok(()),
        ("start", _) => roles::start(&server()?),
        ("stop", _) => server()?.stop(),
        _ => server()?.reload(),
    }
}
