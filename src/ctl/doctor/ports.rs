//! Whether the metadata servers' ports can be reached from this node.
//!
//! A shadow listens on all three, and at once closes what it doesn't serve. A master only logs a bare connection,
//! except on the chunkservers' port: there it counts a chunkserver as lost, and puts off rebuilding missing copies.

use super::findings::Findings;
use crate::helper::MetadataServer;
use crate::helper::protocol::admin::Admin;
use crate::time::ms;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

/// Allows for one lost SYN.
const TIMEOUT: Duration = ms(1200);

pub struct Target {
    pub label: String,
    pub ip: IpAddr,
    /// Its server is known to run, so silence is a fault.
    pub should_answer: bool,
}

#[derive(Clone, Copy)]
struct Port {
    number: u16,
    key: &'static str,
    users: &'static str,
}

pub fn check_ports(found: &mut Findings, server: &MetadataServer, targets: &[Target]) {
    let port = |key, default, users| {
        let number = server.config.get(key).and_then(|text| text.parse().ok()).unwrap_or(default);
        Port { number, key, users }
    };
    let shadows = port("MATOML_LISTEN_PORT", 9419, "shadows");
    let chunkservers = port("MATOCS_LISTEN_PORT", 9420, "chunkservers");
    let clients = port("MATOCL_LISTEN_PORT", 9421, "clients");
    let followed = port("MASTER_PORT", 9419, "shadows").number;
    if followed != shadows.number {
        let file = server.config.path.display();
        found.warning(format!(
            "{file}: shadows connect to MASTER_PORT {followed}, but {} is {}",
            shadows.key, shadows.number
        ));
    }
    let probe = |found: &mut Findings, target: &Target| {
        let address = |port: Port| SocketAddr::new(target.ip, port.number);
        let connect = |port| (port, TcpStream::connect_timeout(&address(port), TIMEOUT).map(drop));
        let mut results = vec![connect(shadows)];
        let status = Admin::connect(address(clients), TIMEOUT).map(|mut admin| admin.status());
        if matches!(&status, Ok(Ok(status)) if status.state.is_shadow()) {
            results.push(connect(chunkservers));
        }
        results.push((clients, status.map(drop)));
        report(found, target, &results);
    };
    for target in targets {
        found.probe(format!("the ports of {}", target.label), |found| probe(found, target));
    }
}

fn report(found: &mut Findings, target: &Target, results: &[(Port, io::Result<()>)]) {
    let label = &target.label;
    let numbers = results.iter().map(|(port, _)| port.number.to_string()).collect::<Vec<_>>().join(", ");
    let failures: Vec<_> = results.iter().filter_map(|(port, result)| Some((port, result.as_ref().err()?))).collect();
    let some_answer = failures.len() < results.len();
    if failures.is_empty() {
        return found.ok(format!("{label} answers on TCP {numbers}"));
    } else if !some_answer && !target.should_answer {
        let cause = match failures.iter().all(|(_, error)| error.kind() == ErrorKind::ConnectionRefused) {
            true => "no metadata server runs there, which is right for an elector, or before the first start",
            false => "it is down, or a firewall is in the way",
        };
        return found.warning(format!("{label} does not answer on TCP {numbers}: {cause}"));
    }
    for (Port { number, key, users }, error) in failures {
        let cause = match error.kind() {
            ErrorKind::ConnectionRefused => format!("a firewall rejects it, or the server there has another {key}"),
            _ if some_answer => "a firewall is probably in the way".to_owned(),
            _ => "a firewall is in the way, or the network is down".to_owned(),
        };
        found.problem(format!("cannot connect to TCP {number} of {label}, which {users} need ({error}); {cause}"));
    }
}
