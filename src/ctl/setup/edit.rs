//! A change to one of the server's files. Every byte that it does not concern stays as it is.

use crate::ctl::output::Output;
use crate::helper::MasterConfig;
use crate::sys;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// Exports may list thousands of clients.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct Edit {
    pub path: PathBuf,
    /// `None` if there is no such file.
    old: Option<Vec<u8>>,
    /// Each with its ending.
    lines: Vec<Vec<u8>>,
    /// The lines that go and come, for the operator.
    shown: Vec<String>,
    /// Afterwards only the owner and this group may read it.
    readers: Option<u32>,
}

impl Edit {
    pub fn of(path: &Path) -> Result<Edit> {
        let name = path.display();
        let old = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => {
                let file = found.context(format!("cannot read {name}"))?;
                ensure!(file.is_file() && file.len() <= MAX_FILE_BYTES, "{name} is not a file of settings");
                Some(fs::read(path).context(format!("cannot read {name}"))?)
            }
        };
        Edit::new(path, old)
    }

    fn new(path: &Path, old: Option<Vec<u8>>) -> Result<Edit> {
        let (name, bytes) = (path.display(), old.as_deref().unwrap_or_default());
        ensure!(
            !bytes.contains(&0),
            "{name} holds NUL bytes, as UTF-16 does, so the server cannot read it; save it as UTF-8"
        );
        ensure!(
            bytes.contains(&b'\n') || !bytes.trim_ascii_end().contains(&b'\r'),
            "{name} ends its lines with CR alone, so the server reads it as one line; save it with line feeds"
        );
        let mut edit = Edit { path: path.to_owned(), old: None, lines: Vec::new(), shown: Vec::new(), readers: None };
        let rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        edit.lines = rest.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
        if rest.len() < bytes.len() {
            edit.shown.push("- the byte-order mark, which hides the first line from the server".to_owned());
        }
        Ok(Edit { old, ..edit })
    }

    pub fn is_new(&self) -> bool {
        self.old.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    /// What the server will make of the file.
    pub fn settings(&self) -> MasterConfig {
        MasterConfig::new(self.path.clone(), String::from_utf8_lossy(&self.lines.concat()).into_owned())
    }

    /// Takes the place of the last line that sets `key`, since that is the one that counts.
    pub fn set(&mut self, key: &str, value: &str) {
        let line = format!("{key} = {value}");
        let sets_key = |line: &Vec<u8>| {
            let rest = line.trim_ascii_start().strip_prefix(key.as_bytes());
            rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"="))
        };
        let Some(place) = self.lines.iter().rposition(sets_key) else { return self.append(&line) };
        let new = [line.as_bytes(), self.ending()].concat();
        let old = std::mem::replace(&mut self.lines[place], new);
        self.show('-', &String::from_utf8_lossy(&old));
        self.show('+', &line);
    }

    pub fn append(&mut self, line: &str) {
        let ending = self.ending();
        if let Some(last) = self.lines.last_mut().filter(|last| !last.ends_with(b"\n")) {
            last.extend(ending);
        }
        self.lines.push([line.as_bytes(), ending].concat());
        self.show('+', line);
    }

    pub fn restrict_to(&mut self, group: u32) {
        self.readers = Some(group);
        self.shown.push("  Only its owner and the server's group will be able to read it.".to_owned());
    }

    fn ending(&self) -> &'static [u8] {
        if self.lines.first().is_some_and(|line| line.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" }
    }

    fn show(&mut self, sign: char, line: &str) {
        self.shown.push(match line.split_once('=') {
            Some((key, _)) if key.contains("PASSWORD") => format!("{sign} {} = (not shown)", key.trim()),
            _ => format!("{sign} {}", line.trim()),
        });
    }

    pub fn tell(&self, out: &mut Output) {
        out.say(format!("{}{}:", self.path.display(), if self.is_new() { ", a new file" } else { "" }));
        self.shown.iter().for_each(|line| out.say(format!("  {line}")));
    }

    /// Returns the backup. The file is written in place, which keeps its owner, its links and any mount on it.
    pub fn apply(&self) -> Result<Option<PathBuf>> {
        let is_as_shown = Edit::of(&self.path)?.old == self.old;
        ensure!(is_as_shown, "{} has been edited meanwhile, and is left as it is; run this again", self.path.display());
        let backup = self.old.as_ref().map(|old| self.back_up(old)).transpose()?;
        let write = || {
            let mut file = File::options().write(true).create_new(self.is_new()).mode(0o600).open(&self.path)?;
            if let Some(group) = self.readers {
                fchown(&file, None, Some(group))?;
                file.set_permissions(Permissions::from_mode(0o640))?;
            } else if self.is_new() {
                file.set_permissions(Permissions::from_mode(0o644))?;
            }
            let bytes = self.lines.concat();
            file.write_all(&bytes)?;
            file.set_len(bytes.len() as u64)?;
            file.sync_all()
        };
        let kept =
            backup.iter().map(|backup| format!(", whose old text is in {}", backup.display())).collect::<String>();
        write().context(format!("cannot write {}{kept}", self.path.display()))?;
        Ok(backup)
    }

    fn back_up(&self, old: &[u8]) -> Result<PathBuf> {
        let time = crate::report::utc(sys::unix_time(), true).replace(['-', ':'], "");
        let backup = self.path.with_added_extension(format!("before-{time}"));
        let created = File::options().write(true).create_new(true).mode(0o600).open(&backup);
        let written = created.and_then(|mut file| file.write_all(old).and_then(|()| file.sync_all()));
        written.context(format!("cannot make the backup {}", backup.display()))?;
        Ok(backup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(old: &[u8]) -> Result<Edit> {
        Edit::new(Path::new("sfsmaster.cfg"), Some(old.to_vec()))
    }

    #[test]
    fn only_the_line_that_counts_is_changed_however_the_file_was_saved() {
        for (old, new) in [
            (&b""[..], &b"HOST = new\n"[..]),
            (b"# HOST = old\nHOSTS = 2", b"# HOST = old\nHOSTS = 2\nHOST = new\n"),
            (b"A = 1\r\nB = 2", b"A = 1\r\nB = 2\r\nHOST = new\r\n"),
            (b"HOST=a\r\n\tHOST\t= b # c\r\nB = 2", b"HOST=a\r\nHOST = new\r\nB = 2"),
            (b"\xef\xbb\xbfHOST = old\n", b"HOST = new\n"),
            (b"# Gr\xfc\xdfe\nHOST = old", b"# Gr\xfc\xdfe\nHOST = new\n"),
        ] {
            let mut edit = edit(old).unwrap();
            edit.set("HOST", "new");
            assert_eq!(edit.lines.concat().escape_ascii().to_string(), new.escape_ascii().to_string());
            assert_eq!(edit.settings().get("HOST"), Some("new"));
        }
    }

    #[test]
    fn a_file_that_the_server_cannot_read_is_refused() {
        for (old, cause) in [(&b"A\0=\x001\0\n\0"[..], "UTF-16"), (b"A = 1\rB = 2\r", "CR alone")] {
            assert!(edit(old).err().unwrap().to_string().contains(cause));
        }
    }

    #[test]
    fn a_file_that_was_edited_at_the_prompt_is_left_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut edit = Edit::of(file.path()).unwrap();
        edit.set("HOST", "new");
        fs::write(&file, "A = 1\n").unwrap();
        assert!(edit.apply().unwrap_err().to_string().contains("edited meanwhile"));
        assert_eq!(fs::read_to_string(&file).unwrap(), "A = 1\n");
    }

    #[test]
    fn no_password_is_shown() {
        let mut edit = edit(b"ADMIN_PASSWORD = old\tsecret\n").unwrap();
        edit.set("ADMIN_PASSWORD", "new-secret");
        assert_eq!(edit.shown, ["- ADMIN_PASSWORD = (not shown)", "+ ADMIN_PASSWORD = (not shown)"]);
    }
}
