//! Settings of the real server that change what it does in a failover. Make them before any server starts.

use super::cluster::Cluster;
use super::{run, sandbox};
use std::process::Command;

/// From then on, every child that 5.8 forks for a dump hangs as it exits.
pub fn turn_on_metrics(cluster: &Cluster) {
    cluster.hosts.iter().for_each(|host| host.configure_server("ENABLE_PROMETHEUS = 1"));
}

pub fn turn_on_tls(cluster: &Cluster) {
    let [key, certificate] =
        ["key.pem", "certificate.pem"].map(|name| sandbox::folder().join(name).display().to_string());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let names = format!("-subj /CN={0} -addext subjectAltName=IP:{0},DNS:{0}", cluster.floating);
    let files = ["-keyout", &key, "-out", &certificate];
    run(Command::new("openssl").args(request.split(' ')).args(names.split(' ')).args(files));
    let settings = format!("TLS_KEY_FILE = {key}\nTLS_CERT_FILE = {certificate}\nTLS_CA_CERT_FILE = {certificate}");
    cluster.hosts.iter().for_each(|host| host.configure_server(&settings));
}
