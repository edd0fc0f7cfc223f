//! What a master tells about its mounts and chunkservers, and the file in which it keeps its sessions.

use super::admin::{Admin, PACKET_VERSION, frame};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};

pub(crate) const REGISTER_CLIENT: u32 = 400;
const CHUNKSERVERS: u32 = 500;
const SESSIONS: u32 = 508;
const METALOGGERS: u32 = 522;
const CHUNK_HEALTH: u32 = 1526;
const GOALS: u32 = 1547;
const DUMP_CONFIG: u32 = 1603;
/// Every client's registration starts with this.
pub(crate) const CLIENT_MAGIC: &[u8] = b"DjI1GAQDULI5d2YjA26ypc3ovkhjvhciTQVx3CS4nYgtBoUcsljiVpsErJENHaw0";
const ASK_FOR_CHALLENGE: u8 = 1;
/// The master counts chunks by how many parts they lack, from none to this many or more.
const MOST_PARTS_LACKED: usize = 10;
const CHUNKSERVER_BYTES: usize = 54;
/// What this helper names when it speaks as a chunkserver.
pub(crate) const OWN_CHUNKSERVER_PORT: u16 = 1;
/// What it names as its mount point when it speaks as a client.
pub const RECOVERY_SESSION: &str = "leil-uraft";
/// In the place of a chunkserver's software version.
const DISCONNECTED: [u8; 4] = [1, 0, 0, 0];
/// 4.7.0: a metalogger from then on is known to tell the master its settings.
const TELLS_SETTINGS: u32 = 0x0004_0700;
/// After three letters for the product.
const SESSIONS_SIGNATURE: &[u8] = b"S \x01\x06\x04";
const DEFAULT_RECONNECTION_DELAY: u32 = 5;

#[derive(Debug, PartialEq, Eq)]
pub struct Chunkserver {
    pub address: String,
    /// Seconds between its tries to reach a master.
    pub reconnection_delay: u32,
}

#[derive(PartialEq, Eq)]
pub struct Connected {
    pub address: SocketAddr,
    /// A chunkserver tells its space after its chunks.
    pub has_registered: bool,
}

impl Connected {
    fn is_own(&self) -> bool {
        self.address.port() == OWN_CHUNKSERVER_PORT
    }
}

impl<S: Read + Write> Admin<S> {
    /// The session of each mount that is connected.
    pub fn mounts(&mut self) -> io::Result<Vec<u32>> {
        understood(parse_mounts(&self.request(SESSIONS, &[])?))
    }

    pub fn connected_chunkservers(&mut self) -> io::Result<Vec<Connected>> {
        Ok(self.all_chunkservers()?.into_iter().filter(|each| !each.is_own()).collect())
    }

    /// Also this helper, while it speaks as one.
    pub(crate) fn all_chunkservers(&mut self) -> io::Result<Vec<Connected>> {
        let list = self.request(CHUNKSERVERS, &[])?;
        let (entries, rest) = list.as_chunks::<CHUNKSERVER_BYTES>();
        let connected = entries.iter().filter(|entry| !entry.starts_with(&DISCONNECTED)).map(|entry| {
            let [_, _, _, _, a, b, c, d, high, low, space @ ..] = *entry;
            let address = SocketAddr::from(([a, b, c, d], u16::from_be_bytes([high, low])));
            Connected { address, has_registered: space.iter().any(|&byte| byte != 0) }
        });
        understood(rest.is_empty().then(|| connected.collect()))
    }

    /// Their names and definitions, with other bytes in between.
    pub fn goals(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.request(GOALS, &[&PACKET_VERSION, &[0]])?).into())
    }

    pub fn missing_chunks(&mut self) -> io::Result<u64> {
        understood(parse_missing_chunks(&self.chunk_health()?))
    }

    /// Those that can be read, but have fewer copies or parts than their goal asks for.
    pub fn chunks_short_of_copies(&mut self) -> io::Result<u64> {
        understood(parse_chunks_short_of_copies(&self.chunk_health()?))
    }

    fn chunk_health(&mut self) -> io::Result<Vec<u8>> {
        self.request(CHUNK_HEALTH, &[&PACKET_VERSION, &[0]])
    }

    /// Takes a client's first step, which makes no session. A master that refuses clients closes the connection.
    pub fn refuses_clients(&mut self) -> io::Result<bool> {
        self.0.write_all(&frame(REGISTER_CLIENT, &[CLIENT_MAGIC, &[ASK_FOR_CHALLENGE]]))?;
        match self.reply(REGISTER_CLIENT + 1) {
            Err(error) if is_closed(&error) => Ok(true),
            reply => reply.map(|_| false),
        }
    }

    /// The helper's own connections are left out, which give no release or the lowest.
    pub fn metaloggers(&mut self) -> io::Result<Vec<Ipv4Addr>> {
        let real = self.replication_peers()?.into_iter().filter(|&(software, _)| software > 1);
        Ok(real.map(|(_, ip)| ip).collect())
    }

    /// The release and the address of each peer on the MATOML port that is no shadow.
    fn replication_peers(&mut self) -> io::Result<Vec<(u32, Ipv4Addr)>> {
        let list = self.request(METALOGGERS, &[])?;
        let peer = |mut entry: Fields| Some((entry.word()?, entry.word()?.into()));
        understood(list.chunks(8).map(Fields).map(peer).collect())
    }

    /// Needs the login.
    pub fn chunkservers(&mut self) -> io::Result<Vec<Chunkserver>> {
        // SaunaFS 4.7 crashes on the request if a peer on its MATOML port, other than a shadow, has sent no settings.
        if self.replication_peers()?.iter().any(|&(software, _)| software < TELLS_SETTINGS) {
            return Err(io::Error::other(
                "asking could crash the master while an old metalogger or an unknown program is connected to its MATOML_LISTEN_PORT",
            ));
        }
        let reply = self.request(DUMP_CONFIG, &[&PACKET_VERSION])?;
        understood(reply.get(8..).map(|text| parse_chunkservers(&String::from_utf8_lossy(text))))
    }
}

