//! What a master tells about its mounts and chunkservers, and the file in which it keeps its sessions.

use super::admin::{Admin, PACKET_VERSION, frame};
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

pub(crate) const REGISTER_CLIENT: u32 = 400;
const CHUNKSERVERS: u32 = 500;
const SESSIONS: u32 = 508;
const EXPORTS: u32 = 520;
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

/// What the exports judge a mount by.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub ip: Ipv4Addr,
    pub release: u32,
    pub path: String,
}

/// One line of the exports, without its password.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Export {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
    pub path: String,
    pub least_release: u32,
    pub has_subfolders: bool,
    pub needs_password: bool,
    pub writes: bool,
    pub keeps_root: bool,
    pub sets_quota: bool,
}

impl Export {
    /// With no option.
    pub fn new(hosts: RangeInclusive<Ipv4Addr>, path: &str) -> Export {
        Export {
            first: *hosts.start(),
            last: *hosts.end(),
            path: plain_path(path),
            least_release: 0,
            has_subfolders: false,
            needs_password: false,
            writes: false,
            keeps_root: false,
            sets_quota: false,
        }
    }
}

/// Empty for the root, a dot for the meta filesystem, and otherwise with a slash before it and none after.
fn plain_path(path: &str) -> String {
    match path.trim_matches('/') {
        inner if inner.is_empty() || path == "." => inner.to_owned(),
        inner => format!("/{inner}"),
    }
}

impl<S: Read + Write> Admin<S> {
    pub fn exports(&mut self) -> io::Result<Vec<Export>> {
        understood(parse_exports(&self.request(EXPORTS, &[])?))
    }

    pub fn clients(&mut self) -> io::Result<Vec<Client>> {
        let mounts = understood(parse_session_list(&self.request(SESSIONS, &[])?))?;
        Ok(mounts.into_iter().map(|(_, client)| client).collect())
    }

    /// What it has read from its own file, as the lines of such a file. Needs the login.
    pub fn own_settings(&mut self) -> io::Result<String> {
        let reply = self.request(DUMP_CONFIG, &[&PACKET_VERSION])?;
        understood(reply.get(8..).map(|text| parse_own_settings(&String::from_utf8_lossy(text))))
    }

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
    Some(parse_session_list(list)?.into_iter().map(|(session, _)| session).collect())
}

fn parse_session_list(list: &[u8]) -> Option<Vec<(u32, Client)>> {
    let mut fields = Fields(list);
    let counters = fields.counters_length()?;
    let mut mounts = Vec::new();
    while !fields.0.is_empty() {
        let (session, ip, release) = (fields.word()?, fields.word()?.into(), fields.word()?);
        let (mount_point, path) = (fields.text()?, plain_path(&String::from_utf8_lossy(fields.text()?)));
        // Flags and four ids.
        fields.take(17 + counters)?;
        mounts.extend((mount_point != RECOVERY_SESSION.as_bytes()).then_some((session, Client { ip, release, path })));
    }
    Some(mounts)
}

pub fn parse_exports(list: &[u8]) -> Option<Vec<Export>> {
    let mut fields = Fields(list);
    let mut exports = Vec::new();
    while !fields.0.is_empty() {
        let hosts = fields.word()?.into()..=fields.word()?.into();
        let (path, least_release) = (String::from_utf8_lossy(fields.text()?), fields.word()?);
        let ([own_flags, session_flags], root_user) = (fields.array()?, fields.word()?);
        // Root's group, and the ids for all other users.
        fields.take(12)?;
        exports.push(Export {
            least_release,
            has_subfolders: own_flags & 1 != 0,
            needs_password: own_flags & 2 != 0,
            writes: session_flags & 1 == 0,
            sets_quota: session_flags & 8 != 0,
            keeps_root: root_user == 0,
            ..Export::new(hosts, &path)
        });
    }
    Some(exports)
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

/// The first section of that text is the server's own. A value is printable ASCII, and may be quoted.
pub fn parse_own_settings(dump: &str) -> String {
    let section = dump.lines().skip(1).map_while(|line| line.strip_prefix("  "));
    let line = |(key, value): (&str, &str)| match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => format!("{key} = {}\n", quoted.replace("\\\"", "\"").replace("\\\\", "\\")),
        None => format!("{key} = {value}\n"),
    };
    section.filter_map(|line| line.split_once(": ")).map(line).collect()
}
