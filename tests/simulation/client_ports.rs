//! Members that ask each other as a client would, and the schedules for a master that clients can't use.

use crate::clusters::{established, shadows};
use crate::fitness::{Flaw, watched_cluster};
use crate::host::Setup;
use crate::world::{Happening, MS, Micros, World, address};
use leil_uraft::node::{AdminRequest, Admission, Answer, ClientSide, Finding, Kind, Reach};

const ROUND: Micros = 1000 * MS;

impl World {
    fn answer(&self, asker: usize, asked: usize) -> Answer {
        if !self.reaches(asker, asked) {
            Answer::Nothing
        } else if self.has_flaw(asked, Flaw::Firewall) || self.has_flaw(asker, Flaw::OutboundFirewall) {
            Answer::HostOnly
        } else {
            Answer::Whole
        }
    }

    /// As in the daemon, an answer worsens only when it has been worse for a whole round.
    pub fn ask_members(&mut self, host: usize, earlier: &[Answer]) {
        let machine = &self.hosts[host];
        let Some(daemon) = machine.daemon.as_ref().filter(|_| machine.setup.kind != Kind::Elector) else { return };
        let election = daemon.node.election();
        let is_asked = |&other: &usize| {
            let peer = election.peers.get(address(other)).filter(|peer| election.is_reachable(peer));
            peer.and_then(|peer| peer.config()).is_some_and(|config| !config.reach.is_empty())
        };
        let now = |other| if is_asked(&other) { self.answer(host, other) } else { Answer::Whole };
        let latest: Vec<_> = self.all().map(now).collect();
        let believed = |other: usize| latest[other].max(*earlier.get(other).unwrap_or(&Answer::Whole));
        let reach = Reach {
            address: Some(address(host).ip()),
            master: election.open_master(),
            floating_ip_answers: false,
            answers: self.all().filter(is_asked).map(|other| (address(other), believed(other))).collect(),
            outsider_answers: machine.carrier && !self.has_flaw(host, Flaw::NoClientNetwork),
        };
        let found = ClientSide { reach: vec![reach], ..ClientSide::default() };
        let (start, is_news) = (machine.starts, found != election.checks.client_side);
        if is_news {
            self.drive(host, |node, now| node.handle_finding(now, Finding::ClientSide(found)));
        }
        self.schedule(ROUND, host, Happening::Round { start, earlier: latest });
    }

    pub fn admission(&self, master: usize) -> Admission {
        Admission { chunkservers: u32::from(!self.has_flaw(master, Flaw::NoChunkservers)), ..Admission::default() }
    }
}

fn servers_only(rng: &mut fastrand::Rng) -> (World, usize) {
    let setups = watched_cluster(rng).into_iter().map(|setup| Setup { kind: Kind::Metadata, ..setup });
    established(rng, setups.collect())
}

/// One shadow's host reaches no other's client port. The master must stay.
pub fn odd_one_out(rng: &mut fastrand::Rng) -> World {
    let (mut world, master) = servers_only(rng);
    let losses = world.checks.address_losses;
    world.set_flaw(rng.choice(shadows(&world, master)).unwrap(), Flaw::OutboundFirewall, true);
    world.checks.faults += 1;
    world.run(7000 * MS);
    let is_blamed = world.snapshot(master).is_some_and(|snapshot| !snapshot.me().degraded.is_empty());
    world.require(!is_blamed && world.checks.address_losses == losses, || "the odd one out is believed".into());
    world
}

/// No chunkserver finds the node that an operator has chosen. The master must go back with all its changes, and stay
/// there even if the chunkservers have gone meanwhile.
pub fn successor_without_chunkservers(rng: &mut fastrand::Rng) -> World {
    let (mut world, first) = servers_only(rng);
    let chosen = rng.choice(shadows(&world, first)).unwrap();
    world.set_flaw(chosen, Flaw::NoChunkservers, true);
    world.checks.faults += 1;
    world.run(1500 * MS);
    world.ask(first, first, world.now, AdminRequest::Switchover { to: Some(address(chosen)) });
    let has_moved = world.run_until(5000 * MS, |world| world.master() == Some(chosen));
    world.require(has_moved, || "no switchover".into());
    world.run(2000 * MS);
    let is_called_done = world.snapshot(chosen).is_some_and(|snapshot| snapshot.awaits.is_none());
    world.require(!is_called_done, || "clients count as admitted with no chunkserver".into());
    let have_gone = rng.bool();
    world.set_flaw(first, Flaw::NoChunkservers, have_gone);
    world.checks.hands_over = Some(chosen);
    let is_back = world.run_until(32_000 * MS, |world| world.master() == Some(first));
    world.require(is_back, || "a master stays where no chunkserver finds it".into());
    let promotions = world.checks.promotions;
    world.run(if have_gone { 35_000 * MS } else { 2000 * MS });
    world.require(world.checks.promotions == promotions, || "the master bounces for want of chunkservers".into());
    world
}
