//! The local metadata server: finding it, and asking it things.

use super::datadir::data_folder::DataFolder;
use super::datadir::repair::{self, Depth};
use super::datadir::{changelog, locks, mount, space};
use super::installation;
use super::master_config::MasterConfig;
use super::output::say;
use super::process::probe::WhileAlive;
use super::process::procfs;
use super::process::version_query::VersionQuery;
use super::protocol::admin::Admin;
use super::protocol::reports::Chunkserver;
use crate::config::Config;
use crate::generations::ALL;
use crate::node::Kind;
use crate::sys;
use crate::time::ms;
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The least time for which a server may be silent with no sign of work, whatever `URAFT_HANG_TIMEOUT` is.
const ADMIN_TIMEOUT: Duration = ms(10_000);
const MASTER_TIMEOUT: Duration = ms(2000);
/// In `URAFT_RUN_DIR`: the data folder has gone from under a running server, and has not been seen since.
const LOST_FOLDER: &str = "data-folder-lost";

pub struct MetadataServer {
    pub config: MasterConfig,
    pub data_path: DataFolder,
    pub host: String,
    pub port: u16,
    pub hang_timeout: Option<Duration>,
    /// Its disk hangs, so it is found and asked without that.
    pub avoids_disk: bool,
    pub(super) lost_folder: PathBuf,
    pub mount_note: PathBuf,
}

impl MetadataServer {
    pub fn new(uraft: &Config) -> Result<MetadataServer> {
        MetadataServer::with_file(uraft, MasterConfig::find(uraft.path.as_deref())?)
    }

    pub fn with_file(uraft: &Config, config: MasterConfig) -> Result<MetadataServer> {
        Ok(MetadataServer {
            data_path: DataFolder::choose(config.generation, &config.data_folders())
                .with_context(|| config.path.display().to_string())?,
            host: uraft.settings.local_master_address.0.clone(),
            port: if uraft.names_server_port {
                uraft.settings.local_master_matocl_port.get()
            } else {
                config.client_port()?
            },
            config,
            hang_timeout: uraft.timing().hang_timeout,
            avoids_disk: false,
            lost_folder: Path::new(&uraft.settings.uraft_run_dir.0).join(LOST_FOLDER),
            mount_note: Path::new(&uraft.settings.uraft_state_dir.0).join(mount::NOTE),
        })
    }

    /// For a verb that works on its files.
    pub fn with_files(uraft: &Config) -> Result<MetadataServer> {
        ensure!(uraft.kind() != Kind::Elector, "this node is an elector, and has no metadata");
        let server = MetadataServer::new(uraft)?;
        server.check_files().map(|()| server)
    }

    pub fn program(&self) -> Result<PathBuf> {
        installation::program(self.config.generation, |generation| generation.server)
    }

    /// Fails if the server would turn to another folder once this one held no metadata.
    pub fn check_stays_in_folder(&self) -> Result<()> {
        let folder = self.data_path.display();
        match self.data_path.successor(&self.config.data_folders()) {
            Some(other) => bail!(
                "the server uses {folder} only while it holds metadata, and would then turn to {}; set DATA_PATH to the first, and keep no metadata in the second",
                other.display()
            ),
            None => Ok(()),
        }
    }

    /// Its id is 0 if it is in another PID namespace.
    pub fn process(&self) -> Result<Option<Pid>> {
        match if self.avoids_disk { Ok(None) } else { locks::lock_holder(&self.data_path) } {
            Ok(Some(pid)) => Ok(Some(pid)),
            unlocked => self.process_by_name().map_or(unlocked, |pid| Ok(Some(pid))),
        }
    }

    /// Finds one whose lock file has gone with its folder, if a helper has started it.
    pub fn process_by_name(&self) -> Option<Pid> {
        procfs::find_server(&ALL.map(|generation| generation.server), &self.config.path)
    }

    /// Whether the data folder was unmounted or moved under the server. If so, that is noted for later calls, since a
    /// new shadow would fill the empty mount point, on the wrong disk, and then be fit to lead.
    pub fn has_lost_its_folder(&self) -> bool {
        let is_locked = || locks::lock_holder(&self.data_path).map(|holder| holder.is_some());
        match is_locked() {
            Ok(true) => {
                let _ = fs::remove_file(&self.lost_folder);
                return false;
            }
            // The second test is for a server that has just started.
            Ok(false) if self.process_by_name().is_some() && is_locked().is_ok_and(|locked| !locked) => {
                let _ = File::create_new(&self.lost_folder);
                return true;
            }
            _ => {}
        }
        self.check_has_its_folder().is_err()
    }

