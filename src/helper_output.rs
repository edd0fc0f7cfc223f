//! What helpers print, for the side that prints it and the side that reads it.

use crate::node::{Server, ServerState};

/// The first line of `watch`. Usage text from a helper that lacks the verb can't be taken for it.
pub const WATCH_GREETING: &str = "watching 1";
/// In its place, from a helper that reports a crash unasked and so needs fewer questions.
pub const ALERT_GREETING: &str = "watching 1 alert";
const ROLES: [(&str, ServerState); 3] =
    [("master", ServerState::Master), ("shadow", ServerState::Shadow), ("disconnected", ServerState::Disconnected)];

pub fn parse_alive(output: &str) -> Option<bool> {
    match output.trim() {
        "alive" => Some(true),
        "dead" => Some(false),
        _ => None,
    }
}

pub fn parse_version(output: &str) -> Option<u64> {
    output.trim().parse().ok()
}

/// `ask` repeats the request that the line answers, if it answers one.
pub fn watch_line(server: &Server, ask: Option<u64>) -> String {
    let mut words = vec![match server.state {
        ServerState::Dead => "dead".to_owned(),
        ServerState::Silent | ServerState::Unknown => "silent".to_owned(),
        _ => "alive".to_owned(),
    }];
    words.extend(ROLES.iter().find(|(_, state)| *state == server.state).map(|(role, _)| format!("role={role}")));
    words.extend(server.version.map(|version| format!("version={version}")));
    words.extend(server.on_disk.then(|| "on-disk".to_owned()));
    words.extend(server.new.then(|| "new".to_owned()));
    words.extend(ask.map(|ask| format!("ask={ask}")));
    words.join(" ")
}

/// Unknown words are skipped, so that helpers can say more than this release reads.
pub fn parse_watch_line(line: &str) -> Option<(Server, Option<u64>)> {
    let mut words = line.split_whitespace();
    let (health, mut ask) = (words.next()?, None);
    let mut server = Server { state: ServerState::Alive, ..Server::default() };
    for word in words {
        match word.split_once('=').unwrap_or((word, "")) {
            ("role", role) => server.state = ROLES.iter().find(|(name, _)| *name == role)?.1,
            ("version", version) => server.version = Some(parse_version(version)?),
            ("ask", number) => ask = Some(number.parse().ok()?),
            ("on-disk", _) => server.on_disk = true,
            ("new", _) => server.new = true,
            _ => {}
        }
    }
    match health {
        "alive" => Some((server, ask)),
        "dead" => Some((Server { state: ServerState::Dead, ..Server::default() }, ask)),
        "silent" => Some((Server { state: ServerState::Silent, ..Server::default() }, ask)),
        _ => None,
    }
}
