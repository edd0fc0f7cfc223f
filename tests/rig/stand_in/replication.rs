//! The stand-in's replication, as master and as shadow.

use super::*;
use std::io::BufReader;
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

pub const PORT: u16 = 9419;
const REGISTER_SHADOW: u32 = 0x429;
const CHANGE: u32 = 0x33;
const END_SESSION: u32 = 0x41c;
const REGISTER_METALOGGER: u32 = 50;
const SOFTWARE: [u8; 4] = [0, 4, 7, 0];
/// A frame that the real protocol lacks: all that a shadow would download, as JSON.
const DOWNLOAD: u32 = 0x7002;

/// The master's version, and its two newest logs.
type Download = (u64, [String; 2]);

/// What a shadow at `version` sends first.
pub fn registration(version: u64) -> Vec<u8> {
    frame(REGISTER_SHADOW, &[&[0; 4], &SOFTWARE, &60_000u32.to_be_bytes(), &version.to_be_bytes()])
}

pub fn change_frame(line: &str) -> Vec<u8> {
    let (number, text) = line.trim_end().split_once(": ").unwrap();
    frame(CHANGE, &[&[0xff], &number.parse::<u64>().unwrap().to_be_bytes(), text.as_bytes(), &[0]])
}

/// The line of the change log that a frame's body carries.
pub fn change_line(body: &[u8]) -> String {
    let [0xff, rest @ .., 0] = body else { panic!("{body:?} is not a change") };
    let (number, text) = rest.split_first_chunk().unwrap();
    format!("{}: {}\n", u64::from_be_bytes(*number), String::from_utf8_lossy(text))
}

impl State {
    pub(super) fn broadcast(&mut self, frame: &[u8]) {
        for peers in [&mut self.metaloggers, &mut self.shadows] {
            peers.retain_mut(|peer| peer.write_all(frame).is_ok());
        }
    }

    /// Waits for each peer to hang up, or to time out.
    pub(super) fn end_sessions(&mut self, late_change: &[u8]) {
        self.broadcast(&frame(END_SESSION, &[&[0; 4]]));
        self.metaloggers.retain_mut(|peer| peer.write_all(late_change).is_ok());
        for mut peer in self.metaloggers.drain(..).chain(self.shadows.drain(..)) {
            let _ = peer.set_nonblocking(false).and(peer.set_read_timeout(Some(Duration::from_secs(10))));
            let _ = peer.read(&mut [0]);
        }
    }

    fn changes_from(&self, version: u64) -> Option<Vec<u8>> {
        let count = self.version.checked_sub(version)? as usize;
        Some(self.recent[self.recent.len().checked_sub(count)?..].iter().flat_map(|line| change_frame(line)).collect())
    }
}

impl Server {
    /// The real server has one thread, so a registration is dealt with ahead of a later request. Here this host's
    /// peers are served in turn, and one more of them shows when the others are done.
    pub(super) fn await_own_peers(&self, own: IpAddr) -> io::Result<()> {
        let mut last = TcpStream::connect_timeout(&(own, PORT).into(), Duration::from_secs(1))?;
        last.shutdown(Shutdown::Write)?;
        last.read(&mut [0]).map(drop)
    }

    /// Sends the `Download`, if one is needed, and then each change.
    /// That is decided by the shadow's version alone, so a copy that has forked goes unnoticed.
    pub(super) fn adopt_shadow(&self, mut shadow: TcpStream) -> io::Result<()> {
        let body = match read_frame(&shadow)? {
            (REGISTER_SHADOW, body) => body,
            (REGISTER_METALOGGER, _) => {
                self.state.lock().unwrap().metaloggers.push(shadow);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let theirs = u64::from_be_bytes(*body.last_chunk().unwrap());
        let state = self.state.lock().unwrap();
        if !state.master {
            return Ok(());
        }
        let read = |log| fs::read_to_string(self.folder.join(named(log))).unwrap_or_default();
        let (from, first) = match state.changes_from(theirs).filter(|_| theirs > 0) {
            Some(missed) => (theirs, missed),
            None => {
                let download: Download = (state.version, [LOGS[0], LOGS[1]].map(read));
                (state.version, frame(DOWNLOAD, &[&serde_json::to_vec(&download)?]))
            }
        };
        let sent = state.version;
        drop(state);
        let reply = frame(REGISTER_SHADOW + 1, &[&1u32.to_be_bytes(), &SOFTWARE, &from.to_be_bytes()]);
        shadow.write_all(&[reply, first].concat())?;
        let mut state = self.state.lock().unwrap();
        // A shadow that has vanished must not stall the master.
        shadow.set_nonblocking(true)?;
        shadow.write_all(&state.changes_from(sent).unwrap())?;
        state.shadows.push(shadow);
        Ok(())
    }

    pub(super) fn follow(&self) -> io::Result<()> {
        let mut master =
            TcpStream::connect_timeout(&SocketAddr::new(self.master_host, PORT), Duration::from_millis(200))?;
        master.write_all(&registration(self.state.lock().unwrap().version))?;
        let mut master = BufReader::new(master);
        loop {
            let (kind, body) = read_frame(&mut master)?;
            let mut state = self.state.lock().unwrap();
            if state.master || kind == END_SESSION {
                return Ok(());
            }
            match kind {
                CHANGE => {
                    let line = change_line(&body);
                    assert!(line.starts_with(&format!("{}: ", state.version)), "{line} is out of turn");
                    self.apply(&mut state, line);
                }
                DOWNLOAD => self.load(&mut state, serde_json::from_slice(&body)?)?,
                // The reply to the registration. With any other version than its own, a download must follow.
                _ => state.connected = state.version > 0 && body.ends_with(&state.version.to_be_bytes()),
            }
        }
    }

    /// The master's logs take the place of this server's own.
    fn load(&self, state: &mut State, (version, logs): Download) -> io::Result<()> {
        self.replace("metadata.sfs", version.to_string())?;
        // The real server dumps after each load, and so retires a log that it has just downloaded.
        self.replace(LOGS[2], "")?;
        self.retire_oldest_log();
        self.replace(LOGS[1], &logs[0])?;
        self.replace(LOGS[2], &logs[1])?;
        let _ = fs::remove_file(self.folder.join(named(LOGS[0])));
        state.log = None;
        state.recent.clear();
        state.version = version;
        state.connected = true;
        Ok(())
    }
}