    /// For a server that is not running.
    pub fn check_has_its_folder(&self) -> Result<()> {
        let folder = self.data_path.display();
        ensure!(
            self.data_path.is_dir() && (self.data_path.metadata().exists() || !self.lost_folder.exists()),
            "the data folder {folder} is gone; put it back, or restart the server by hand to fill a new one from the master"
        );
        let Some(mount_point) = mount::missing(&self.mount_note, &self.data_path) else { return Ok(()) };
        bail!(
            "{}, which had the data folder, is no longer a mount point; mount the disk, or if the change is meant, remove {}",
            mount_point.display(),
            self.mount_note.display()
        )
    }

    /// For an operator who starts the server after it has lost its folder, and so knows of that.
    pub fn forget_lost_folder(&self) {
        if fs::remove_file(&self.lost_folder).is_ok() {
            let _ = fs::remove_file(&self.mount_note);
        }
    }

    /// Fails if the files in the data folder can't be read, or would be misread.
    pub fn check_files(&self) -> Result<()> {
        self.config.check_backend().and_then(|()| self.data_path.check_is_readable())
    }

    /// Whether the change log in the data folder has all that the server has done.
    pub fn keeps_its_log(&self) -> bool {
        !self.avoids_disk
            && self.check_files().is_ok()
            && !self.has_lost_its_folder()
            && !self.lost_folder.exists()
            && !space::is_full(&self.data_path)
    }

    /// Where that log ends. `None` if it may lack changes, as one does that ends before the version it has `reached`.
    pub fn logged_version(&self, reached: u64) -> Option<u64> {
        let logged = self.keeps_its_log().then(|| changelog::version(&self.data_path))?.ok()?;
        // A few dumps with no change between them leave no log.
        Some(logged.unwrap_or(reached)).filter(|&logged| logged >= reached)
    }

    /// Like [`MetadataServer::process`], but not one that is past running again.
    pub fn living_process(&self) -> Result<Option<Pid>> {
        Ok(self.process()?.filter(|&pid| !procfs::is_dying(pid)))
    }

    pub fn address(&self) -> Result<SocketAddr> {
        sys::resolve::address(&self.host, self.port)
    }

    /// Clients use one port, whichever server is master.
    pub fn master_address(&self) -> Result<SocketAddr> {
        sys::resolve::address(self.config.master_host(), self.port)
    }

    /// Those that are connected to the master, wherever it runs.
    pub fn chunkservers(&self) -> Result<Vec<Chunkserver>> {
        let generation = self.config.generation;
        ensure!(
            generation.tells_settings,
            "{} does not tell them; failovers are quickest with MASTER_RECONNECTION_DELAY = 1 in {}",
            generation.name,
            generation.chunkserver_config
        );
        let address = self.master_address()?;
        let master = Admin::connect(address, MASTER_TIMEOUT).context(format!("no master answers at {address}"))?;
        Ok(self.log_in_on(master)?.chunkservers()?)
    }

    /// For how long one of the server's processes may show no sign of work.
    pub fn patience(&self) -> Duration {
        self.hang_timeout.unwrap_or_default().max(ADMIN_TIMEOUT)
    }

    /// The connection waits out a stall, for as long as the server is seen to work.
    pub fn connect(&self) -> Result<Admin<WhileAlive>> {
        let limit = self.patience();
        let Admin(stream) = Admin::connect(self.address()?, limit)
            .context(format!("cannot reach the server at {}:{}", self.host, self.port))?;
        let process = self.process().ok().flatten();
        Ok(Admin(WhileAlive { stream, process, limit, folder: (!self.avoids_disk).then(|| self.data_path.clone()) }))
    }

    pub fn log_in(&self) -> Result<Admin<WhileAlive>> {
        self.log_in_on(self.connect()?)
    }

    pub fn log_in_on<S: Read + Write>(&self, mut admin: Admin<S>) -> Result<Admin<S>> {
        let password = self.config.password()?;
        admin.log_in(password).context(format!("cannot log in as {} says", self.config.path.display()))?;
        Ok(admin)
    }

    pub fn version(&self) -> Result<u64> {
        match self.connect()?.status().context("cannot get the server's status")?.version {
            0 => self.query_disk()?.finish().inspect(|&version| self.explain_if_unreadable(version)),
            version => Ok(version),
        }
    }

    /// The restore tool gives the same version for a copy that it can't read as for none.
    pub fn explain_if_unreadable(&self, version_on_disk: u64) {
        if version_on_disk == 0 && self.data_path.may_hold_a_copy() {
            say(format_args!(
                "the server's restore tool cannot read {} or its change logs, so what this node's copy holds is unknown",
                self.data_path.metadata().display()
            ));
        }
    }

    pub fn query_disk(&self) -> Result<VersionQuery> {
        self.check_files()?;
        repair::trim_logs(&self.data_path, Depth::LastLine)?;
        VersionQuery::start(&self.data_path)
    }
}