pub(crate) fn is_closed(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
}

pub(crate) fn understood<T>(parsed: Option<T>) -> io::Result<T> {
    parsed.ok_or_else(|| io::Error::other("the server's answer has an unknown layout"))
}

/// Big-endian fields, taken from the front.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn word(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Of up to 8 bytes, as an inode is.
    pub fn number(&mut self, length: usize) -> Option<u64> {
        Some(self.take(length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn text(&mut self) -> Option<&'a [u8]> {
        let length = self.word()?;
        self.take(length as usize)
    }

    /// A session has two words for each of the counters, whose number comes here.
    fn counters_length(&mut self) -> Option<usize> {
        Some(8 * usize::from(u16::from_be_bytes(self.array()?)))
    }
}

pub fn parse_mounts(list: &[u8]) -> Option<Vec<u32>> {
    let mut fields = Fields(list);
    let counters = fields.counters_length()?;
    let mut sessions = Vec::new();
    while !fields.0.is_empty() {
        let session = fields.word()?;
        // Address and version; mount point; exported path; flags and four ids.
        let mount_point = fields.take(8).and(fields.text())?;
        fields.text().and(fields.take(17 + counters))?;
        sessions.extend((mount_point != RECOVERY_SESSION.as_bytes()).then_some(session));
    }
    Some(sessions)
}

/// The sessions in a server's file of them. Only the records' length tells a build with 64-bit inodes.
pub fn parse_sessions_file(file: &[u8]) -> Option<Vec<u32>> {
    parse_sessions(file, 4).or_else(|| parse_sessions(file, 8))
}

fn parse_sessions(file: &[u8], inode_bytes: usize) -> Option<Vec<u32>> {
    let mut fields = Fields(file.get(3..)?.strip_prefix(SESSIONS_SIGNATURE)?);
    let counters = fields.counters_length()?;
    let mut sessions = Vec::new();
    while !fields.0.is_empty() {
        sessions.push(fields.word()?);
        let mount_point = fields.word()?;
        fields.take(31 + inode_bytes + counters).and(fields.take(mount_point as usize))?;
    }
    Some(sessions)
}

pub fn parse_missing_chunks(health: &[u8]) -> Option<u64> {
    take_missing_chunks(&mut Fields(health))
}

/// The next table has each goal's chunks by how many parts they lack. It includes the missing ones.
pub fn parse_chunks_short_of_copies(health: &[u8]) -> Option<u64> {
    let mut fields = Fields(health);
    let missing = take_missing_chunks(&mut fields)?;
    let mut total = 0u64;
    for _ in 0..fields.word()? {
        let _goal_and_complete_chunks = fields.take(9)?;
        for _ in 0..MOST_PARTS_LACKED {
            total = total.saturating_add(fields.number(8)?);
        }
    }
    Some(total.saturating_sub(missing))
}

/// The reply begins with three tables of chunks by goal: the safe, the endangered and the missing.
fn take_missing_chunks(fields: &mut Fields) -> Option<u64> {
    fields.take(5)?;
    let mut total = 0u64;
    for _table in 0..3 {
        total = 0;
        for _ in 0..fields.word()? {
            let [_goal, count @ ..] = fields.array::<9>()?;
            total = total.saturating_add(u64::from_be_bytes(count));
        }
    }
    Some(total)
}

/// The text is YAML in block style: kinds of server, their addresses, and the settings that their files have.
pub fn parse_chunkservers(dump: &str) -> Vec<Chunkserver> {
    let section = dump.lines().skip_while(|line| *line != "chunkservers:").skip(1);
    let mut found: Vec<Chunkserver> = Vec::new();
    for line in section.map_while(|line| line.strip_prefix("  ")) {
        if let Some(value) = line.strip_prefix("  MASTER_RECONNECTION_DELAY:")
            && let Some(last) = found.last_mut()
        {
            // The chunkserver reads as far as the digits go.
            let digits = value.trim_start_matches([' ', '"']).split(|c: char| !c.is_ascii_digit()).next();
            last.reconnection_delay = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
        } else if let Some((address, _)) = line.rsplit_once(':').filter(|_| !line.starts_with(' ')) {
            let address = address.chars().filter(|&c| c.is_ascii_graphic() && c != '"').collect();
            found.push(Chunkserver { address, reconnection_delay: DEFAULT_RECONNECTION_DELAY });
        }
    }
    found.retain(|each| !each.address.ends_with(&format!(":{OWN_CHUNKSERVER_PORT}")));
    found
}
