//! Schedules in which a host, one copy or the whole filesystem is replaced.

use crate::clusters::{cluster, established, shadows, stall_all_but};
use crate::copy::Data;
use crate::host::Setup;
use crate::world::{MS, World};
use leil_uraft::node::{AdminRequest, Kind};

/// A name moves to a new host, while the old one may run on. Nodes learn of it one by one, amid faults.
pub fn moved_name(rng: &mut fastrand::Rng) -> World {
    let mut setups = cluster(rng, 3);
    let (old, new) = (rng.usize(..setups.len()), setups.len());
    setups.push(setups[old]);
    let mut world = World::new(rng.u64(..), setups);
    for host in &mut world.hosts {
        host.setup.listed = (1 << new) - 1;
    }
    for host in 0..new {
        world.boot(host);
    }
    // A node that has never followed a master can't know where a name used to lead.
    let knows_hosts = |world: &World| world.hosts[..new].iter().all(|host| !host.intended.hosts.is_empty());
    let has_formed = world.run_until(20_000 * MS, |world| world.master().is_some() && knows_hosts(world));
    world.require(has_formed, || "a node never learns the members' addresses".into());
    world.run(500 * MS);
    world.hosts[new].names[old] = new;
    world.boot(new);
    let mut unaware: Vec<_> = (0..new).collect();
    let mut missed_the_move = Vec::new();
    for _ in 0..rng.u8(2..8) {
        world.checks.faults += 1;
        let informed = rng.usize(..new);
        world.move_name(informed, old, new);
        unaware.retain(|&host| host != informed);
        // Each side of a partition has one of the two hosts.
        let side = rng.u16(..) & !(1 << new) | 1 << old;
        for host in world.all() {
            world.network.cut[host] = if side >> host & 1 == 1 { !side } else { side };
        }
        if rng.bool() {
            let host = rng.usize(..new);
            world.kill_daemon(host);
            world.start_daemon(host);
        }
        world.run(rng.u64(..2000 * MS));
        missed_the_move.extend(unaware.iter().filter(|&&host| !world.members_of(host).contains(&old)).copied());
    }
    world.heal_network();
    world.network.isolate(old);
    for host in (0..new).filter(|&host| host != old) {
        world.move_name(host, old, new);
    }
    let expected: Vec<_> = (0..new).map(|host| if host == old { new } else { host }).collect();
    let has_rejoined = world.run_until(25_000 * MS, |world| {
        world.members_of(new) == expected && world.hosts[new].intended.list.is_stored()
    });
    // Only the old host may have had the last changes, and it is not coming back.
    let Some(master) = world.master() else { return world };
    // A master that saw the old host removed before it saw the name move takes the removal for an operator's.
    let needs_adding = missed_the_move.contains(&master);
    world.require(has_rejoined || needs_adding, || "the new host never takes the old one's place".into());
    world
}

/// Most names move at once, while the last old host has the only fresh copy.
pub fn most_names_move(rng: &mut fastrand::Rng) -> World {
    let setup = Setup { kind: Kind::Metadata, listed: 0b111, ..cluster(rng, 1)[0] };
    let mut world = World::new(rng.u64(..), vec![Setup { has_watch: true, ..setup }; 5]);
    for host in 0..3 {
        world.boot(host);
    }
    world.run(2500 * MS);
    let Some(master) = world.master() else { return world };
    let moves: Vec<_> = (0..3).filter(|&host| host != master).zip(3..).collect();
    for &(old, new) in &moves {
        world.power_off(old);
        world.hosts[new].persistent = world.hosts[old].persistent.clone();
        world.hosts[new].server.data = world.hosts[old].server.data.clone();
    }
    world.run(1500 * MS);
    for host in [master, 3, 4] {
        for &(old, new) in &moves {
            world.move_name(host, old, new);
        }
        world.boot(host);
    }
    world.checks.faults += 2;
    world.checks.hands_over = Some(master);
    let resumes = world.run_until(6000 * MS, |world| world.master() == Some(master));
    world.require(resumes, || "the last old host never joins the new ones".into());
    for host in [master, 3, 4] {
        world.hosts[host].setup.listed = 1 << master | 0b11000;
    }
    // The old hosts stay away.
    for (old, _) in moves {
        world.hosts[old].setup = Setup { kind: Kind::Elector, listed: 1 << old, ..setup };
        world.lose_state(old);
    }
    world.checks.hands_over = None;
    world
}

