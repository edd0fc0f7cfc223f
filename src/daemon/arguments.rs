//! The command line.

use crate::config::{Entry, NODE_ADDRESS, Settings, anchor_paths, nearest_key};
use anyhow::{Result, anyhow};
use std::ffi::OsString;
use std::path::PathBuf;

pub const HELP: &str = "\
Usage: leil-uraft [OPTION...] [--KEY=VALUE...] [ADDRESS...]

Elects one of the listed nodes, promotes its LeilFS metadata server to master and
gives it the floating IP.

  -c, --config FILE    read FILE instead of /etc/leil/leil-uraft.cfg
      --id N           this node's place in the list, from 0 (URAFT_ID)
  -d, --start-daemon   go to the background; the exit status tells if that worked
  -p, --pidfile FILE   write the process id to FILE
      --check          validate, print the effective settings as TOML, and exit
      --KEY=VALUE      any setting of leil-uraft.cfg(5); it wins over the file
  -h, --help           print this and exit
      --version        print the version and exit

ADDRESS arguments replace the file's URAFT_NODE_ADDRESS list.
";
const ORIGIN: &str = "the command line";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Run,
    Check,
    Help,
    Version,
}

pub struct Arguments {
    pub mode: Mode,
    pub config: Option<PathBuf>,
    pub detach: bool,
    pub pidfile: Option<PathBuf>,
    pub overrides: Vec<Entry>,
}

impl Arguments {
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Arguments> {
        let mut options = getopts::Options::new();
        let keys = Settings::keys();
        options.optopt("c", "config", "", "").optopt("", "id", "", "").optopt("p", "pidfile", "", "");
        options
            .optflag("d", "start-daemon", "")
            .optflag("", "check", "")
            .optflag("h", "help", "")
            .optflag("", "version", "");
        for key in &keys {
            options.optmulti("", key, "", "");
        }
        let given = options.parse(arguments).map_err(|error| match &error {
            getopts::Fail::UnrecognizedOption(name) if let Some(key) = nearest_key(name, &keys) => {
                anyhow!("{error}; did you mean --{key}?")
            }
            _ => error.into(),
        })?;
        let mut overrides = Vec::new();
        for key in &keys {
            let values = match (key.as_str(), given.opt_str("id")) {
                ("URAFT_ID", Some(id)) => vec![id],
                (NODE_ADDRESS, _) => [given.opt_strs(key), given.free.clone()].concat(),
                _ => given.opt_strs(key),
            };
            overrides.extend(values.iter().map(|value| Entry::new(key, value, ORIGIN)));
        }
        let here = std::env::current_dir().unwrap_or_default();
        anchor_paths(&mut overrides, &here);
        let modes = [("help", Mode::Help), ("version", Mode::Version), ("check", Mode::Check)];
        Ok(Arguments {
            mode: modes.into_iter().find(|(flag, _)| given.opt_present(flag)).map_or(Mode::Run, |(_, mode)| mode),
            config: given.opt_str("config").map(PathBuf::from),
            detach: given.opt_present("start-daemon"),
            pidfile: given.opt_str("pidfile").filter(|file| !file.is_empty()).map(|file| here.join(file)),
            overrides,
        })
    }
}
