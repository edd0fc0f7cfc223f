//! `keygen`.

use super::outcome::{Failure, Outcome};
use super::output::Output;
use crate::wire::{KEY_LENGTH, Key};
use anyhow::Context;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

pub fn run(out: &mut Output, file: Option<&Path>) -> Outcome {
    let secret = new_secret()?;
    let fingerprint = Key::new(secret).fingerprint();
    let remark = format!("The key's fingerprint is {fingerprint}.");
    out.fact("fingerprint", fingerprint);
    if let Some(file) = file {
        write(file, secret)?;
        out.note_change();
        out.say(format!(
            "Wrote {}. Copy it to every node, name it in URAFT_KEY_FILE, and reload any daemon that runs. The daemon's user must be able to read it; the units see to that.",
            file.display()
        ));
        out.say(remark);
    } else {
        eprintln!("{remark}");
        out.fact("key", hex::encode(secret));
        out.print(&(hex::encode(secret) + "\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn new_secret() -> Result<[u8; KEY_LENGTH], Failure> {
    let mut secret = [0; KEY_LENGTH];
    getrandom::fill(&mut secret).context("cannot get random bytes")?;
    Ok(secret)
}

pub fn write(file: &Path, secret: [u8; KEY_LENGTH]) -> Result<(), Failure> {
    let name = file.display();
    let created = std::fs::File::options().write(true).create_new(true).mode(0o600).open(file);
    if created.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
        return Err(
            format!("{name} exists, and is left as it is; 'keygen' with no file prints a key to add to it").into()
        );
    }
    let written =
        created.and_then(|mut output| writeln!(output, "{}", hex::encode(secret)).and_then(|()| output.sync_all()));
    Ok(written.context(format!("cannot create {name}"))?)
}
