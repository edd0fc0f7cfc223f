//! The guarantees, judged from the true state of the world and never from a node's own opinion.

use crate::copy::Data;
use crate::host::Host;
use crate::world::{MS, World, address};
use leil_uraft::node::{AdminRequest, Kind, MemberList, Timeline};
use leil_uraft::time::micros;

/// After everything is healed: the longest back-off that a schedule can earn, and a cold start.
pub const RECOVERY_BOUND: u64 = 20_000 * MS;

#[derive(Default)]
pub struct Checks {
    pub violation: Option<String>,
    pub faults: u64,
    /// The faults drawn so far, for the message of a violation.
    pub fault_names: Vec<String>,
    pub promotions: u64,
    pub address_losses: u64,
    /// The ticks in which a master has held its clients.
    pub held_ticks: u64,
    pub member_changes: u64,
    /// The last member list that a leader reported as stored on a majority.
    pub acknowledged: MemberList,
    /// Files were lost, an operator accepted a loss, or upstream's daemon votes, so a stale master is no violation.
    pub freshness_is_waived: bool,
    /// `promote --accept-loss` takes any copy.
    pub operator_has_chosen: bool,
    /// Upstream's daemon has led, and it keeps no account of timelines.
    pub forks_went_unrecorded: bool,
    pub upstream_led_last: bool,
    /// Upstream's daemon has promoted its server while another was still master.
    upstream_has_forked: bool,
    /// Nothing else is wrong, so the next promotion must pick the best copy there is.
    pub expects_freshest: bool,
    /// The next promotion must have everything that this host's server has.
    pub hands_over: Option<usize>,
    /// Every promotion must have this backup.
    pub restored: Option<Data>,
}

