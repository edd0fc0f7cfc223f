//! What helpers print, for the side that prints it and the side that reads it.

use crate::node::{
    Disk, Loading, Mark, Metaloggers, Recovery, RecoveryOrder, SETTINGS, Server, ServerState, Settings, Timeline,
};
use crate::wire::failovers::Ids;

/// The first line of `watch`. Usage text from a helper that lacks the verb can't be taken for it.
pub const WATCH_GREETING: &str = "watching 1";
/// Replaces [`WATCH_GREETING`] if the helper reports a crash without being asked, so the daemon can ask less often.
pub const ALERT_GREETING: &str = "watching 1 alert";
const ROLES: [(&str, ServerState); 3] =
    [("master", ServerState::Master), ("shadow", ServerState::Shadow), ("disconnected", ServerState::Disconnected)];
const DISKS: [(&str, Disk); 7] = [
    ("low", Disk::Low),
    ("full", Disk::Full),
    ("read-only", Disk::ReadOnly),
    ("gone", Disk::Gone),
    ("hanging", Disk::Hanging),
    ("recovering", Disk::Recovering),
    ("dumps-fail", Disk::DumpsFail),
];
const STEPS: [(&str, Recovery); 5] = [
    ("skipping-ids", Recovery::SkippingIds),
    ("skipping-more-ids", Recovery::SkippingMoreIds),
    ("ending-writes", Recovery::EndingWrites),
    ("mending", Recovery::Mending),
    ("awaiting-chunkservers", Recovery::AwaitingChunkservers),
];
const MAX_FIRST_LINES: usize = 4;

/// The places in [`Settings`]. Other releases compare by them, so they are frozen.
#[derive(Clone, Copy)]
pub enum Setting {
    ClusterId,
    Password,
    Tls,
    ClientHost,
    ClientPort,
    ChunkserverHost,
    ChunkserverPort,
    ReplicationHost,
    ReplicationPort,
    /// Whether its exports admit the master's clients.
    Clients,
    Exports,
    Authorities,
    Goals,
    Topology,
}

/// In that order.
pub const SETTING_NAMES: [&str; SETTINGS] = [
    "CLUSTER_ID",
    "ADMIN_PASSWORD",
    "TLS_CERT_FILE/TLS_KEY_FILE",
    "MATOCL_LISTEN_HOST",
    "MATOCL_LISTEN_PORT",
    "MATOCS_LISTEN_HOST",
    "MATOCS_LISTEN_PORT",
    "MATOML_LISTEN_HOST",
    "MATOML_LISTEN_PORT",
    "exported-clients",
    "exports",
    "TLS_CA_CERT_FILE",
    "goals",
    "topology",
];

/// The output of a verb that answers with one word, taken in line by line and kept small.
///
/// The answer is a line of its own, among any others. If two answers differ, neither counts.
#[derive(Default)]
pub struct VerbOutput {
    alive: Answer<bool>,
    version: Answer<u64>,
    is_usage: bool,
    first_lines: Vec<String>,
    extra_line: Option<String>,
    saved: Option<SavedChanges>,
}

/// The answer of `save-changes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedChanges {
    /// All that the new master lacks, also those for which the file had no room.
    pub changes: u64,
    pub file: String,
}

impl SavedChanges {
    pub fn line(&self) -> String {
        format!("saved {} {}", self.changes, self.file)
    }

    fn parse(line: &str) -> Option<SavedChanges> {
        let (changes, file) = line.strip_prefix("saved ")?.split_once(' ').filter(|(_, file)| file.starts_with('/'))?;
        Some(SavedChanges { changes: changes.parse().ok()?, file: file.to_owned() })
    }
}

