//! Starting the server from a service of its own.
//!
//! A server that the daemon's helper forked would sit in the daemon's control group and sandbox.
//! So where the `run-` verb runs, every start is handed to it.

use super::server_log::Destination;
use super::start::Personality;
use crate::config::Config;
use crate::config::is_sandboxed;
use crate::generations::LEILFS;
use crate::helper::output::say;
use crate::helper::server::MetadataServer;
use crate::node::Kind;
use crate::sys;
use crate::sys::notify::ServiceManager;
use crate::time::{Time, ms};
use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::low_level::pipe;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

const SOCKET_NAME: &str = ".leil-uraft-launcher";
const REQUESTS: [(u8, Personality); 2] = [(b's', Personality::Shadow), (b'm', Personality::Master)];
const STARTED: &str = "started";
const MAX_REPLY_BYTES: u64 = 4096;
const FOLDER_POLL_PERIOD: Duration = ms(1000);

/// The socket is in the data folder, which is what identifies a server. It is reached through
/// a descriptor, since a socket's path can't be as long as a folder's.
fn socket_path(server: &MetadataServer) -> io::Result<(File, PathBuf)> {
    let folder = File::open(&server.data_path)?;
    let path = format!("/proc/self/fd/{}/{SOCKET_NAME}", folder.as_raw_fd()).into();
    Ok((folder, path))
}

fn connect(server: &MetadataServer) -> io::Result<UnixStream> {
    socket_path(server).and_then(|(_folder, path)| UnixStream::connect(path))
}

fn listen(server: &MetadataServer) -> io::Result<UnixListener> {
    let (_folder, path) = socket_path(server)?;
    if server.has_lost_its_folder() {
        let cause = server.check_has_its_folder().err().map(|error| error.to_string());
        return Err(io::Error::other(cause.unwrap_or("it is not the folder that the server is using".to_owned())));
    }
    fs::remove_file(&path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map(|()| listener)
}

/// Starts a shadow for an operator, who knows whether an empty data folder is the right one.
pub fn start_anywhere(server: &MetadataServer) -> Result<()> {
    server.forget_lost_folder();
    start(server, Personality::Shadow)
}

pub fn start(server: &MetadataServer, personality: Personality) -> Result<()> {
    if server.has_lost_its_folder() {
        server.check_has_its_folder()?;
        bail!("the data folder {} is gone from under the running server", server.data_path.display());
    }
    let mut launcher = match connect(server) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            if is_sandboxed() {
                bail!(
                    "{}.service is not running or cannot use {}, and only it may start the server",
                    LEILFS.server_unit,
                    server.data_path.display()
                );
            }
            return server.start_here(personality, Destination::Nowhere);
        }
        connected => connected.context("cannot reach the unit that starts the server")?,
    };
    let request: Vec<_> = REQUESTS.iter().filter(|(_, wanted)| *wanted == personality).map(|(byte, _)| *byte).collect();
    let mut reply = String::new();
    let exchanged =
        launcher.write_all(&request).and_then(|()| launcher.take(MAX_REPLY_BYTES).read_to_string(&mut reply));
    match exchanged.context("the unit that starts the server is stopping").map(|_| reply.as_str())? {
        STARTED => Ok(()),
        "" => bail!("the unit that starts the server is stopping"),
        error => bail!("{error}"),
    }
}

