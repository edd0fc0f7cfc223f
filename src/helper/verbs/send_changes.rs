//! The `send-changes` verb: standing in for a dead master, just far enough to give shadows the end of its log.

use super::addresses;
use crate::address::ClientHold;
use crate::config::Config;
use crate::helper::datadir::changelog::History;
use crate::helper::datadir::disk::NEW_FILESYSTEM;
use crate::helper::output::say;
use crate::helper::protocol::replication::{Registration, change_frame};
use crate::helper::server::MetadataServer;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

/// Twice the most members. Beyond that, a new connection takes the place of one that is not being fed.
const MAX_CONNECTIONS: usize = 64;
/// How far back a shadow may be: about a million changes.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// Each connection's buffer holds this much, and at most one change more.
const BATCH_BYTES: usize = 64 << 10;
/// For a killed server to let go of its port, where the kernel can't take it away.
const PORT_WAIT: Duration = ms(3000);
/// A shadow that is still taking changes when the time is up gets this long for each batch.
const FEEDING_WAIT: Duration = ms(2000);
const MAX_MESSAGES: usize = 100;

/// Returns the version that a shadow has once it has been served.
pub fn run(config: &Config, until: Time) -> Result<u64> {
    let server = MetadataServer::with_files(config)?;
    let folder = server.data_path.display();
    if server.living_process()?.is_some() && !server.keeps_its_log() {
        bail!("{folder} is full, read-only or gone, so the last changes may be only in memory");
    }
    // A setting that is wrong must not cost the server.
    server.config.replication_address()?;
    // The daemon has given the server up, and must not have to wait for a hung one before it can start another.
    if !addresses::has_guard() {
        check_shadows_are_plain(&server)?;
    }
    let _hold = hold_chunkservers(config, &server)
        .inspect_err(|error| say(format_args!("chunkservers may be slower to reconnect: {error:#}")));
    server.kill()?;
    let mut backlog = Backlog::open(History::of(&server.data_path))
        .context(format!("cannot read the change logs in {folder}"))?
        .with_context(|| format!("the change logs in {folder} hold no change to send"))?;
    offer(config, &server, &mut backlog, until).map(|()| backlog.end())
}

/// One that is refused waits for its whole reconnection delay. One that gets no answer tries again in a second.
fn hold_chunkservers(config: &Config, server: &MetadataServer) -> Result<ClientHold> {
    addresses::hold_clients(config, server.config.chunkservers_address()?.port())
}

/// They are taken to have this server's settings, as any that may become master must.
fn check_shadows_are_plain(server: &MetadataServer) -> Result<()> {
    let file = server.config.path.display();
    ensure!(
        !server.config.uses_tls(),
        "{file} has TLS_CERT_FILE, so the shadows would ask for TLS, which this helper does not speak"
    );
    Ok(())
}

/// Call once the server has been killed.
pub fn offer(config: &Config, server: &MetadataServer, backlog: &mut Backlog, until: Time) -> Result<()> {
    check_shadows_are_plain(server)?;
    let address = server.config.replication_address()?;
    // The server keeps its sockets until it has freed its memory, and so does a child that is writing its dump. A shadow
    // that still has its old connection would not come.
    addresses::close_port(config, address.port());
    let listener = listen(address).context(format!("cannot listen for shadows on {address}"))?;
    serve(&listener, backlog, until).context("cannot serve the shadows")
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let deadline = sys::now() + PORT_WAIT;
    loop {
        match TcpListener::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && sys::now() < deadline => std::thread::sleep(ms(2)),
            bound => return bound.and_then(|listener| listener.set_nonblocking(true).map(|()| listener)),
        }
    }
}

