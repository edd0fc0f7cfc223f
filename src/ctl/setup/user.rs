//! The user whom the units run the server as, and whether that user can read the server's settings.

use crate::helper::MetadataServer;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

pub struct User {
    id: u32,
    /// Its own comes first.
    groups: Vec<u32>,
}

impl User {
    /// `None` if root owns the data. `id` looks the groups up, since a static program cannot load NSS modules.
    pub fn of(server: &MetadataServer) -> Option<User> {
        let files = [server.data_path.to_path_buf(), server.data_path.metadata()];
        let id = files.iter().filter_map(|file| Some(file.metadata().ok()?.uid())).find(|&user| user != 0)?;
        let answer = Command::new("id").args(["-G", &id.to_string()]).output().ok()?;
        let groups = Vec::from_iter(String::from_utf8_lossy(&answer.stdout).split_whitespace().flat_map(str::parse));
        (!groups.is_empty()).then_some(User { id, groups })
    }

    pub fn group(&self) -> u32 {
        self.groups[0]
    }

    /// A copy from another node loses its group. A server that runs has got in somehow, such as by an ACL.
    pub fn is_shut_out_of_settings(&self, server: &MetadataServer) -> bool {
        let Ok(file) = server.config.path.metadata() else { return false };
        let bit = match (file.uid() == self.id, self.groups.contains(&file.gid())) {
            (true, _) => 0o400,
            (false, true) => 0o040,
            (false, false) => 0o004,
        };
        file.mode() & bit == 0 && matches!(server.process(), Ok(None))
    }
}
