//! The stand-in's port for admins and clients.

use super::replication::change_frame;
use super::*;
use leil_uraft::helper::protocol::admin::{KEEP_ALIVE, frame};
use md5::{Digest, Md5};

// Each reply is numbered one higher.
const PING: u32 = 3;
const STATUS: u32 = 0x609;
const ASK_CHALLENGE: u32 = 0x611;
const LOG_IN: u32 = 0x613;
const PROMOTE: u32 = 0x615;
const QUICK_STOP: u32 = 0x617;
pub const DUMP: u32 = 0x61b;
const UNLOCK: u32 = 0x62d;
const CHALLENGE: [u8; 32] = *b"0123456789abcdefghijklmnopqrstuv";
/// A frame that the real protocol lacks: make one change.
pub const WRITE: u32 = 0x7001;

impl Server {
    pub(super) fn make_change(&self, state: &mut State, text: &str) {
        let change = format!("{}: {}|{text}\n", state.version, leil_uraft::sys::unix_time().as_secs());
        self.apply(state, change.clone());
        state.broadcast(&change_frame(&change));
    }

    pub(super) fn serve_admin(&self, mut client: TcpStream) -> io::Result<()> {
        let mut logged_in = false;
        loop {
            let (kind, body) = read_frame(&client)?;
            if kind == PROMOTE {
                fs::write(self.folder.join(ASKED_TO_PROMOTE), "")?;
                self.wait_out(SLOW_PROMOTE);
            }
            if kind == QUICK_STOP {
                let _ = self.await_own_peers(client.local_addr()?.ip());
            }
            let mut state = self.state.lock().unwrap();
            if kind == PING {
                let length = u32::from_be_bytes(*body.first_chunk().unwrap());
                client.write_all(&frame(PING + 1, &[&vec![0; length as usize]]))?;
            }
            if [KEEP_ALIVE, PING].contains(&kind) {
                continue;
            }
            let reply = match kind {
                STATUS => {
                    let role = if state.master { 1 } else { 3 - u8::from(state.connected) };
                    [&body[4..], &[role], &state.version.to_be_bytes()].concat()
                }
                ASK_CHALLENGE => CHALLENGE.to_vec(),
                LOG_IN => {
                    logged_in = body[4..]
                        == Md5::digest([&CHALLENGE[..16], self.password.as_bytes(), &CHALLENGE[16..]].concat())[..];
                    vec![if logged_in { 0 } else { 25 }]
                }
                PROMOTE if logged_in && state.version == 0 => std::process::exit(1),
                PROMOTE if logged_in && !state.master => {
                    state.master = true;
                    vec![0]
                }
                QUICK_STOP if logged_in && state.shadows.is_empty() => vec![1],
                QUICK_STOP if logged_in => {
                    self.wait_out(SLOW_STOP);
                    let mut late = Vec::new();
                    if self.has(LATE_CHANGE) {
                        let change = format!("{}: 17|LATE()\n", state.version);
                        late = change_frame(&change);
                        self.apply(&mut state, change);
                    }
                    state.end_sessions(&late);
                    vec![0]
                }
                DUMP if logged_in => vec![u8::from(self.dump(&mut state).is_err())],
                UNLOCK if logged_in && state.master => {
                    let session = u32::from_be_bytes(*body[9..].first_chunk().unwrap());
                    let [owner, start, end] =
                        [13, 21, 29].map(|at| u64::from_be_bytes(*body[at..].first_chunk().unwrap()));
                    self.make_change(&mut state, &format!("FLCK(1,1,{start},{end},{owner},{session},1)"));
                    vec![0]
                }
                WRITE if state.master => {
                    self.make_change(&mut state, &format!("WRITE({})", self.host));
                    state.version.to_be_bytes().to_vec()
                }
                _ if state.master => {
                    let reply = recovery::answer(&mut state, kind, &body).or_else(|| reports::answer(kind, logged_in));
                    let Some(reply) = reply else { return Ok(()) };
                    client.write_all(&reply)?;
                    continue;
                }
                _ => return Ok(()),
            };
            let header = [kind + 1, 4 + reply.len() as u32, 0].map(u32::to_be_bytes);
            let sent = client.write_all(&[header.as_flattened(), &reply].concat());
            if kind == QUICK_STOP && reply == [0] {
                self.wait_out(slow::EXIT);
                if self.has(LAST_CHANGE) {
                    let change = format!("{}: 17|LAST()\n", state.version);
                    self.apply(&mut state, change);
                }
                let _ =
                    fs::write(self.folder.join(named("metadata.sfs.lock")), format!("quick_stop: {}\n", state.version));
                std::process::exit(0);
            }
            sent?;
        }
    }
}