/// The only fresh copy is on the node whose restore is cut short. No stale one may take its place.
pub fn interrupted_restore(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3).into_iter().map(|setup| Setup { has_watch: true, ..setup });
    let (mut world, master) = established(rng, setups.collect());
    stall_all_but(&mut world, master, 0);
    world.run(2500 * MS);
    // Either filesystem may go on, but only from this node.
    world.checks.freshness_is_waived = true;
    let backup = Data::backup(50);
    let restore = |world: &mut World| _ = world.ask(master, master, world.now, AdminRequest::Restore { version: 50 });
    world.hosts[master].server.staged = Some(backup.clone());
    world.hosts[master].helper.slowness = 50 * MS;
    restore(&mut world);
    world.run(rng.u64(..200 * MS));
    world.power_off(master);
    world.boot(master);
    world.checks.faults += 2;
    if !world.run_until(3000 * MS, |world| world.master().is_some()) {
        world.require(world.hosts[master].server.data == backup, || "an intact copy is refused".into());
        restore(&mut world);
        world.run(1000 * MS);
    }
    world.require(world.master() == Some(master), || "a stale master after an interrupted restore".into());
    world
}

/// Once a restored master has served, no copy from before may be promoted, whatever was away or forgotten.
pub fn restore(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3).into_iter().map(|setup| Setup { kind: Kind::Metadata, has_watch: true, ..setup });
    let (mut world, _) = established(rng, setups.collect());
    world.checks.freshness_is_waived = true;
    for _ in 0..3 {
        if let Some(master) = world.master() {
            world.ask(master, master, world.now, AdminRequest::Switchover { to: None });
        }
        world.run(600 * MS);
    }
    let restorer = rng.usize(world.all());
    let away = (restorer + 1) % world.hosts.len();
    if rng.bool() {
        world.power_off(away);
        for host in world.all().filter(|&host| host != away && rng.u8(..8) > 0).collect::<Vec<_>>() {
            // A disaster may have taken the markers too.
            world.lose_state(host);
            world.hosts[host].server.data = Data::at(0);
            world.boot(host);
        }
    }
    world.run(1200 * MS);
    let backup = Data::backup(rng.u64(2..500));
    world.hosts[restorer].server.staged = Some(backup.clone());
    world.drive(restorer, |node, _| node.set_wall_clock(1_798_000_000));
    world.ask(restorer, restorer, world.now, AdminRequest::Restore { version: backup.version() });
    world.checks.faults += 2;
    let is_interrupted = rng.u8(..3) == 0;
    if is_interrupted {
        world.run(rng.u64(..150 * MS));
        world.any_fault();
    }
    let has_backup =
        |world: &World| world.master().is_some_and(|master| world.hosts[master].server.data.shared_with(&backup) > 0);
    let is_restored = world.run_until(3000 * MS, has_backup);
    world.require(is_restored || is_interrupted, || "the backup was not restored".into());
    if is_interrupted {
        // If no other copy will do, only the operator can end the wait.
        world.heal_everything();
        // A master whose daemon the fault has ended has yet to be fenced.
        world.run(100 * MS);
        if !world.run_until(3000 * MS, |world| world.master().is_some()) {
            world.ask(restorer, restorer, world.now, AdminRequest::Restore { version: backup.version() });
        }
    } else {
        world.run(rng.u64(100..1500) * MS);
        world.checks.restored = Some(backup);
        for host in world.all() {
            world.power_off(host);
        }
        for host in world.all().filter(|&host| host != restorer || rng.bool()).collect::<Vec<_>>() {
            world.boot(host);
        }
        world.run(3000 * MS);
    }
    world
}

/// The shadow's copy is damaged in a way that only an operator knows of.
pub fn reinit(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3);
    let (mut world, master) = established(rng, setups);
    let shadow = shadows(&world, master)[0];
    // A node that has just started follows no master yet, and would refuse.
    world.run(1000 * MS);
    world.hosts[shadow].server.data = Data::backup(world.hosts[shadow].server.data.version());
    world.checks.faults += 1;
    let losses = world.checks.address_losses;
    for (id, host) in [(1, master), (2, shadow)] {
        world.ask(master, host, id, AdminRequest::Reinit);
    }
    world.run(1000 * MS);
    let is_undisturbed = world.checks.address_losses == losses && world.holder() == Some(master);
    world.require(is_undisturbed, || "reinit disturbed the master".into());
    world
}