/// The arguments of `recover`: the version at the promotion, the changes known to be lost, the chunkservers and missing
/// chunks before the failover, the term, and the chunkservers that are awaited. A dash is "none" for the second and the
/// last, and "not known" for the third and fourth.
pub fn recover_arguments(order: &RecoveryOrder) -> [String; 6] {
    let chunkservers = order.storage.map(|storage| storage.chunkservers.into());
    let missing_chunks = order.storage.map(|storage| storage.missing_chunks);
    let (term, awaited) = (Some(order.term), order.awaited.map(u64::from));
    let numbers = [Some(order.promoted_at), order.lost, chunkservers, missing_chunks, term, awaited];
    numbers.map(|number| number.map_or("-".to_owned(), |number| number.to_string()))
}

/// What `recover` prints as it goes. `save-changes` adds to that on a former master.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecoveryLine {
    Step(Recovery),
    Skipped(Ids),
    /// From `save-changes`: what the lost changes gave out.
    Used(Ids),
    /// Its inode, and its path if that is known.
    MendedFile(String),
    /// All so far, and the file that lists them.
    Mended {
        files: u64,
        list: String,
    },
}

impl RecoveryLine {
    pub fn line(&self) -> String {
        match self {
            RecoveryLine::Step(step) => {
                STEPS.iter().filter(|(_, known)| known == step).map(|(name, _)| *name).collect()
            }
            RecoveryLine::Skipped(Ids { inodes, sessions }) => format!("skipped {inodes} {sessions}"),
            RecoveryLine::Used(Ids { inodes, sessions }) => format!("used {inodes} {sessions}"),
            RecoveryLine::MendedFile(file) => format!("mended inode {file}"),
            RecoveryLine::Mended { files, list } => format!("mended {files} {list}"),
        }
    }

