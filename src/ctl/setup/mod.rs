//! `setup`: making this node's server fit for the cluster.

mod edit;
mod metadata;
pub mod user;

use super::init::check_addresses;
use super::outcome::{Failure, Outcome};
use super::output::Output;
use crate::address::Interfaces;
use crate::config::{Config, DEFAULT_HELPER, default_files};
use crate::generations::ALL;
use crate::helper::{MasterConfig, MetadataServer};
use crate::node::Kind;
use crate::sys::process::find_program;
use crate::sys::resolve::resolve;
use anyhow::{Context, Result};
use edit::Edit;
use metadata::EmptyMetadata;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use user::User;

const PASSWORD_BYTES: usize = 16;

pub fn run(out: &mut Output, config: &Config, is_new_filesystem: bool) -> Outcome {
    config.keys()?;
    check_addresses(config)?;
    if config.kind() != Kind::Metadata {
        out.say("This node has no metadata server, so there is nothing to set up.");
        return Ok(ExitCode::SUCCESS);
    }
    check_interfaces(config)?;
    let mut settings = Edit::of(&server_file(config)?)?;
    let generation = MasterConfig::find(config.path.as_deref()).map(|found| found.generation);
    let mut file = settings.settings();
    file.generation = generation.unwrap_or(file.generation);
    let server = MetadataServer::with_file(config, file)?;
    let has_metadata = metadata::is_in_use(&server.data_path)?;
    let empty = (is_new_filesystem && !has_metadata).then(|| EmptyMetadata::find(&server)).transpose()?;
    plan_role(&mut settings, config, &server)?;
    let exports = plan_exports(&mut settings, config, &server)?;
    plan_password(out, &mut settings, config, &server)?;
    if let Some(user) = User::of(&server).filter(|user| user.is_shut_out_of_settings(&server)) {
        settings.restrict_to(user.group());
    }
    // The exports come first, since the settings may name them.
    let edits: Vec<_> = [exports, settings].into_iter().filter(|edit| !edit.is_empty()).collect();

    edits.iter().for_each(|edit| edit.tell(out));
    let folder = server.data_path.display();
    match &empty {
        Some(empty) => out.say(format!("{}, a new file: a copy of {}", empty.path.display(), empty.template.display())),
        None if has_metadata => out.say(format!("The metadata in {folder} is left as it is.")),
        None => out.say(format!(
            "{folder} has no metadata, so this node will load the master's. If no node has any, repeat this with --new-filesystem."
        )),
    }
    out.fact(
        "files",
        edits.iter().map(|edit| &edit.path).chain(empty.iter().map(|empty| &empty.path)).collect::<Vec<_>>(),
    );
    if edits.is_empty() && empty.is_none() {
        out.say("The server's settings are right already.");
        return Ok(ExitCode::SUCCESS);
    }
    out.confirm("Make these changes?")?;
    if out.begin_change() {
        apply(out, &edits, empty.as_ref())?;
        out.say(match server.process() {
            Ok(Some(_)) => "Done. The server is running with its old settings: reload it, or stop it if leil-uraft did not start it.",
            _ => "Done. Start the node with 'systemctl enable --now leil-uraft'.",
        });
    }
    Ok(ExitCode::SUCCESS)
}

fn apply(out: &mut Output, edits: &[Edit], empty: Option<&EmptyMetadata>) -> Result<()> {
    let mut backups = Vec::new();
    for edit in edits {
        if let Some(backup) = edit.apply()? {
            out.say(format!("The old file is kept as {}.", backup.display()));
            backups.push(backup);
        }
    }
    out.fact("backups", backups);
    empty.map_or(Ok(()), EmptyMetadata::create)
}

/// The file was written on another host, whose interfaces may have other names.
fn check_interfaces(config: &Config) -> Result<(), Failure> {
    let interfaces = Interfaces::read().context("cannot list this host's interfaces")?;
    match config.floating.iter().find(|floating| interfaces.link(&floating.interface).is_none()) {
        Some(floating) => Err(format!(
            "this host has no interface {}; in its copy of the file, set URAFT_FLOATING_IFACE to the one that {} belongs on",
            floating.interface, floating.host
        )
        .into()),
        None => Ok(()),
    }
}

