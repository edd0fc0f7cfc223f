//! What each generation of the filesystem calls things. No other file spells these names.

pub struct Generation {
    pub name: &'static str,
    pub server: &'static str,
    pub restore_tool: &'static str,
    /// In each list of folders or users, the newer comes first.
    pub config_folders: &'static [&'static str],
    pub uraft_config: &'static str,
    pub master_config: &'static str,
    pub chunkserver_config: &'static str,
    pub exports: &'static str,
    pub goals: &'static str,
    pub topology: &'static str,
    pub data_folders: &'static [&'static str],
    /// The server itself goes to the older data folder if only that holds metadata. Otherwise its build decides.
    pub picks_data_folder: bool,
    pub users: &'static [&'static str],
    pub master_host: &'static str,
    /// The helper's verbs for service managers end in this.
    pub server_unit: &'static str,
    pub server_lock: &'static str,
    pub metalogger_lock: &'static str,
    pub files: &'static Files,
    /// It takes these names instead in a folder that has any file so named.
    pub newer_files: Option<&'static Files>,
    /// Of the metadata files that it can load.
    pub signatures: &'static [&'static [u8; 8]],
    /// The master can be asked for its chunkservers' settings.
    pub tells_settings: bool,
    /// It maps the metadata file to load it, which shows how far it has come.
    pub maps_metadata: bool,
}

/// In the data folder.
#[derive(PartialEq, Eq)]
pub struct Files {
    pub extension: &'static str,
    pub metadata: &'static str,
    /// A dump or a download that is under way.
    pub draft: &'static str,
    /// It is there from a start until a stop with a dump.
    pub stop_note: &'static str,
    /// The change logs that the server loads, newest first. Each dump moves them down by one.
    pub logs: [&'static str; 3],
    pub sessions: &'static str,
    pub end_marker: &'static [u8; 16],
}

const SFS_FILES: Files = Files {
    extension: "sfs",
    metadata: "metadata.sfs",
    draft: "metadata.sfs.tmp",
    stop_note: "metadata.sfs.lock",
    logs: ["changelog.sfs", "changelog.sfs.1", "changelog.sfs.2"],
    sessions: "sessions.sfs",
    end_marker: b"[SFS EOF MARKER]",
};

const LEIL_FILES: Files = Files {
    extension: "leil",
    metadata: "metadata.leil",
    draft: "metadata.leil.tmp",
    stop_note: "metadata.leil.lock",
    logs: ["changelog.leil", "changelog.leil.1", "changelog.leil.2"],
    sessions: "sessions.leil",
    ..SFS_FILES
};

pub const LEILFS: Generation = Generation {
    name: "LeilFS",
    server: "leil-master",
    restore_tool: "leil-metarestore",
    config_folders: &["/etc/leil", "/etc/saunafs"],
    uraft_config: "leil-uraft.cfg",
    master_config: "leil-master.cfg",
    chunkserver_config: "leil-chunkserver.cfg",
    exports: "leil-exports.cfg",
    goals: "leil-goals.cfg",
    topology: "leil-topology.cfg",
    data_folders: &["/var/lib/leil", "/var/lib/saunafs"],
    picks_data_folder: true,
    users: &["leil", "saunafs"],
    server_unit: "leil-ha-master",
    // Its releases so far still take SaunaFS's locks, so those of every generation are always tested.
    server_lock: ".leil-master.lock",
    metalogger_lock: ".leil-metalogger.lock",
    newer_files: Some(&LEIL_FILES),
    ..SAUNAFS
};

pub const SAUNAFS: Generation = Generation {
    name: "SaunaFS",
    server: "sfsmaster",
    restore_tool: "sfsmetarestore",
    config_folders: &["/etc/saunafs"],
    uraft_config: "saunafs-uraft.cfg",
    master_config: "sfsmaster.cfg",
    chunkserver_config: "sfschunkserver.cfg",
    exports: "sfsexports.cfg",
    goals: "sfsgoals.cfg",
    topology: "sfstopology.cfg",
    data_folders: &["/var/lib/saunafs"],
    picks_data_folder: false,
    users: &["saunafs"],
    master_host: "sfsmaster",
    server_unit: "saunafs-ha-master",
    server_lock: ".sfsmaster.lock",
    metalogger_lock: ".sfsmetalogger.lock",
    files: &SFS_FILES,
    newer_files: None,
    signatures: &[b"SFSM 2.9", b"SAUM 2.9", b"LIZM 2.9"],
    tells_settings: true,
    maps_metadata: true,
};

pub const LIZARDFS: Generation = Generation {
    name: "LizardFS",
    server: "mfsmaster",
    restore_tool: "mfsmetarestore",
    config_folders: &["/etc/lizardfs", "/etc/mfs"],
    uraft_config: "lizardfs-uraft.cfg",
    master_config: "mfsmaster.cfg",
    chunkserver_config: "mfschunkserver.cfg",
    exports: "mfsexports.cfg",
    goals: "mfsgoals.cfg",
    topology: "mfstopology.cfg",
    data_folders: &["/var/lib/lizardfs", "/var/lib/mfs"],
    picks_data_folder: false,
    users: &["lizardfs", "mfs"],
    master_host: "mfsmaster",
    server_unit: "lizardfs-ha-master",
    server_lock: ".mfsmaster.lock",
    metalogger_lock: ".mfsmetalogger.lock",
    files: &Files {
        extension: "mfs",
        metadata: "metadata.mfs",
        draft: "metadata.mfs.tmp",
        stop_note: "metadata.mfs.lock",
        logs: ["changelog.mfs", "changelog.mfs.1", "changelog.mfs.2"],
        sessions: "sessions.mfs",
        end_marker: b"[MFS EOF MARKER]",
    },
    newer_files: None,
    signatures: &[b"LIZM 2.9"],
    tells_settings: false,
    maps_metadata: false,
};

/// Newest first.
pub const ALL: [&Generation; 3] = [&LEILFS, &SAUNAFS, &LIZARDFS];
/// Newest first.
pub const ALL_FILES: [&Files; 3] = [&LEIL_FILES, &SFS_FILES, LIZARDFS.files];

impl Generation {
    /// Those that have the same files in the data folder, and so can stand in for each other.
    pub fn family(&self) -> impl Iterator<Item = &'static Generation> {
        ALL.into_iter().filter(|other| self.is_akin_to(other))
    }

    pub fn is_akin_to(&self, other: &Generation) -> bool {
        self.files == other.files
    }
}

impl Files {
    /// Age 0 is the open one.
    pub fn log(&self, age: usize) -> String {
        if age == 0 { self.logs[0].to_owned() } else { format!("{}.{age}", self.logs[0]) }
    }

    /// Whether a server counts this file as one with these names. The template that packages install is none.
    pub fn includes(&self, name: &str) -> bool {
        let is_of = |own: &str| name.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        [self.metadata, self.logs[0], self.sessions].into_iter().any(is_of) && !name.ends_with(".empty")
    }

    /// The files of which any one shows that a data folder is in use: a server's or a metalogger's, or the one before.
    pub fn signs_of_use(&self) -> [String; 4] {
        let of_metalogger = format!("metadata_ml.{}", self.extension);
        [self.metadata.to_owned(), format!("{}.1", self.metadata), format!("{of_metalogger}.1"), of_metalogger]
    }
}
