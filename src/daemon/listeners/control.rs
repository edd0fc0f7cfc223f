//! The control socket's connections. Anyone may look; only root and the daemon's user may act.

use super::listener::Socket;
use crate::control::{Request, Response, line};
use crate::daemon::reactor::{Reactor, Source};
use mio::Interest;
use mio::net::{UnixListener, UnixStream};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// For trusted users and for others separately, so that the others can't lock an operator out.
const MAX_CLIENTS: usize = 32;
const MAX_ACCEPTS_PER_TURN: usize = 16;
const MAX_REQUEST_BYTES: usize = 512;
/// Beyond the socket's own buffer. A client that falls further behind is disconnected.
const MAX_UNSENT_BYTES: usize = 32768;

pub type ClientId = u64;

struct Client {
    id: ClientId,
    stream: UnixStream,
    trusted: bool,
    wants_events: bool,
    received: Vec<u8>,
    unsent: Vec<u8>,
    broken: bool,
}

#[derive(Default)]
pub struct Control {
    listener: Socket<(UnixListener, PathBuf)>,
    clients: Vec<Client>,
    last_id: ClientId,
}

impl Control {
    /// The caller has locked the folder, so a socket that is already there is a leftover.
    pub fn open(&mut self, reactor: &Reactor, path: &Path) {
        self.listener.open(format_args!("the control socket {}", path.display()), || {
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            reactor.watch(&listener, Source::Control, Interest::READABLE)?;
            Ok((listener, path.to_owned()))
        });
    }

    pub fn trouble(&self) -> Option<&String> {
        self.listener.trouble()
    }

    /// At most one request from each client.
    pub fn requests(&mut self, reactor: &mut Reactor) -> Vec<(ClientId, Request)> {
        self.clients.retain(|client| !client.broken);
        self.accept(reactor);
        let requests: Vec<_> =
            self.clients.iter_mut().filter_map(|client| Some((client.id, client.next_request()?))).collect();
        if !requests.is_empty() || self.clients.iter().any(|client| client.broken) {
            reactor.revisit(Source::Control);
        }
        requests
    }

    fn accept(&mut self, reactor: &mut Reactor) {
        let Some((listener, _)) = self.listener.get() else { return };
        for _ in 0..MAX_ACCEPTS_PER_TURN {
            let Ok((stream, _)) = listener.accept() else { return };
            let user = getsockopt(&stream, PeerCredentials).map(|credentials| credentials.uid());
            let trusted = user.is_ok_and(|user| user == 0 || user == nix::unistd::geteuid().as_raw());
            self.last_id += 1;

            let mut client = Client {
                id: self.last_id,
                stream,
                trusted,
                wants_events: false,
                received: Vec::new(),
                unsent: Vec::new(),
                broken: false,
            };
            if self.clients.iter().filter(|other| other.trusted == trusted).count() == MAX_CLIENTS {
                client
                    .refuse(&format!("the daemon already has {MAX_CLIENTS} clients; end an 'events' or 'run' command"));
            } else if reactor.watch(&client.stream, Source::Control, Interest::READABLE | Interest::WRITABLE).is_ok() {
                self.clients.push(client);
            }
        }
        reactor.revisit(Source::Control);
    }

    /// False if the client is gone.
    pub fn send(&mut self, id: ClientId, response: &Response) -> bool {
        let client = self.clients.iter_mut().find(|client| client.id == id);
        client.is_some_and(|client| client.send(&line(response)))
    }

    pub fn is_connected(&self, id: ClientId) -> bool {
        self.clients.iter().any(|client| client.id == id && !client.broken)
    }

    pub fn subscribe(&mut self, id: ClientId) {
        if let Some(client) = self.clients.iter_mut().find(|client| client.id == id) {
            client.wants_events = true;
        }
    }

    pub fn has_subscribers(&self) -> bool {
        self.clients.iter().any(|client| client.wants_events)
    }

    pub fn publish(&mut self, response: &Response) {
        let bytes = line(response);
        self.clients.retain_mut(|client| !client.wants_events || client.send(&bytes));
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if let Some((_, path)) = self.listener.get() {
            let _ = fs::remove_file(path);
        }
    }
}

impl Client {
    fn next_request(&mut self) -> Option<Request> {
        self.send(&[]);
        let end = loop {
            if let Some(end) = self.received.iter().position(|&byte| byte == b'\n') {
                break end;
            } else if self.received.len() > MAX_REQUEST_BYTES {
                return self.refuse("the request is too long");
            }
            let mut buffer = [0; MAX_REQUEST_BYTES];
            match self.stream.read(&mut buffer) {
                Ok(count @ 1..) => self.received.extend(&buffer[..count]),
                result => {
                    self.broken |= !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
                    return None;
                }
            }
        };
        let text: Vec<_> = self.received.drain(..=end).collect();
        match serde_json::from_slice::<Request>(&text) {
            Ok(request) if self.trusted || request.is_read_only() => Some(request),
            Ok(_) => self.refuse("only root and the daemon's own user may do that; try sudo"),
            Err(error) => self.refuse(&format!(
                "the daemon does not understand the request ({error}); restart it if it was upgraded"
            )),
        }
    }

    fn refuse(&mut self, why: &str) -> Option<Request> {
        self.send(&line(&Response::Refused(why.to_owned())));
        self.broken = true;
        None
    }

    fn send(&mut self, bytes: &[u8]) -> bool {
        self.broken |= self.unsent.len() > MAX_UNSENT_BYTES;
        if !self.broken {
            self.unsent.extend(bytes);
        }
        while !self.unsent.is_empty() && !self.broken {
            match self.stream.write(&self.unsent) {
                Ok(count) => {
                    self.unsent.drain(..count);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.broken = true,
            }
        }
        !self.broken
    }
}
