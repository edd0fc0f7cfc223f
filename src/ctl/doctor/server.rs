//! The checks of the metadata server and its chunkservers.

use super::findings::Findings;
use crate::config::Config;
use crate::ctl::setup::user::User;
use crate::generations::Files;
use crate::helper::{MetadataServer, WITHOUT_FILES};
use crate::report::exports_refuse;
use crate::sys::resolve::resolve;

/// What the master's look at its chunks and a client's next try add to the return of the chunkservers.
const SECONDS_AFTER_RETURN: u32 = 2;
const MAX_NAMED: usize = 5;

pub fn check_server(found: &mut Findings, config: &Config, server: &MetadataServer) {
    let file = server.config.path.display();
    match server.program() {
        Ok(program) => found.ok(format!(
            "the server is {}'s {}, with {file} and its data in {}",
            server.config.generation.name,
            program.display(),
            server.data_path.display()
        )),
        Err(error) => found.problem(error),
    }
    if !server.config.is_cluster_managed() {
        found.problem(format!("{file}: PERSONALITY must be ha-cluster-managed, or the server cannot be promoted; 'leil-uraftctl setup' sets it"));
    }
    found.meanwhile(format!("who may read {file}"), |found| {
        if User::of(server).is_some_and(|user| user.is_shut_out_of_settings(server)) {
            found.problem(format!("the server's user cannot read {file}; 'leil-uraftctl setup' mends that"));
        }
    });
    found.meanwhile("MASTER_HOST", |found| check_master_host(found, config, server));
    let port = server.config.get("MATOCL_LISTEN_PORT").unwrap_or("9421");
    if port.parse() != Ok(server.port) {
        found.problem(format!("{file}: MATOCL_LISTEN_PORT is {port}, but LOCAL_MASTER_MATOCL_PORT is {}", server.port));
    }
    found.meanwhile("the admin password with the local server", |found| check_password(found, server));
    found.meanwhile("the exports", |found| check_exports(found, server));
    found.meanwhile(format!("DATA_PATH {}", server.data_path.display()), |found| check_data_folder(found, server));
}

fn check_master_host(found: &mut Findings, config: &Config, server: &MetadataServer) {
    let (file, master_host) = (server.config.path.display(), server.config.master_host());
    let follows = resolve(master_host)
        .is_ok_and(|ip| config.floating.iter().any(|floating| resolve(&floating.host).ok() == Some(ip)));
    if config.floating.is_empty() {
        found.warning("no URAFT_FLOATING_IP: clients and shadows need some other way to find the master");
    } else if !follows {
        found.problem(format!(
            "{file}: MASTER_HOST is {master_host}, not the floating IP, so shadows would not follow a failover"
        ));
    }
}

fn check_password(found: &mut Findings, server: &MetadataServer) {
    let running = server.process().map_err(|error| found.problem(error)).is_ok_and(|process| process.is_some());
    match (server.config.password(), running) {
        (Err(error), _) => found.problem(error),
        (Ok(_), true) => match server.log_in() {
            Ok(_) => found.ok("the server accepts the admin password"),
            Err(error) => found.problem(error),
        },
        (Ok(_), false) => found.warning("the server is not running, so the admin password was not tried; if it fails to start, the daemon's log has the cause"),
    }
}

fn check_exports(found: &mut Findings, server: &MetadataServer) {
    match server.exports_file().and_then(|file| Ok((server.refused_ip()?, file))) {
        Ok((None, file)) => found.ok(format!("{} admits the recovery after a failover", file.display())),
        Ok((Some(ip), file)) => found.warning(format!("{}: {}", file.display(), exports_refuse(ip))),
        Err(error) => found.warning(format!("the exports were not checked: {error:#}")),
    }
}

fn check_data_folder(found: &mut Findings, server: &MetadataServer) {
    let data = &server.data_path;
    let folder = data.display();
    if !data.is_dir() {
        let users = data.generation.users.join(" or ");
        return found
            .problem(format!("DATA_PATH {folder} is not a folder; the server's user, {users} by default, needs one"));
    } else if let Err(error) = server.config.check_backend() {
        return found.warning(format!("{error}; {WITHOUT_FILES}"));
    }
    if let Err(error) = data.check_is_not_converted() {
        found.problem(error);
    }
    if let Err(error) = server.check_stays_in_folder() {
        found.warning(error);
    }
    let Files { metadata, draft, stop_note, .. } = data.files();
    match (data.metadata().exists(), data.draft().exists()) {
        (true, false) => {}
        (true, true) => {
            found.warning(format!("{folder} has a {draft}; unless a dump is running, the next start removes it"))
        }
        (false, true) => found.warning(format!(
            "{folder} has a {draft} and no {metadata}; leave it, since the next start takes it if it is whole"
        )),
        (false, false) => found.warning(format!(
            "{folder} has no {metadata}, so this node can be master only after it has loaded a master's. \
             For a new filesystem, and only then, run 'leil-uraftctl setup --new-filesystem' on every metadata node"
        )),
    }
    if data.stop_note().exists() && matches!(server.process(), Ok(None)) {
        found.ok(format!("{folder} has a {stop_note}, as after a handover or a crash; leave it, since promotion replays the change log"));
    }
}

pub fn check_chunkservers(found: &mut Findings, server: &MetadataServer) {
    let all = match server.chunkservers() {
        Ok(all) => all,
        Err(error) => return found.warning(format!("the chunkservers' settings were not read: {error:#}")),
    };
    let Some(longest) = all.iter().map(|chunkserver| chunkserver.reconnection_delay).max() else {
        return found.warning("no chunkserver is connected to the master, so their settings were not read");
    };
    let stall = longest.saturating_add(SECONDS_AFTER_RETURN);
    let slow: Vec<_> = all.iter().filter(|chunkserver| chunkserver.reconnection_delay != 1).collect();
    if slow.is_empty() {
        return found
            .ok(format!("the chunkservers reconnect every second, so a failover stalls clients for up to {stall} s"));
    }
    let mut named: Vec<_> = slow.iter().take(MAX_NAMED).map(|chunkserver| chunkserver.address.clone()).collect();
    named.extend((slow.len() > MAX_NAMED).then(|| format!("{} more", slow.len() - MAX_NAMED)));
    let effect = if slow.iter().any(|chunkserver| chunkserver.reconnection_delay == 0) {
        "a chunkserver whose delay is 0 may never reconnect after a failover".to_owned()
    } else {
        format!("a failover stalls clients for up to {stall} s, since chunkservers take up to {longest} s to reconnect")
    };
    found.warning(format!(
        "{effect}; for {} s, put MASTER_RECONNECTION_DELAY = 1 in {} and reload, on {}",
        1 + SECONDS_AFTER_RETURN,
        server.config.chunkserver_file_name(),
        named.join(", ")
    ));
}