fn serve(listener: &TcpListener, backlog: &mut Backlog, until: Time) -> io::Result<()> {
    let mut connections: Vec<Connection> = Vec::new();
    let mut messages = Vec::new();
    let mut deadline = until;
    while sys::now() < deadline {
        let before = progress(&connections);
        let mut polled = vec![PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        polled.extend(connections.iter().map(Connection::interest));
        // An interruption is just an early wake-up.
        let _ = poll(&mut polled, PollTimeout::try_from(deadline.since(sys::now())).unwrap_or(PollTimeout::MAX));
        // Shadows come again every second, and the log needs to hear of each just once.
        let mut tell = |message: String| {
            if messages.len() < MAX_MESSAGES && !messages.contains(&message) {
                say(&message);
                messages.push(message);
            }
        };
        connections.retain_mut(|connection| match connection.advance(backlog, &mut tell) {
            Ok(stays_open) => stays_open,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        });
        match progress(&connections) {
            0 => deadline = until,
            now if now != before => deadline = until.max(sys::now() + FEEDING_WAIT),
            _ => {}
        }
        let Ok((stream, peer)) = listener.accept() else { continue };
        stream.set_nonblocking(true)?;
        if connections.len() == MAX_CONNECTIONS {
            let Some(oldest_idle) = connections.iter().position(|connection| !connection.is_fed()) else { continue };
            connections.remove(oldest_idle);
        }
        connections.push(Connection { stream, peer, stage: Stage::Registering(Vec::new()) });
    }
    Ok(())
}

/// Zero if no shadow is being fed.
fn progress(connections: &[Connection]) -> u64 {
    let next = |connection: &Connection| if let Stage::Feeding { next, .. } = connection.stage { next } else { 0 };
    connections.iter().map(next).fold(0, u64::wrapping_add)
}

/// The end of the log as frames, with no gap. It is read backwards, as far as a shadow has asked.
pub struct Backlog {
    /// `None` once nothing earlier can be added.
    history: Option<History>,
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
    /// The number of the first frame's change.
    first: u64,
}

impl Backlog {
    fn open(mut history: History) -> io::Result<Option<Backlog>> {
        let Some(last) = history.previous()? else { return Ok(None) };
        let frame = change_frame(last.number, last.text());
        Ok(Some(Backlog { history: Some(history), bytes: frame.len(), frames: [frame].into(), first: last.number }))
    }

    /// For changes that are in no log.
    pub fn empty_at(version: u64) -> Backlog {
        Backlog { history: None, frames: VecDeque::new(), bytes: 0, first: version }
    }

    /// False if it is not the next change, or there is no room for it.
    pub fn push(&mut self, number: u64, frame: Vec<u8>) -> bool {
        let fits = number == self.end() && self.bytes < MAX_BACKLOG_BYTES;
        if fits {
            self.bytes += frame.len();
            self.frames.push_back(frame);
        }
        fits
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// The version of a shadow that has it all.
    pub fn end(&self) -> u64 {
        self.first + self.frames.len() as u64
    }

    /// Whether a shadow at `version` can continue from it.
    fn reach(&mut self, version: u64) -> bool {
        while version < self.first
            && let Some(history) = &mut self.history
        {
            match history.previous().inspect_err(|error| say(format_args!("cannot read the change logs: {error}"))) {
                Ok(Some(change)) if change.number + 1 == self.first && self.bytes < MAX_BACKLOG_BYTES => {
                    let frame = change_frame(change.number, change.text());
                    self.bytes += frame.len();
                    self.frames.push_front(frame);
                    self.first = change.number;
                }
                _ => self.history = None,
            }
        }
        (self.first..=self.end()).contains(&version)
    }

    fn frame(&self, number: u64) -> Option<&Vec<u8>> {
        self.frames.get(usize::try_from(number.checked_sub(self.first)?).ok()?)
    }
}

struct Connection {
    stream: TcpStream,
    peer: SocketAddr,
    stage: Stage,
}

enum Stage {
    Registering(Vec<u8>),
    Feeding {
        next: u64,
        unsent: Vec<u8>,
    },
    /// The shadow closes it, once it has read everything. Closing it here could reset it, and a shadow
    /// discards what it has yet to read of a connection that is reset.
    Closing,
}

impl Connection {
    fn is_fed(&self) -> bool {
        matches!(self.stage, Stage::Feeding { .. })
    }

    fn interest(&self) -> PollFd<'_> {
        PollFd::new(self.stream.as_fd(), if self.is_fed() { PollFlags::POLLOUT } else { PollFlags::POLLIN })
    }

    /// Reads or writes once, so that no connection holds up another. Returns whether it stays open.
    fn advance(&mut self, backlog: &mut Backlog, tell: &mut impl FnMut(String)) -> io::Result<bool> {
        let mut input = [0; 1024];
        match &mut self.stage {
            Stage::Registering(received) => {
                let length = self.stream.read(&mut input[..Registration::BYTES - received.len()])?;
                received.extend(&input[..length]);
                if let Some(request) = Registration::other_request(received) {
                    tell(format!(
                        "{} gets no changes: it asks for {request}, which this helper does not speak",
                        self.peer.ip()
                    ));
                    return Ok(false);
                }
                if received.len() < Registration::BYTES {
                    return Ok(length > 0);
                }
                let Some(registration) = Registration::parse(received) else { return Ok(false) };
                let (shadow, version, end) = (self.peer.ip(), registration.version, backlog.end());
                // A shadow that gets no reply keeps what it has, and tries again. One that has yet to see a change
                // starts a download whatever the reply, and would log these changes without applying them.
                if version <= NEW_FILESYSTEM || !backlog.reach(version) {
                    tell(format!("{shadow} is at version {version}, and cannot continue from the change logs"));
                    return Ok(false);
                }
                if version < end {
                    tell(format!("sending {shadow} the changes from version {version} to {end}"));
                }
                self.stream.set_nodelay(true)?;
                self.stage = Stage::Feeding { next: version, unsent: registration.acceptance() };
            }
            Stage::Feeding { next, unsent } => {
                while unsent.len() < BATCH_BYTES
                    && let Some(frame) = backlog.frame(*next)
                {
                    unsent.extend(frame);
                    *next += 1;
                }
                let length = self.stream.write(unsent)?;
                unsent.drain(..length);
                // With no connection left to this host, the shadow finds the new master at its next try.
                if unsent.is_empty() && *next == backlog.end() {
                    self.stream.shutdown(Shutdown::Write)?;
                    self.stage = Stage::Closing;
                }
            }
            Stage::Closing => return Ok(self.stream.read(&mut input)? > 0),
        }
        Ok(true)
    }
}