impl World {
    pub fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds && self.checks.violation.is_none() {
            self.checks.violation = Some(format!("at {} ms: {}", self.now / MS, violation()));
        }
    }

    /// Two of upstream's daemons may overlap each other; none may overlap one of ours.
    pub fn check_new_holder(&mut self, host: usize) {
        let is_upstream = |host: usize| self.hosts[host].legacy.is_some();
        let other = self.all().find(|&other| {
            other != host && self.hosts[other].has_address && !(is_upstream(host) && is_upstream(other))
        });
        self.require(other.is_none(), || format!("two holders: {host} and {other:?}"));
        self.check_list_of_leader(host);
    }

    pub fn check_promotion(&mut self, host: usize) {
        self.checks.promotions += 1;
        self.checks.upstream_led_last = self.hosts[host].legacy.is_some();
        let is_second = self.all().any(|other| other != host && self.hosts[other].server.master_of.is_some());
        self.checks.upstream_has_forked |= self.checks.upstream_led_last && is_second;
        self.check_not_spliced(host);
        let data = self.hosts[host].server.data.clone();
        self.note(host, format!("* promoted with {data:?}"));
        self.account.promoted(self.now, host, &data);
        let is_old = self.checks.restored.as_ref().is_some_and(|backup| data.shared_with(backup) == 0);
        self.require(!is_old, || format!("an old copy wins after a restore: {data:?}"));
        if let Some(former) = self.checks.hands_over.take() {
            let mut had = self.hosts[former].server.data.clone();
            had.truncate(had.version() - self.hosts[former].server.late_changes);
            self.require(data.shared_with(&had) == had.version(), || {
                format!("the handover lost changes: {had:?} became {data:?}")
            });
        }
        if std::mem::take(&mut self.checks.expects_freshest) {
            let best = self
                .hosts
                .iter()
                .filter(|other| other.server.running || other.starts == 0)
                .filter(|other| other.setup.kind == Kind::Metadata);
            let best = best.map(|other| other.server.data.version()).max().unwrap_or(0);
            self.require(data.version() >= best, || {
                format!("not the freshest: {host} has {}, and {best} exists", data.version())
            });
        }
    }

    /// A node with no leader, or that can't lead, gives a reason. Scripts search the status for the names of
    /// upstream's fields, so what follows those must contain none of them.
    pub fn check_says_why(&mut self) {
        for host in self.all() {
            let Some(snapshot) = self.snapshot(host) else { continue };
            let needs_reason =
                snapshot.leader.is_none() || (snapshot.me().cannot_lead.is_some() && !snapshot.holds_lease);
            self.require(!needs_reason || snapshot.reason.is_some(), || {
                format!("{host} gives no reason: {snapshot:?}")
            });
            let text = leil_uraft::report::status_text(&snapshot).to_lowercase();
            let added = |name| text.find(name).map(|start| &text[start..]);
            let reason = added("\nreason=").or(added("\ndegraded=")).unwrap_or_default();
            let searched =
                ["ver", "term", "state", "votes", "heart", "recv", "leader", "follower", "candidate", "president"];
            self.require(!searched.iter().any(|word| reason.contains(word)), || {
                format!("a script's search would match {reason:?}")
            });
        }
    }

    /// The last master's copy, if there are two histories and no record of which went on, or of which that copy has.
    fn operators_choice(&self) -> Option<usize> {
        let data = |host: usize| &self.hosts[host].server.data;
        let servers = || self.all().filter(|&host| self.hosts[host].setup.kind == Kind::Metadata);
        let has_no_trace_of_leading = |&host: &usize| {
            let (history, marker) = (&self.hosts[host].persistent.history, data(host).mark().timeline);
            let names_another = marker != Timeline::default() && marker != history.timeline;
            self.hosts[host].state_was_damaged && history.leader() == Some(address(host)) && names_another
        };
        if let Some(host) = servers().find(has_no_trace_of_leading) {
            return Some(host);
        }
        let whole = servers().filter(|&host| data(host).spliced_at.is_none());
        let latest = whole.max_by_key(|&host| (data(host).mark().timeline, data(host).version()))?;
        let last_term = data(latest).mark().timeline.term.max(1);
        let all_have_forgotten = self.hosts.iter().all(|host| host.persistent.history.term < last_term);
        let another_is_longer = servers().any(|host| data(host).version() > data(latest).version());
        let remembers_another = |host: &Host| {
            host.persistent.history.marked && host.persistent.history.timeline != data(latest).mark().timeline
        };
        let upstream_has_overruled = self.checks.upstream_led_last && self.hosts.iter().any(remembers_another);
        let floor = self.hosts.iter().map(|host| host.persistent.newest).max().unwrap_or(0);
        let no_other_is_fresh = servers()
            .all(|host| data(host).mark().timeline == data(latest).mark().timeline || data(host).version() < floor);
        let is_in_doubt = another_is_longer || (floor > 0 && no_other_is_fresh);
        ((all_have_forgotten && is_in_doubt) || upstream_has_overruled).then_some(latest)
    }

    /// A fork of upstream's can raise the floor beyond every copy. Its daemon doesn't say which side its own copy is on,
    /// so only an operator can choose. In every other case a master must appear by itself.
    pub fn check_mixed_cluster_has_master(&mut self) {
        if !self.run_until(RECOVERY_BOUND, |world| world.master().is_some()) && self.checks.upstream_has_forked {
            let version = |&host: &usize| self.hosts[host].server.data.version();
            let ours = || self.all().filter(|&host| self.hosts[host].daemon.is_some());
            let floor = ours().map(|host| self.hosts[host].persistent.newest).max();
            let all_fall_short = self.all().all(|host| Some(version(&host)) < floor);
            if let Some(host) = ours().max_by_key(version).filter(|_| all_fall_short) {
                self.accept_loss_on(host);
            }
        }
        self.require(self.master().is_some(), || "no master in a mixed cluster".into());
    }

    fn accept_loss_on(&mut self, host: usize) {
        let promote = AdminRequest::Promote { accept_loss: true };
        self.drive(host, |node, now| node.handle_request(now, address(host), u64::MAX, promote));
        self.run_until(RECOVERY_BOUND, |world| world.master().is_some());
    }

    /// With every fault healed: a master appears, and every shadow ends up with its history.
    pub fn check_recovery(&mut self) {
        if !self.run_until(RECOVERY_BOUND, |world| world.master().is_some())
            && let Some(host) = self.operators_choice()
        {
            self.accept_loss_on(host);
        }
        self.require(self.master().is_some(), || "no master after healing".into());
        let in_step = |world: &World| {
            world.master().is_some_and(|master| {
                let history = &world.hosts[master].server.data;
                let members = world.members_of(master).into_iter().map(|host| &world.hosts[host]);
                let mut servers = members.filter(|host| host.setup.kind == Kind::Metadata);
                servers.all(|host| {
                    let branch_is_known = host.intended.timeline == world.hosts[master].intended.timeline;
                    let matches = host.server.data.shared_with(history) == host.server.data.version();
                    host.server.loaded && branch_is_known && (matches || world.checks.forks_went_unrecorded)
                })
            })
        };
        let converged = self.run_until(RECOVERY_BOUND, in_step);
        let copies: Vec<_> =
            self.hosts.iter().map(|host| (host.intended.timeline.term, host.server.data.clone())).collect();
        self.require(converged, || format!("a shadow stays forked or unloaded: {copies:?}"));
    }

    /// Every node's stored floor, the lowest version that it would elect, soon reaches the master's present version.
    pub fn check_floor_keeps_up(&mut self) {
        let Some(master) = self.master() else { return };
        let version = self.hosts[master].server.data.version();
        let setup = self.hosts[master].setup;
        let readings = if setup.has_watch { 1300 * MS } else { 2 * 1300 * MS };
        let storing = 1100 * MS;
        self.run(micros(setup.timing.max_lag) + readings + storing);
        let lowest = self.hosts.iter().map(|host| host.persistent.history.floor).min().unwrap();
        self.require(lowest >= version, || format!("a stored floor is {lowest}, long after version {version}"));
    }
}