pub fn serve(config: &Config) -> Result<()> {
    if config.kind() != Kind::Metadata || crate::helper::this_host::may_be_elector(config) {
        ServiceManager::from_environment().tell("READY=1\nSTATUS=this node runs no metadata server");
        return Ok(());
    }
    let current = || MetadataServer::new(&Config::load(config.path.as_deref(), &[]).unwrap_or_else(|_| config.clone()));
    let stop = on_signals(&[SIGTERM, SIGINT])?;
    let mut reload = on_signals(&[SIGHUP])?;
    let mut exits = on_signals(&[SIGCHLD])?;
    let mut server = current()?;
    // Whoever starts the unit knows whether an empty data folder is the right one.
    if matches!(server.process(), Ok(None)) {
        server.forget_lost_folder();
    }
    let mut listener = None;
    let mut has_explained = false;
    loop {
        if listener.is_none() {
            server = current()?;
            listener = open(&server, &mut has_explained)?;
        }
        let mut sources = vec![stop.as_fd(), reload.as_fd(), exits.as_fd()];
        sources.extend(listener.as_ref().map(AsFd::as_fd));
        let deadline = if listener.is_some() { Time::NEVER } else { sys::now() + FOLDER_POLL_PERIOD };
        match (&sys::wait_readable(&sources, deadline)[..], &listener) {
            ([true, ..], _) => break,
            ([_, true, ..], _) => {
                let _ = reload.read(&mut [0; 16]);
                server.reload().unwrap_or_else(|error| say(format_args!("{error:#}")));
            }
            ([_, _, true, ..], _) => {
                let _ = exits.read(&mut [0; 16]);
                while sys::process::reap().is_some() {}
            }
            ([_, _, _, true], Some(listener)) => {
                let _ = listener.accept().and_then(|(client, _)| answer(client, &current));
            }
            _ => {}
        }
    }
    // The socket stays until the server is gone, so that no helper starts one behind this one's back.
    server.stop()?;
    let _ = fs::remove_file(server.data_path.join(SOCKET_NAME));
    Ok(())
}

/// Listens, starts a shadow if no server runs, and reports the unit as started. `None` while the data disk is out of use.
/// The unit counts as started then too: the daemon's needs it, and a failed disk must not cost the cluster a vote.
fn open(server: &MetadataServer, has_explained: &mut bool) -> Result<Option<UnixListener>> {
    let folder = &server.data_path;
    let attempt = format!("cannot listen in {}", folder.display());
    if connect(server).is_ok() {
        bail!("{attempt}: another unit already starts this server");
    }
    let is_bare_mount_point =
        || fs::metadata(folder).is_ok_and(|found| found.uid() == 0) && !folder.metadata().exists();
    match listen(server) {
        Ok(listener) => {
            let started = match server.process() {
                Ok(None) => server.start_here(Personality::Shadow, Destination::Inherited),
                found => found.map(drop),
            };
            // The daemon retries, and says why this node can't lead meanwhile.
            started.unwrap_or_else(|error| say(format_args!("{error:#}")));
            ServiceManager::from_environment().tell("READY=1\nSTATUS=");
            return Ok(Some(listener));
        }
        // Only a new start of the unit can choose another user.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !is_bare_mount_point() => {
            bail!("{attempt}: {error}")
        }
        Err(_) if std::mem::replace(has_explained, true) => {}
        Err(error) => {
            say(format_args!("{attempt}: {error}; no server can start until the server's user can write there"));
            ServiceManager::from_environment().tell("READY=1\nSTATUS=waiting for a data folder that can be written");
        }
    }
    Ok(None)
}

fn answer(mut client: UnixStream, current: &dyn Fn() -> Result<MetadataServer>) -> io::Result<()> {
    let mut request = [0];
    client.set_read_timeout(Some(ms(1000)))?;
    client.read_exact(&mut request)?;
    // A promotion that was fenced while it queued must not start a master.
    let abandoned = sys::wait_readable(&[client.as_fd()], Time::ZERO)[0];
    let Some(&(_, personality)) = REQUESTS.iter().find(|(byte, _)| [*byte] == request && !abandoned) else {
        return Ok(());
    };
    let reply = match current().and_then(|server| server.start_here(personality, Destination::Inherited)) {
        Ok(()) => STARTED.to_owned(),
        Err(error) => format!("{error:#}"),
    };
    client.write_all(reply.as_bytes())
}

/// A socket that becomes readable when one of `signals` arrives.
fn on_signals(signals: &[i32]) -> Result<UnixStream> {
    let (reader, writer) = UnixStream::pair().context("cannot handle signals")?;
    for &signal in signals {
        writer.try_clone().and_then(|writer| pipe::register(signal, writer)).context("cannot handle signals")?;
    }
    Ok(reader)
}