/// The server's file, or where the installed server would look for one. A group gets no new file, since the defaults
/// would be the main server's folder and ports.
fn server_file(config: &Config) -> Result<PathBuf> {
    let error = match MasterConfig::find(config.path.as_deref()) {
        Ok(found) => return Ok(found.path),
        Err(error) => error,
    };
    let files = default_files();
    let folders = || files.iter().filter_map(|file| file.parent());
    let is_main = folders().any(|folder| config.path.as_deref().and_then(Path::parent) == Some(folder));
    let has_any = folders().any(|folder| ALL.iter().any(|generation| folder.join(generation.master_config).exists()));
    if !is_main || has_any || config.settings.uraft_helper.0 != DEFAULT_HELPER {
        return Err(error);
    }
    let installed = ALL.into_iter().find(|generation| find_program(&[generation.server]).is_some());
    let generation =
        installed.context("no metadata server is installed; install it, or mark this node as an elector")?;
    let folder = generation.config_folders.iter().map(Path::new).find(|folder| folder.is_dir());
    let beside = config.path.as_deref().and_then(Path::parent);
    Ok(folder.or(beside).ok_or(error)?.join(generation.master_config))
}

/// What lets the server be promoted, and follow whichever is.
fn plan_role(settings: &mut Edit, config: &Config, server: &MetadataServer) -> Result<()> {
    let file = &server.config;
    if !file.is_cluster_managed() {
        settings.set("PERSONALITY", "ha-cluster-managed");
    }
    let followed = file.get("MASTER_HOST").map(|host| (host, resolve(host).ok()));
    let is_followed = |floating: &str| {
        followed.is_some_and(|(host, ip)| host == floating || ip.is_some() && ip == resolve(floating).ok())
    };
    if let Some(first) = config.floating.first()
        && !config.floating.iter().any(|floating| is_followed(&floating.host))
    {
        settings.set("MASTER_HOST", &first.host);
    }
    let port = file.replication_address()?.port().to_string();
    if file.get("MASTER_PORT").unwrap_or("9419") != port {
        settings.set("MASTER_PORT", &port);
    }
    Ok(())
}

fn plan_exports(settings: &mut Edit, config: &Config, server: &MetadataServer) -> Result<Edit> {
    let path = server.exports_file().unwrap_or_else(|_| {
        let path = settings.path.with_file_name(server.config.generation.exports);
        settings.set("EXPORTS_FILENAME", &path.to_string_lossy());
        path
    });
    let mut exports = Edit::of(&path)?;
    if exports.is_new() {
        // The stock file admits everyone. This one admits the networks that the master is meant to serve.
        for floating in &config.floating {
            if let Ok(IpAddr::V4(ip)) = resolve(&floating.host) {
                let network = Ipv4Addr::from_bits(ip.to_bits() & !u32::MAX.unbounded_shr(floating.prefix.into()));
                exports.append(&format!("{network}/{} / rw,alldirs,maproot=0", floating.prefix));
            }
        }
    }
    let refused = if exports.is_new() { Some(server.address()?.ip()) } else { server.refused_ip()? };
    if let Some(ip) = refused {
        exports.append(&format!("{ip} / rw,maproot=0"));
    }
    Ok(exports)
}

/// It is made from the key, so that every node gets the same one with nothing more to copy.
fn plan_password(out: &mut Output, settings: &mut Edit, config: &Config, server: &MetadataServer) -> Result<()> {
    if server.config.password().is_ok() {
        return Ok(());
    }
    let keys = config.keys()?;
    let key = keys.first().with_context(|| {
        format!(
            "{} has no ADMIN_PASSWORD, and there is no URAFT_KEY_FILE to make one from; set either",
            settings.path.display()
        )
    })?;
    settings.set("ADMIN_PASSWORD", &hex::encode(&key.sign(b"leil-uraft admin password")[..PASSWORD_BYTES]));
    if settings.is_new() || std::fs::metadata(&settings.path)?.mode() & 0o004 != 0 {
        match User::of(server) {
            Some(user) => settings.restrict_to(user.group()),
            None => out.say(format!(
                "Warning: every user will be able to read ADMIN_PASSWORD. The server's user is not known, since root owns {}.",
                server.data_path.display()
            )),
        }
    }
    Ok(())
}
