//! `leil-uraft`: everything that connects a node to the world.

mod arguments;
mod children;
mod client_network;
mod detach;
mod event_loop;
mod files;
mod listeners;
mod outputs;
mod parts;
mod reactor;
mod recovery;
mod requests;
mod resolved;
mod setup;
mod timers;

use crate::config::Config;
use crate::helper::this_host::{with_place, with_server_port};
use crate::sys::process::missing_programs;
use crate::sys::{log_writer, logging};
use anyhow::{Context, Result};
use arguments::{Arguments, Mode};
use detach::Startup;
use std::io::Write;
use std::process::ExitCode;

const USAGE_ERROR: u8 = 2;

pub fn main() -> ExitCode {
    logging::init();
    let arguments = match Arguments::parse(std::env::args_os().skip(1)) {
        Ok(arguments) => arguments,
        Err(error) => {
            eprintln!("leil-uraft: {error:#}\nTry 'leil-uraft --help'.");
            return ExitCode::from(USAGE_ERROR);
        }
    };
    let result = match arguments.mode {
        Mode::Help => print(arguments::HELP),
        Mode::Version => print(concat!("leil-uraft ", env!("CARGO_PKG_VERSION"), "\n")),
        Mode::Check => check(&arguments),
        Mode::Run => run(&arguments),
    };
    log::logger().flush();
    match &result {
        Ok(()) => {}
        Err(error) if arguments.mode == Mode::Run => logging::fatal(&format!("{error:#}")),
        Err(error) => eprintln!("leil-uraft: {error:#}"),
    }
    log_writer::finish();
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn print(text: &str) -> Result<()> {
    std::io::stdout().write_all(text.as_bytes()).context("cannot write")
}

fn check(arguments: &Arguments) -> Result<()> {
    let mut config = with_place(with_server_port(Config::load(arguments.config.as_deref(), &arguments.overrides)?));
    config.keys()?;
    config.warnings.extend(missing_programs(config.programs()));
    for warning in &config.warnings {
        eprintln!("leil-uraft: warning: {warning}");
    }
    config.settings.uraft_node_address =
        (0..config.nodes.len()).map(|place| config.list_entry(place).as_str().into()).collect();
    print(&toml::to_string(&config.settings).context("cannot print the settings")?)
}

fn run(arguments: &Arguments) -> Result<()> {
    let config = with_server_port(Config::load(arguments.config.as_deref(), &arguments.overrides)?);
    let keys = config.keys()?;
    let mut startup = Startup::begin(arguments.detach, arguments.pidfile.clone())?;
    match setup::start(config, keys, arguments.overrides.clone(), &mut startup)? {
        Some(daemon) => event_loop::run(daemon),
        None => Ok(()),
    }
}
