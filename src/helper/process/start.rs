//! Putting the data folder in order, and starting the server.

use super::procfs;
use super::server_log::{Destination, ServerLog};
use super::stop::pause_since;
use crate::helper::datadir::old_dumps::{self, Download};
use crate::helper::datadir::repair::{self, Depth};
use crate::helper::datadir::sessions::Record;
use crate::helper::datadir::{disk, old_copy, rotation, snapshots};
use crate::helper::output::say;
use crate::helper::protocol::admin::Admin;
use crate::helper::protocol::replication;
use crate::helper::protocol::reports::parse_sessions_file;
use crate::helper::server::MetadataServer;
use crate::sys::process::{self, Exit};
use crate::sys::{self, Job, child, privileges};
use crate::time::{Time, ms};
use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

const CONNECT_TIME: Duration = ms(2000);
/// For a server that has given up to exit, and for its last words to arrive.
const EXIT_TIME: Duration = ms(200);
/// Each start waits this long where there is no master.
const MASTER_CONNECT_TIME: Duration = ms(300);
/// A large master stalls for seconds as it forks, and a shadow that starts without the file has to load twice.
const FETCH_TIME: Duration = ms(15_000);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Personality {
    Shadow,
    Master,
}

impl MetadataServer {
    /// Returns once the server listens, which for a master is after it has loaded its metadata.
    pub fn start_here(&self, personality: Personality, log: Destination) -> Result<()> {
        if let Some(pid) = self.await_leftovers()? {
            bail!("the server is running already, as process {pid}");
        }
        if !self.config.has_known_files() {
            return self.run_program(personality, log);
        }
        self.data_path.check_is_not_converted()?;
        old_copy::finish_moving(&self.data_path)?;
        repair::settle_draft(&self.data_path)?;
        // A shadow can do without its logs, and a master will refuse damaged ones by itself.
        if let Err(error) = repair::trim_logs(&self.data_path, Depth::Unsynced) {
            say(format_args!("{error:#}"));
        }
        snapshots::take_or_warn(&self.data_path, 0);
        let attempt = format!("cannot put the change logs in {} in order", self.data_path.display());
        if personality == Personality::Master {
            rotation::gather(&self.data_path).context(attempt)?;
            return self.run_program(personality, log).inspect(|()| old_copy::note_loaded(&self.data_path));
        }
        rotation::close_log(&self.data_path).context(attempt)?;
        // Sessions are worth less than a running shadow.
        if let Err(error) = prepare_to_follow(self) {
            say(format_args!("{error:#}"));
        }
        let record = Record::before_start(&self.data_path);
        self.run_program(personality, log)?;
        if let (Some(record), Ok(Some(pid))) = (record, self.process())
            && let Err(error) = record.keep_for(&self.data_path, pid)
        {
            say(format_args!("cannot note the server's sessions in {}: {error}", self.data_path.display()));
        }
        Ok(())
    }

    /// The server stays in the foreground. If it detached itself it would close its log, and the command would not end
    /// before every child of the server had.
    fn run_program(&self, personality: Personality, log: Destination) -> Result<()> {
        let options: &[&str] = match personality {
            Personality::Shadow => &["initial-personality=shadow"],
            // Without auto-recovery it would start from its last dump, and lose every change since.
            Personality::Master => &["initial-personality=master", "auto-recovery", "defer-metadata-dump"],
        };
        let mut command = Command::new(self.program()?);
        command.args(["-d", "-c"]).arg(&self.config.path).args(["-o", "ha-cluster-managed"]);
        command.args(options.iter().flat_map(|option| ["-o", option])).arg("start");
        for variable in crate::config::HELPER_VARIABLES {
            command.env_remove(variable);
        }
        privileges::withhold_capabilities(&mut command);
        let address = self.config.client_address().or_else(|_| self.address())?;
        ensure!(
            Admin::connect(address, CONNECT_TIME).is_err(),
            "the server cannot start: another process listens on {address}"
        );
        let (log, writer) = ServerLog::open(log).context("cannot open a log for the server")?;
        let pid = child::detach(command, writer.as_fd()).context("cannot start a process for the server")?;
        drop(writer);
        let Some(exit) = self.await_listening(pid, address)? else { return Ok(()) };
        std::thread::sleep(EXIT_TIME);
        bail!("the server did not start ({exit}): {}", log.cause_of_failure())
    }

    /// Returns how the server has ended instead. One that gives up lets go of its lock, and may then hang as it exits.
    fn await_listening(&self, pid: Pid, address: SocketAddr) -> Result<Option<Exit>> {
        let started = sys::now();
        let mut deadline = started + self.patience();
        loop {
            if let Some(exit) = process::reap_child(pid) {
                return Ok(Some(exit));
            }
            if self.process()?.is_some() {
                deadline = sys::now() + EXIT_TIME;
                match Admin::connect(address, CONNECT_TIME) {
                    Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                    connected => {
                        return connected.map(|_| None).context(format!("cannot reach the server at {address}"));
                    }
                }
            } else if sys::now() >= deadline && !procfs::is_at_work(pid) {
                let _ = kill(pid, Signal::SIGKILL);
            }
            pause_since(started);
        }
    }
}

/// If a master answers, the shadow is about to download from it.
fn prepare_to_follow(server: &MetadataServer) -> Result<()> {
    let Some(sessions) = fetch_sessions(server)? else { return Ok(()) };
    old_dumps::make_room(&server.data_path, &server.config, Download::Due);
    replace_sessions(server, &sessions)
}

/// The master's file of sessions, if a master hands over a whole one in time.
fn fetch_sessions(server: &MetadataServer) -> Result<Option<Vec<u8>>> {
    let download = || -> Result<Vec<u8>> {
        let mut master = Admin::connect(server.config.master_replication_address()?, MASTER_CONNECT_TIME)?;
        master.remove_timeout()?;
        Ok(replication::download_sessions(&mut master)?)
    };
    let mut job = Job::default();
    job.start(c"uraft-look", || download().ok()).context("cannot fetch the master's sessions")?;
    let file = job.result_by(sys::now() + FETCH_TIME).flatten();
    job.kill();
    job.result_by(Time::NEVER);
    Ok(file)
}

fn replace_sessions(server: &MetadataServer, file: &[u8]) -> Result<()> {
    parse_sessions_file(file).context("cannot read the master's file of sessions, so this server keeps its own")?;
    let name = server.data_path.files().sessions;
    disk::replace(&server.data_path, name, file)
        .context(format!("cannot replace {name} in {}", server.data_path.display()))
}
