//! The local metadata server as a process: finding, starting and stopping it.

use super::admin::Admin;
use super::master_config::MasterConfig;
use super::output::say;
use super::probe::WhileAlive;
use super::repair::{self, Depth};
use super::reports::Chunkserver;
use super::sessions::{self, Record};
use super::snapshots::LogSnapshots;
use super::{disk, final_version, procfs, space};
use crate::config::Config;
use crate::sys::process::find_program;
use crate::sys::{self, notify, privileges};
use crate::time::ms;
use anyhow::{Context, Result, bail};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

pub const PROGRAM_NAMES: [&str; 2] = ["leil-master", "sfsmaster"];
/// The least time for which a server may be silent with no sign of work, whatever `URAFT_HANG_TIMEOUT` is.
const ADMIN_TIMEOUT: Duration = ms(10_000);
const DUMP_CHILD_POLL_PERIOD: Duration = ms(100);
const MASTER_TIMEOUT: Duration = ms(2000);
/// A stop that takes longer is explained.
const QUIET_WAIT: Duration = ms(2000);
/// The server sleeps this long after a dump that didn't fit.
const DUMP_RETRY_PERIOD: Duration = ms(10_000);
const MAX_MESSAGE_BYTES: u64 = 16384;
/// In `URAFT_RUN_DIR`: the data folder has gone from under a running server, and has not been seen since.
const LOST_FOLDER: &str = "data-folder-lost";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Personality {
    Shadow,
    Master,
}

pub struct MetadataServer {
    pub config: MasterConfig,
    pub data_path: PathBuf,
    pub host: String,
    pub port: u16,
    pub hang_timeout: Option<Duration>,
    /// Its disk hangs, so it is found and asked without that.
    pub avoids_disk: bool,
    pub(super) lost_folder: PathBuf,
}

impl MetadataServer {
    pub fn new(uraft: &Config) -> Result<MetadataServer> {
        let config = MasterConfig::find(uraft.path.as_deref())?;
        Ok(MetadataServer {
            data_path: config.data_path(),
            config,
            host: uraft.settings.local_master_address.0.clone(),
            port: uraft.settings.local_master_matocl_port.get(),
            hang_timeout: uraft.timing().hang_timeout,
            avoids_disk: false,
            lost_folder: Path::new(&uraft.settings.uraft_run_dir.0).join(LOST_FOLDER),
        })
    }

    pub fn program() -> Result<PathBuf> {
        find_program(&PROGRAM_NAMES).with_context(|| format!("found neither {} on PATH", PROGRAM_NAMES.join(" nor ")))
    }

    /// Its id is 0 if it is in another PID namespace.
    pub fn process(&self) -> Result<Option<Pid>> {
        match if self.avoids_disk { Ok(None) } else { disk::lock_holder(&self.data_path) } {
            Ok(Some(pid)) => Ok(Some(pid)),
            unlocked => self.process_by_name().map_or(unlocked, |pid| Ok(Some(pid))),
        }
    }

    /// Finds one whose lock file has gone with its folder, if a helper has started it.
    pub fn process_by_name(&self) -> Option<Pid> {
        procfs::find_server(&PROGRAM_NAMES, &self.config.path)
    }

    /// Takes note if so: a shadow would fill an empty mount point, on the wrong disk, and then be fit to lead.
    pub fn has_lost_its_folder(&self) -> bool {
        let is_locked = || disk::lock_holder(&self.data_path).map(|holder| holder.is_some());
        match is_locked() {
            Ok(true) => {
                self.forget_lost_folder();
                return false;
            }
            // The second test is for a server that has just started.
            Ok(false) if self.process_by_name().is_some() && is_locked().is_ok_and(|locked| !locked) => {
                let _ = File::create_new(&self.lost_folder);
                return true;
            }
            _ => {}
        }
        !self.data_path.is_dir() || (self.lost_folder.exists() && !self.data_path.join(disk::METADATA).exists())
    }

    pub fn forget_lost_folder(&self) {
        let _ = fs::remove_file(&self.lost_folder);
    }

    /// Whether the change log in the data folder has all that the server has done.
    pub fn keeps_its_log(&self) -> bool {
        !self.avoids_disk
            && !self.has_lost_its_folder()
            && !self.lost_folder.exists()
            && !space::is_full(&self.data_path)
    }

    /// Like [`MetadataServer::process`], but not one that is past running again.
    pub fn living_process(&self) -> Result<Option<Pid>> {
        Ok(self.process()?.filter(|&pid| !procfs::is_dying(pid)))
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(SocketAddr::new(sys::resolve::resolve(&self.host)?, self.port))
    }