    pub fn parse(line: &str) -> Option<RecoveryLine> {
        let ids =
            |inodes: &str, sessions: &str| Some(Ids { inodes: inodes.parse().ok()?, sessions: sessions.parse().ok()? });
        match Vec::from_iter(line.trim().splitn(3, ' '))[..] {
            ["skipped", inodes, sessions] => ids(inodes, sessions).map(RecoveryLine::Skipped),
            ["used", inodes, sessions] => ids(inodes, sessions).map(RecoveryLine::Used),
            ["mended", "inode", file] => Some(RecoveryLine::MendedFile(file.to_owned())),
            ["mended", files, list] => Some(RecoveryLine::Mended { files: files.parse().ok()?, list: list.to_owned() }),
            [word] => STEPS.iter().find(|(name, _)| *name == word).map(|&(_, step)| RecoveryLine::Step(step)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Default)]
enum Answer<T> {
    #[default]
    Missing,
    Given(T),
    Ambiguous,
}

impl<T: Copy + PartialEq> Answer<T> {
    fn add(&mut self, value: T) {
        *self = match *self {
            Answer::Missing => Answer::Given(value),
            Answer::Given(earlier) if earlier == value => Answer::Given(value),
            _ => Answer::Ambiguous,
        };
    }

    fn get(self) -> Option<T> {
        if let Answer::Given(value) = self { Some(value) } else { None }
    }
}

impl VerbOutput {
    pub fn of(output: &str) -> VerbOutput {
        let mut parsed = VerbOutput::default();
        for line in output.lines() {
            parsed.add(line);
        }
        parsed
    }

    pub fn add(&mut self, line: &str) {
        let line = line.trim();
        match (line, line.parse()) {
            ("", _) => return,
            ("alive" | "dead", _) => self.alive.add(line == "alive"),
            (_, Ok(version)) => self.version.add(version),
            _ if let Some(saved) = SavedChanges::parse(line) => self.saved = Some(saved),
            _ => {
                self.is_usage |= is_usage(line);
                self.extra_line.get_or_insert_with(|| line.to_owned());
            }
        }
        if self.first_lines.len() < MAX_FIRST_LINES {
            self.first_lines.push(line.to_owned());
        }
    }

    pub fn alive(&self) -> Option<bool> {
        self.alive.get().filter(|_| !self.is_usage)
    }

    pub fn version(&self) -> Option<u64> {
        self.version.get().filter(|_| !self.is_usage)
    }

    pub fn saved(&self) -> Option<SavedChanges> {
        self.saved.clone()
    }

    pub fn is_usage(&self) -> bool {
        self.is_usage
    }

    /// The first line that is not an answer, such as a warning.
    pub fn extra_line(&self) -> Option<&str> {
        self.extra_line.as_deref()
    }

    /// The first few lines, to quote in the log.
    pub fn first_lines(&self) -> String {
        self.first_lines.join("\n")
    }
}

/// Whether the line shows a helper's usage text. Upstream's has no heading of that name, and lists
/// one verb a line, `dead` among them.
pub fn is_usage(line: &str) -> bool {
    let word = line.split([' ', '\t', ':']).next().unwrap_or_default();
    word.eq_ignore_ascii_case("usage") || line.split_whitespace().next() == Some("demote")
}

/// The answer in a program's whole output.
pub fn parse_version(output: &str) -> Option<u64> {
    VerbOutput::of(output).version()
}

/// For `promote`, and from `watch`.
pub fn timeline_text(Timeline { term, tag }: Timeline) -> String {
    format!("{term}.{tag}")
}

pub fn parse_timeline(text: &str) -> Option<Timeline> {
    let (term, tag) = text.split_once('.')?;
    Some(Timeline { term: term.parse().ok()?, tag: tag.parse().ok()? })
}

/// `ask` is the number of the daemon's request that the line answers. A line sent unasked has none.
pub fn watch_line(server: &Server, ask: Option<u64>) -> String {
    let mut words = vec![match server.state {
        ServerState::Dead => "dead".to_owned(),
        ServerState::Silent | ServerState::Unknown => "silent".to_owned(),
        _ => "alive".to_owned(),
    }];
    words.extend(ROLES.iter().find(|(_, state)| *state == server.state).map(|(role, _)| format!("role={role}")));
    words.extend(server.version.map(|version| format!("version={version}")));
    if let Some(Mark { timeline, spliced }) = server.mark {
        words.push(format!("timeline={}", timeline_text(timeline)));
        words.extend(spliced.then(|| "spliced".to_owned()));
    }
    words.extend(server.on_disk.then(|| "on-disk".to_owned()));
    words.extend(server.new.then(|| "new".to_owned()));
    words.extend(server.unreadable.then(|| "unreadable".to_owned()));
    if let Some(Loading { downloading, percent }) = server.loading {
        let word = if downloading { "downloading" } else { "loading" };
        words.push(percent.map_or(word.to_owned(), |percent| format!("{word}={percent}")));
    }
    words.extend(server.stalled.then(|| "stalled".to_owned()));
    words.extend(server.volatile.then(|| "volatile".to_owned()));
    words.extend(server.busy.then(|| "busy".to_owned()));
    words.extend(server.unknown_sessions.map(|count| format!("unknown-sessions={count}")));
    if let Some(admission) = server.admission {
        words.push(format!("chunkservers={} missing-chunks={}", admission.chunkservers, admission.missing_chunks));
        words.extend(admission.chunkservers_back_ms.map(|millis| format!("chunkservers-back-ms={millis}")));
        words.extend(admission.refuses_clients.then(|| "refuses-clients".to_owned()));
    }
    words.extend(server.metaloggers.iter().map(|metalogger| format!("metalogger={}", metalogger.ip)));
    words.extend(DISKS.iter().find(|(_, disk)| Some(*disk) == server.disk).map(|(name, _)| format!("disk={name}")));
    words.extend(server.software.map(|[major, minor, patch]| format!("software={major}.{minor}.{patch}")));
    words.extend(server.refused_ip.map(|ip| format!("exports-refuse={ip}")));
    words.extend(ask.map(|ask| format!("ask={ask}")));
    words.join(" ")
}

/// Unknown words are skipped, so that helpers can say more than this release reads.
pub fn parse_watch_line(line: &str) -> Option<(Server, Option<u64>)> {
    let mut words = line.split_whitespace();
    let health = words.next()?;
    let (mut ask, mut timeline, mut spliced) = (None, None, false);
    let mut server = Server { state: ServerState::Alive, ..Server::default() };
    for word in words {
        match word.split_once('=').unwrap_or((word, "")) {
            ("role", role) => server.state = ROLES.iter().find(|(name, _)| *name == role)?.1,
            ("version", version) => server.version = Some(version.parse().ok()?),
            ("ask", number) => ask = Some(number.parse().ok()?),
            ("timeline", text) => timeline = Some(parse_timeline(text)?),
            ("spliced", _) => spliced = true,
            ("on-disk", _) => server.on_disk = true,
            ("new", _) => server.new = true,
            ("unreadable", _) => server.unreadable = true,
            (word @ ("downloading" | "loading"), percent) => {
                let percent = percent.parse().ok().filter(|&percent| percent <= 100);
                server.loading = Some(Loading { downloading: word == "downloading", percent });
            }
            ("disk", name) => server.disk = DISKS.iter().find(|(known, _)| *known == name).map(|(_, disk)| *disk),
            ("software", release) => {
                let parts: Option<Vec<u16>> = release.split('.').map(|part| part.parse().ok()).collect();
                server.software = parts.and_then(|parts| parts.try_into().ok());
            }
            ("exports-refuse", ip) => server.refused_ip = ip.parse().ok(),
            ("stalled", _) => server.stalled = true,
            ("volatile", _) => server.volatile = true,
            ("busy", _) => server.busy = true,
            ("metalogger", ip) => server.metaloggers = server.metaloggers.with(Metaloggers::at(ip.parse().ok())),
            ("unknown-sessions", count) => server.unknown_sessions = Some(count.parse().ok()?),
            ("chunkservers", count) => server.admission.get_or_insert_default().chunkservers = count.parse().ok()?,
            ("missing-chunks", count) => {
                server.admission.get_or_insert_default().missing_chunks = count.parse().ok()?
            }
            ("chunkservers-back-ms", millis) => {
                server.admission.get_or_insert_default().chunkservers_back_ms = Some(millis.parse().ok()?)
            }
            ("refuses-clients", _) => server.admission.get_or_insert_default().refuses_clients = true,
            _ => {}
        }
    }
    server.mark = timeline.map(|timeline| Mark { timeline, spliced });
    let Server { version, mark, loading, stalled, busy, volatile, disk, .. } = server;
    match health {
        "alive" => Some((server, ask)),
        "dead" => Some((Server { state: ServerState::Dead, version, mark, volatile, disk, ..Server::default() }, ask)),
        "silent" => {
            let state = ServerState::Silent;
            Some((Server { state, version, mark, loading, stalled, busy, disk, ..Server::default() }, ask))
        }
        _ => None,
    }
}

/// From `watch`, whenever they change.
pub fn settings_line(settings: &Settings) -> String {
    let mut line = "settings".to_owned();
    for (place, (name, digest)) in SETTING_NAMES.iter().zip(settings.digests).enumerate() {
        line.extend((digest != 0).then(|| format!(" {name}={digest}")));
        line.extend((settings.unapplied >> place & 1 == 1).then(|| format!(" unapplied={name}")));
    }
    line
}

pub fn parse_settings_line(line: &str) -> Option<Settings> {
    let mut words = line.split_whitespace();
    words.next().filter(|&first| first == "settings")?;
    let place_of = |name| SETTING_NAMES.iter().position(|&known| known == name);
    let mut settings = Settings::default();
    for (name, value) in words.filter_map(|word| word.split_once('=')) {
        if let Some(place) = place_of(name) {
            settings.digests[place] = value.parse().ok()?;
        } else if let Some(place) = place_of(value).filter(|_| name == "unapplied") {
            settings.unapplied |= 1 << place;
        }
    }
    Some(settings)
}
