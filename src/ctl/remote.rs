//! Asking a daemon on another host, through its HTTP port.

use super::outcome::Failure;
use crate::config::Endpoint;
use crate::report::Snapshot;
use crate::sys::{self, resolve};
use serde::de::DeserializeOwned;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_HEADERS: usize = 64;

pub fn status(host: &Endpoint, limit: Duration) -> Result<Snapshot, Failure> {
    let snapshot: Snapshot = get(host, "/status", limit)?;
    // Every command uses these as places in the list of nodes.
    let places = [Some(snapshot.id), snapshot.leader, snapshot.holder, snapshot.refreshing, snapshot.best_copy];
    let count = snapshot.nodes.len();
    if snapshot.members > count || places.into_iter().flatten().any(|place| place >= count) {
        return Err(Failure::NoDaemon(format!("the status from {host} names a node that it does not list")));
    }
    Ok(snapshot)
}

pub fn get<T: DeserializeOwned>(host: &Endpoint, path: &str, limit: Duration) -> Result<T, Failure> {
    let answer = exchange(host, path, limit).map_err(|error| {
        Failure::NoDaemon(format!("cannot ask {host}: {error:#}; is that a running daemon's URAFT_HTTP_ADDRESS?"))
    })?;
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    let cause = match (head.parse(&answer), head.code) {
        (Ok(httparse::Status::Complete(body)), Some(200)) => match serde_json::from_slice(&answer[body..]) {
            Ok(value) => return Ok(value),
            Err(error) => format!("its {path} is not a daemon's ({error})"),
        },
        (Ok(_), Some(404)) => format!("it has no {path}, so it is an older daemon or another program"),
        (Ok(_), Some(code)) if code != 200 => format!("it answers {path} with the status {code}"),
        _ => "it does not answer in HTTP; name the port of URAFT_HTTP_ADDRESS, and not the status port".to_owned(),
    };
    Err(Failure::NoDaemon(format!("cannot ask {host}: {cause}")))
}

fn exchange(host: &Endpoint, path: &str, limit: Duration) -> anyhow::Result<Vec<u8>> {
    let address = resolve::address(&host.host, host.port)?;
    let deadline = sys::now() + limit;
    let mut stream = TcpStream::connect_timeout(&address, limit)?;
    // In version 1.0, so that no proxy sends the answer in chunks.
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let (mut answer, mut buffer) = (Vec::new(), [0; 16384]);
    while answer.len() <= MAX_ANSWER_BYTES {
        if sys::now() >= deadline || !sys::wait_readable(&[std::os::fd::AsFd::as_fd(&stream)], deadline)[0] {
            return Err(io::Error::from(io::ErrorKind::TimedOut).into());
        }
        match stream.read(&mut buffer)? {
            0 => return Ok(answer),
            count => answer.extend(&buffer[..count]),
        }
    }
    anyhow::bail!("its answer is longer than 1 MiB")
}