    /// Clients use one port, whichever server is master.
    pub fn master_address(&self) -> Result<SocketAddr> {
        Ok(SocketAddr::new(sys::resolve::resolve(self.config.master_host())?, self.port))
    }

    /// Those that are connected to the master, wherever it runs.
    pub fn chunkservers(&self) -> Result<Vec<Chunkserver>> {
        let address = self.master_address()?;
        let master = Admin::connect(address, MASTER_TIMEOUT).context(format!("no master answers at {address}"))?;
        Ok(self.log_in_on(master)?.chunkservers()?)
    }

    /// The connection waits out a stall, for as long as the server is seen to work.
    pub fn connect(&self) -> Result<Admin<WhileAlive>> {
        let limit = self.hang_timeout.unwrap_or_default().max(ADMIN_TIMEOUT);
        let Admin(stream) = Admin::connect(self.address()?, limit)
            .context(format!("cannot reach the server at {}:{}", self.host, self.port))?;
        let process = self.process().ok().flatten();
        Ok(Admin(WhileAlive { stream, process, limit, folder: (!self.avoids_disk).then(|| self.data_path.clone()) }))
    }

    pub fn log_in(&self) -> Result<Admin<WhileAlive>> {
        self.log_in_on(self.connect()?)
    }

    fn log_in_on<S: Read + Write>(&self, mut admin: Admin<S>) -> Result<Admin<S>> {
        let password = self.config.password()?;
        admin.log_in(password).context(format!("cannot log in as {} says", self.config.path.display()))?;
        Ok(admin)
    }

    pub fn version(&self) -> Result<u64> {
        match self.connect()?.status().context("cannot get the server's status")?.version {
            0 => self.query_disk()?.finish(),
            version => Ok(version),
        }
    }

    pub fn query_disk(&self) -> Result<disk::VersionQuery> {
        repair::trim_logs(&self.data_path, Depth::LastLine)?;
        disk::VersionQuery::start(&self.data_path)
    }

    /// Returns once the server listens, which for a master is after it has loaded its metadata.
    pub fn start_here(&self, personality: Personality) -> Result<()> {
        super::old_copy::finish_moving(&self.data_path)?;
        repair::remove_unused_draft(&self.data_path)?;
        // A shadow can do without its logs, and a master will refuse damaged ones by itself.
        if let Err(error) = repair::trim_logs(&self.data_path, Depth::Unsynced) {
            say(format_args!("{error:#}"));
        }
        let is_stopped = self.process()?.is_none();
        if is_stopped {
            final_version::enforce(&self.data_path).context("cannot drop the changes logged after the last stop")?;
        }
        if let Err(error) = LogSnapshots::lock(&self.data_path).and_then(|snapshots| snapshots.take(0)) {
            say(format_args!("cannot keep hold of the change logs in {}: {error}", self.data_path.display()));
        }
        if personality == Personality::Master {
            return self.run_program(personality);
        }
        if is_stopped {
            let attempt = format!("cannot close the change log in {}", self.data_path.display());
            super::rotation::close_log(&self.data_path).context(attempt)?;
        }
        // Sessions are worth less than a running shadow.
        if let Err(error) = sessions::fetch(self) {
            say(format_args!("{error:#}"));
        }
        let record = Record::before_start(&self.data_path);
        self.run_program(personality)?;
        if let (Some(record), Ok(Some(pid))) = (record, self.process())
            && let Err(error) = record.keep_for(&self.data_path, pid)
        {
            say(format_args!("cannot note the server's sessions in {}: {error}", self.data_path.display()));
        }
        Ok(())
    }

