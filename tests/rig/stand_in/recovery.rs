//! The least that lets the helper's `recover` end. Only the real server can show what it achieves.

use super::*;

const REGISTER_CLIENT: u32 = 400;
const NEW_SESSION: u8 = 2;
const ATTRIBUTES: u32 = 408;
const UNLINK: u32 = 420;
const LIST_CHUNKSERVERS: u32 = 500;
const FORGET_CHUNKSERVER: u32 = 524;
const REGISTER_HOST: u32 = 1100;
const REGISTER_CHUNKS: u32 = 1101;
const MAKE_NODE: u32 = 1416;

impl Server {
    pub(super) fn serve_chunkserver(&self, chunkserver: TcpStream) {
        let mut address = None;
        while let Ok((kind, body)) = read_frame(&chunkserver) {
            if kind == REGISTER_HOST {
                address = Some(body[4..10].to_vec());
            } else if kind == REGISTER_CHUNKS {
                let mut state = self.state.lock().unwrap();
                let next = u64::from_be_bytes(*body[8..].first_chunk().unwrap()) + 1;
                self.make_change(&mut state, &format!("NEXTCHUNKID({next})"));
                state.chunkserver = address.clone();
            }
        }
    }
}

/// The whole reply, if the request is one of these.
pub(super) fn answer(state: &mut State, kind: u32, body: &[u8]) -> Option<Vec<u8>> {
    let reply = match kind {
        REGISTER_CLIENT if body[64] == NEW_SESSION => vec![0; 13],
        ATTRIBUTES | UNLINK => Vec::new(),
        MAKE_NODE => [[0, 0, 0, 1], [0; 4], [0xff; 4]].concat(),
        LIST_CHUNKSERVERS if let Some(address) = &state.chunkserver => [&[0, 4, 0, 0][..], address, &[1; 44]].concat(),
        FORGET_CHUNKSERVER if state.chunkserver.take().is_some() => Vec::new(),
        _ => return None,
    };
    Some(frame(kind + 1, &[&reply]))
}
