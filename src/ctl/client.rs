//! A connection to the local daemon.

use super::outcome::Failure;
use super::target::Source;
use crate::config::Endpoint;
use crate::control::{Request, Response, line};
use crate::node::NodeId;
use crate::report::Snapshot;
use crate::sys;
use crate::time::{Time, ms};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

pub const ANSWER_TIME: Duration = ms(5000);
const MAX_RESPONSE_BYTES: u64 = 1 << 20;
pub const POLL_PERIOD: Duration = ms(20);

pub struct Client {
    stream: BufReader<UnixStream>,
    answer_time: Duration,
}

fn gone() -> Failure {
    Failure::NoDaemon("the daemon closed the connection: it has stopped, or this command read too slowly".to_owned())
}

impl Client {
    pub fn connect(path: &Path) -> Result<Client, Failure> {
        let stream =
            UnixStream::connect(path).and_then(|stream| stream.set_read_timeout(Some(ANSWER_TIME)).map(|()| stream));
        stream.map(|stream| Client { stream: BufReader::new(stream), answer_time: ANSWER_TIME }).map_err(|error| {
            Failure::NoDaemon(format!(
                "cannot reach the daemon at {}: {error}; is it running, with this configuration?",
                path.display()
            ))
        })
    }

    /// With another limit on the wait for each answer.
    pub fn within(self, answer_time: Duration) -> Client {
        Client { answer_time, ..self }
    }

    pub fn daemon_pid(&self) -> Option<i32> {
        let credentials = nix::sys::socket::getsockopt(self, nix::sys::socket::sockopt::PeerCredentials).ok()?;
        Some(credentials.pid()).filter(|&pid| pid > 0)
    }

    pub fn send(&mut self, request: &Request) -> Result<(), Failure> {
        // A daemon that refuses the connection says why before closing it, so look for that reason.
        self.stream.get_mut().write_all(&line(request)).or_else(|_| self.receive(Time::ZERO).and(Err(gone())))
    }

    /// `None` if nothing has come by `deadline`.
    pub fn receive(&mut self, deadline: Time) -> Result<Option<Response>, Failure> {
        if self.stream.buffer().is_empty() && !sys::wait_readable(&[self.as_fd()], deadline)[0] {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        let _ = self.stream.by_ref().take(MAX_RESPONSE_BYTES).read_until(b'\n', &mut bytes);
        match serde_json::from_slice(&bytes) {
            Ok(Response::Refused(why)) => Err(Failure::Refused(why)),
            Ok(response) => Ok(Some(response)),
            Err(_) if !bytes.ends_with(b"\n") => Err(gone()),
            Err(error) => {
                Err(format!("cannot read the daemon's answer ({error}); restart it if it was upgraded").into())
            }
        }
    }

    pub fn ask(&mut self, request: &Request) -> Result<Response, Failure> {
        self.send(request)?;
        let limit = self.answer_time;
        let silent = || Failure::NoDaemon(format!("the daemon has not answered for {} s", limit.as_secs()));
        self.receive(sys::now() + limit)?.ok_or_else(silent)
    }

    pub fn ask_for_status(&mut self, request: &Request) -> Result<Snapshot, Failure> {
        match self.ask(request)? {
            Response::Status(snapshot) => Ok(*snapshot),
            other => Err(format!("the daemon answered with {other:?}").into()),
        }
    }
}

impl Source for Client {
    fn status(&mut self) -> Result<Snapshot, Failure> {
        self.ask_for_status(&Request::Status)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}

/// Finds a node by its name, id or address, and returns its id and address.
pub fn find_node(snapshot: &Snapshot, wanted: &str) -> Result<(usize, NodeId), Failure> {
    let matching = |test: &dyn Fn(usize) -> bool| (0..snapshot.nodes.len()).filter(|&id| test(id)).collect::<Vec<_>>();
    let mut found = matching(&|id| wanted.parse() == Ok(id) || snapshot.nodes[id].name.eq_ignore_ascii_case(wanted));
    if found.is_empty()
        && let Ok(endpoint) = Endpoint::parse(wanted, Some(0))
        && let Ok(ip) = sys::resolve::resolve(&endpoint.host)
    {
        let at_endpoint = |address: NodeId| address.ip() == ip && [0, address.port()].contains(&endpoint.port);
        found = matching(&|id| snapshot.nodes[id].address.is_some_and(at_endpoint));
    }
    match found[..] {
        [id] => snapshot.nodes[id]
            .address
            .map(|address| (id, address))
            .ok_or_else(|| format!("{wanted} does not resolve yet").into()),
        [] => {
            let known: Vec<_> =
                snapshot.nodes.iter().enumerate().map(|(id, node)| format!("{id} ({})", node.name)).collect();
            Err(format!("no node is called {wanted:?}; the nodes are {}", known.join(", ")).into())
        }
        _ => Err(format!("{wanted:?} fits the nodes {found:?}; use an id").into()),
    }
}