    fn run_program(&self, personality: Personality) -> Result<()> {
        let options: &[&str] = match personality {
            Personality::Shadow => &["initial-personality=shadow"],
            // Without auto-recovery it would start from its last dump, and lose every change since.
            Personality::Master => &["initial-personality=master", "auto-recovery", "defer-metadata-dump"],
        };
        let mut command = Command::new(MetadataServer::program()?);
        command.arg("-c").arg(&self.config.path).args(["-o", "ha-cluster-managed"]);
        command.args(options.iter().flat_map(|option| ["-o", option])).arg("start");
        for variable in notify::VARIABLES.into_iter().chain(crate::config::HELPER_VARIABLES) {
            command.env_remove(variable);
        }
        // A file and not a pipe, since the server may keep it open for good.
        let mut messages = File::from(memfd_create(c"messages", MFdFlags::MFD_CLOEXEC).context("cannot make a file")?);
        let writer = || messages.try_clone().context("cannot make a file");
        command.stdin(Stdio::null()).stdout(writer()?).stderr(writer()?);
        privileges::withhold_capabilities(&mut command);
        let status = command.status().context(format!("cannot run {}", command.get_program().display()))?;
        if status.success() {
            return Ok(());
        }
        let mut bytes = Vec::new();
        let _ = messages.rewind().and_then(|()| messages.take(MAX_MESSAGE_BYTES).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let last_lines: Vec<_> = text.lines().rev().take(3).collect();
        bail!("the server did not start ({status}): {}", last_lines.into_iter().rev().collect::<Vec<_>>().join("; "))
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        match self.process()? {
            Some(pid) if pid.as_raw() == 0 => bail!("the server runs in another PID namespace, out of reach"),
            Some(pid) => match kill(pid, signal) {
                Err(nix::errno::Errno::ESRCH) => Ok(()),
                result => result.context(format!("cannot signal the server, process {pid}")),
            },
            None => Ok(()),
        }
    }

    pub fn reload(&self) -> Result<()> {
        self.process()?.context("the server is not running")?;
        self.signal(Signal::SIGHUP)
    }

    /// The process may outlast this, but will acknowledge nothing more.
    pub fn kill(&self) -> Result<()> {
        self.signal(Signal::SIGKILL)
    }

    /// Also stops a server that someone else starts meanwhile.
    pub fn stop(&self) -> Result<()> {
        let started = sys::now();
        let mut has_explained = false;
        // Once the server has gone, nothing shows that it ran in another folder.
        self.has_lost_its_folder();
        loop {
            if let Some(pid) = self.process()? {
                self.signal(Signal::SIGTERM)?;
                self.await_exit_or(pid, || false)?;
            } else if self.has_left_a_child() {
                if sys::now().since(started) >= QUIET_WAIT && !std::mem::replace(&mut has_explained, true) {
                    say("waiting for a child of the stopped server to finish its dump");
                }
                std::thread::sleep(DUMP_CHILD_POLL_PERIOD);
            } else {
                return Ok(());
            }
        }
    }

    /// A child that writes a dump can outlive the server. It holds the ports until it has freed its memory, so that
    /// no other server can start.
    fn has_left_a_child(&self) -> bool {
        let is_listening = |address| {
            let connected = Admin::connect(address, DUMP_CHILD_POLL_PERIOD);
            connected.err().is_none_or(|error| error.kind() == ErrorKind::TimedOut)
        };
        self.address().is_ok_and(is_listening)
            && procfs::may_run_in(&self.data_path, [PROGRAM_NAMES, disk::RESTORE_NAMES].as_flattened())
    }

    /// A dump may take any time. Only a server that does nothing at all is killed, which loses
    /// nothing if its change log is on disk. On a full disk it may not be.
    pub fn await_exit_or(&self, pid: Pid, mut is_enough: impl FnMut() -> bool) -> Result<()> {
        let started = sys::now();
        let mut last_activity = None;
        let mut active_at = started;
        let mut explained = Vec::new();
        while self.process()? == Some(pid) && !is_enough() {
            let now = sys::now();
            let activity = procfs::cpu_ticks_unless_in_io(pid);
            if !space::has_room_for_dump(&self.data_path) {
                active_at = now + DUMP_RETRY_PERIOD;
            } else if activity.is_none() || activity != last_activity {
                last_activity = activity;
                active_at = active_at.max(now);
            } else if self.hang_timeout.is_some_and(|timeout| now.since(active_at) >= timeout) {
                say("the server has done nothing for URAFT_HANG_TIMEOUT; killing it");
                self.signal(Signal::SIGKILL)?;
                active_at = now;
            }
            if now.since(started) >= QUIET_WAIT
                && let cause = self.cause_of_slow_stop()
                && !explained.contains(&cause)
            {
                say(format_args!("waiting for the server, process {pid}, to stop: {cause}"));
                explained.push(cause);
            }
            std::thread::sleep((now.since(started) / 32).clamp(Duration::from_micros(500), ms(100)));
        }
        Ok(())
    }

    fn cause_of_slow_stop(&self) -> String {
        let folder = self.data_path.display();
        if !space::has_room_for_dump(&self.data_path) {
            format!("{folder} is full or read-only, and the server keeps trying to write its metadata; make room there")
        } else if self.data_path.join(disk::DRAFT).exists() {
            format!("it is writing its metadata in {folder}")
        } else {
            "it is closing connections, about to retry its dump, freeing memory, or stuck".to_owned()
        }
    }
}
