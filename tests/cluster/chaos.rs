//! Random faults on the real programs. `CHAOS_FAULTS`, `CHAOS_SEED` and `CHAOS_TIMEOUT` set the run.

use crate::failover::GENTLY;
use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::{lan, number_from_environment, pause, wait_until};
use nix::sys::signal::{Signal, kill};

crate::tests! {
    random_faults_never_give_two_holders: Both + "nft",
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Partition,
    OneWayPartition,
    PartialPartition,
    Loss,
    HostLoss,
    Daemon(Signal),
    Guard(Signal),
    Server(Signal),
    KillDuringPromotion,
}

const FAULTS: [Fault; 13] = {
    use {Fault::*, Signal::*};
    [
        Partition,
        OneWayPartition,
        PartialPartition,
        Loss,
        HostLoss,
        Daemon(SIGKILL),
        Daemon(SIGSTOP),
        Daemon(SIGTERM),
        Guard(SIGKILL),
        Guard(SIGSTOP),
        Server(SIGKILL),
        Server(SIGSTOP),
        KillDuringPromotion,
    ]
};

fn random_faults_never_give_two_holders(server: Server) {
    let (count, seed) = (number_from_environment("CHAOS_FAULTS", 26), number_from_environment("CHAOS_SEED", 1));
    let timeout = number_from_environment("CHAOS_TIMEOUT", 1000);
    let (mut cluster, mut rng) = (Cluster::new(3, server), fastrand::Rng::with_seed(seed));
    cluster
        .set("ELECTION_TIMEOUT_MIN", timeout)
        .set("ELECTION_TIMEOUT_MAX", timeout * 3 / 2)
        .set("URAFT_HANG_TIMEOUT", 1000);
    // The address comes last, so a promotion that outlived its lease would show.
    let slow = "promote) if rm ../slow 2>/dev/null; then touch promoting; sleep 1.5; fi ;;";
    cluster.hosts.iter_mut().for_each(|host| host.use_helper(slow));
    cluster.boot();
    let client = Client::start(&cluster, GENTLY * 4);
    let mut faults: Vec<_> = FAULTS.iter().cycle().take(count as usize).collect();
    rng.shuffle(&mut faults);
    for &fault in faults {
        let master = cluster.await_settled();
        let victim = if rng.u8(..4) > 0 { master } else { rng.usize(..3) };
        eprintln!("{fault:?} on host {victim}, with master {master}");
        inject(&mut cluster, fault, victim, master, rng.u64(..timeout * 5 / 2));
        cluster.await_master();
        assert_eq!(cluster.record().overlaps, 0, "after {fault:?}");
    }
    client.await_progress();
    let record = cluster.record();
    println!(
        "seed {seed}: {count} faults, {} gains of the address, two holders for {:?}",
        record.gains.len(),
        record.overlap_time
    );
}

/// Heals the fault after `millis`.
fn inject(cluster: &mut Cluster, fault: Fault, victim: usize, master: usize, millis: u64) {
    let other = (victim + 1) % 3;
    let filter = |rules: &[String]| _ = (lan::drop_matching(rules), pause(millis), lan::drop_matching(&[]));
    let signal = |pid, signal| _ = (kill(pid, signal), pause(millis), kill(pid, Signal::SIGCONT));
    let host = &mut cluster[victim];
    match fault {
        Fault::Partition => _ = (host.unplug(), pause(millis), host.plug()),
        Fault::OneWayPartition => filter(&[if millis.is_multiple_of(2) { lan::to(victim) } else { lan::from(victim) }]),
        Fault::PartialPartition => {
            filter(&[(victim, other), (other, victim)].map(|(a, b)| format!("{} {}", lan::from(a), lan::to(b))))
        }
        Fault::Loss => filter(&[lan::at_random(20)]),
        Fault::HostLoss => _ = (host.power_off(), pause(millis), host.plug(), host.boot()),
        Fault::Daemon(Signal::SIGSTOP) => signal(host.daemon_pid(), Signal::SIGSTOP),
        Fault::Daemon(ending) => _ = (host.end_daemon(ending), pause(millis), host.start_daemon()),
        Fault::Guard(sent) => {
            // Cut off as well, so that it has a fence to miss.
            let guard = host.guard_pid();
            _ = (host.unplug(), signal(guard, sent), host.plug());
        }
        Fault::Server(sent) => host.server_pid().into_iter().for_each(|server| signal(server, sent)),
        Fault::KillDuringPromotion => {
            std::fs::write(host.folder.join("../slow"), "").unwrap();
            cluster[master].signal_server(Signal::SIGKILL);
            let is_promoting = |id: &usize| std::fs::remove_file(cluster[*id].folder.join("promoting")).is_ok();
            let slow = crate::rig::wait_for("a promotion", || (0..3).find(is_promoting));
            cluster[slow].end_daemon(Signal::SIGKILL);
            wait_until("its promotion to end", || cluster[slow].processes_named("sleep").is_empty());
            _ = (pause(millis), cluster[slow].start_daemon());
        }
    }
}
