//! Why a member is not heard. Its status port tells a firewall from a daemon that is not running.

use crate::address::Interfaces;
use crate::config::Config;
use crate::report::Snapshot;
use crate::time::ms;
use std::io::ErrorKind;
use std::net::TcpStream;

pub fn cause(config: &Config, interfaces: &Interfaces, snapshot: &Snapshot, id: usize) -> String {
    let Some(address) = snapshot.nodes[id].address else { return "its name does not resolve".to_owned() };
    let (udp, tcp) = (address.port(), config.settings.uraft_status_port.get());
    if snapshot.mismatched.contains(&id) {
        return "it has another key or member list".to_owned();
    } else if interfaces.is_local(address.ip()) {
        // That status port would be this node's own.
        return "its daemon, on this same host, is probably not running".to_owned();
    }
    match TcpStream::connect_timeout(&(address.ip(), tcp).into(), ms(1500)).map_err(|error| error.kind()) {
        Ok(_) => format!(
            "its daemon runs, since it answers on TCP {tcp}; open UDP port {udp} between the nodes, both ways, and see \
             that 'leil-uraftctl members' there lists this node"
        ),
        Err(ErrorKind::ConnectionRefused) => {
            format!(
                "its host is up but refuses TCP {tcp}, so its daemon is not running, or a firewall rejects that and UDP {udp}"
            )
        }
        Err(_) => format!("its host is down, or a firewall blocks both UDP {udp} and TCP {tcp}"),
    }
}
