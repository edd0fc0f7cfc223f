//! What the stand-in reports as master. It admits clients, and has no mount, chunkserver or metalogger.

use super::frame;

const REGISTER_CLIENT: u32 = 400;
const LIST_CHUNKSERVERS: u32 = 500;
const LIST_SESSIONS: u32 = 508;
const LIST_EXPORTS: u32 = 520;
const LIST_METALOGGERS: u32 = 522;
const CHUNK_HEALTH: u32 = 1526;
const DUMP_CONFIG: u32 = 1603;
const CONFIG: &str = "master:\n  MASTER_RECONNECTION_DELAY: 9\nchunkservers:\nmetaloggers:\n  {}\0";

/// The whole reply, or `None` if it closes the connection.
pub fn answer(kind: u32, logged_in: bool) -> Option<Vec<u8>> {
    let body = match kind {
        REGISTER_CLIENT => vec![7; 32],
        LIST_CHUNKSERVERS | LIST_EXPORTS | LIST_METALOGGERS => Vec::new(),
        LIST_SESSIONS => vec![0, 0],
        CHUNK_HEALTH => [&[0; 13][..], &[0, 0, 0, 1, 2], &[0; 16]].concat(),
        DUMP_CONFIG if logged_in => [&[0; 4], &(CONFIG.len() as u32).to_be_bytes(), CONFIG.as_bytes()].concat(),
        _ => return None,
    };
    Some(frame(kind + 1, &[&body]))
}
