//! The read-only HTTP endpoints.

use super::snapshot::Snapshot;
use super::{Counters, History, metrics, printable, summary};
use crate::node::{Kind, ServerState};

const MAX_HEADERS: usize = 64;
const UNAVAILABLE: &str = "503 Service Unavailable";
const TEXT: &str = "text/plain; charset=utf-8";

pub enum Parsed<'a> {
    Incomplete,
    Malformed,
    Request { method: &'a str, path: &'a str },
}

pub fn parse_request(bytes: &[u8]) -> Parsed<'_> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match (request.parse(bytes), request.method, request.path) {
        (Ok(httparse::Status::Partial), ..) => Parsed::Incomplete,
        (Ok(_), Some(method), Some(target)) => {
            Parsed::Request { method, path: target.split('?').next().unwrap_or(target) }
        }
        _ => Parsed::Malformed,
    }
}

pub fn respond(request: &Parsed, snapshot: &Snapshot, counters: &Counters, history: impl Fn() -> History) -> Vec<u8> {
    let verdict = |good| (if good { "200 OK" } else { UNAVAILABLE }, TEXT, summary(snapshot) + "\n");
    let (status, content_type, body) = match *request {
        // HAProxy checks with OPTIONS unless told otherwise.
        Parsed::Request { method: "GET" | "HEAD" | "OPTIONS", path } => match path {
            "/metrics" => ("200 OK", "text/plain; version=0.0.4; charset=utf-8", metrics(snapshot, counters)),
            "/status" => json(snapshot),
            "/history" => json(&history()),
            "/leader" => verdict(snapshot.holder == Some(snapshot.id) && snapshot.me().server != ServerState::Dead),
            "/follower" => verdict(serves_reads(snapshot)),
            "/health" if is_alive(snapshot) && falls_behind(snapshot) => {
                let why = format!("this node does not keep up with the master: {}", snapshot.me().why_not_ready());
                (UNAVAILABLE, TEXT, printable(&why) + "\n")
            }
            "/health" | "/alive" => verdict(is_alive(snapshot)),
            _ => (
                "404 Not Found",
                TEXT,
                "try /metrics, /status, /history, /leader, /follower, /health or /alive\n".to_owned(),
            ),
        },
        Parsed::Request { .. } => ("405 Method Not Allowed", TEXT, "nothing can be changed here\n".to_owned()),
        _ => ("400 Bad Request", TEXT, "malformed request\n".to_owned()),
    };
    let length = body.len();
    let body = if matches!(request, Parsed::Request { method: "HEAD", .. }) { "" } else { &body };
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
         Allow: GET, HEAD, OPTIONS\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n{body}"
    )
    .into_bytes()
}

fn json(value: &impl serde::Serialize) -> (&'static str, &'static str, String) {
    ("200 OK", "application/json", serde_json::to_string(value).unwrap_or_default() + "\n")
}

/// A follower of a working master, with a copy that is no more than `URAFT_MAX_LAG` behind it.
fn serves_reads(snapshot: &Snapshot) -> bool {
    let me = snapshot.me();
    let follows = snapshot.holder.is_some_and(|holder| holder != snapshot.id);
    follows && !me.drained && snapshot.is_member() && me.keeps_up()
}

/// Being drained or paused is no fault of a shadow's, so unlike `could_take_over` this leaves them out.
fn falls_behind(snapshot: &Snapshot) -> bool {
    let me = snapshot.me();
    snapshot.holder != Some(snapshot.id) && me.kind == Some(Kind::Metadata) && !me.keeps_up()
}

/// There is a master, and this node's own server, if it has one, answers.
fn is_alive(snapshot: &Snapshot) -> bool {
    snapshot.holder.is_some() && (snapshot.me().kind != Some(Kind::Metadata) || snapshot.me().server.answers())
}
