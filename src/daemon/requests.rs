//! Answering the status port, HTTP and the control socket.

use super::files::failovers::HistoryKeeper;
use super::parts::Daemon;
use super::resolved::ResolvedConfig;
use crate::control::{Request, Response};
use crate::report::{
    self, Counters, EventKind, EventLine, History, HistoryTotals, MasterChange, NodeStatus, Parsed, Snapshot,
    parse_request, respond, status_text, summary,
};
use crate::sys;

/// By then every peer that runs has told the digest of its history.
const FIRST_HELLOS_MS: u64 = 1500;

impl Daemon {
    /// The core's view, with the cause if this node cannot use its floating IP.
    pub fn survey(&self) -> Snapshot {
        let view = self.node.election();
        let mut snapshot = report::snapshot(view);
        if let Some(link) = self.link_trouble() {
            snapshot.reason = view.reason().map(|reason| report::explain(reason, view.me().port(), Some(&link)));
            snapshot.nodes[snapshot.id].cannot_lead = Some(link.to_string());
        }
        snapshot
    }

    /// As of now, and with what only the daemon knows.
    fn snapshot(&mut self) -> Snapshot {
        let now = sys::now();
        self.node.handle_inquiry(now);
        self.carry_out();
        let mut snapshot = self.survey();
        for (peer, trouble) in self.peers.wire.troubles(now) {
            let Some(id) = snapshot.nodes.iter().position(|node| node.address == Some(peer)) else { continue };
            snapshot.warnings.push(format!("node {id} ({}) {trouble}", snapshot.nodes[id].name));
            if !snapshot.mismatched.contains(&id) {
                snapshot.mismatched.push(id);
            }
        }
        let ResolvedConfig { config, names, .. } = &self.resolved;
        for (entry, text) in config.nodes.iter().zip(&config.settings.uraft_node_address) {
            let id = names.node_id(entry);
            let is_it = |node: &&mut NodeStatus| node.address == id && (id.is_some() || node.name == entry.host);
            if let Some(node) = snapshot.nodes.iter_mut().find(is_it) {
                node.listed_as = Some(text.0.clone());
            }
        }
        snapshot.key_fingerprints = Some(self.resolved.key_fingerprints.clone());
        let files = self.files.troubles().chain(&self.history.damage);
        snapshot.warnings.extend(files.chain(&self.reloader.warnings).chain(self.listeners.troubles()).cloned());
        let view = self.node.election();
        let masters_stranger = view.leader().and_then(|leader| view.peers.get(leader)?.config()?.stranger);
        snapshot.warnings.extend(self.client_network.warnings(masters_stranger));
        snapshot.warnings.extend(self.resolved.refusals.iter().map(ToString::to_string));
        // The history has better names, and the old master may have counted the loss since.
        let timeline = self.node.election().freshness.history().timeline;
        if let Some(record) = self.history.failovers.records().rfind(|record| record.timeline() == timeline) {
            snapshot.last_failover = Some(MasterChange::from(record).into());
        }
        snapshot
    }

    pub fn serve_status(&mut self) {
        let text = status_text(&self.snapshot());
        self.listeners.status.serve(&mut self.reactor, |_| Some(text.clone().into_bytes()));
    }

    pub fn serve_http(&mut self) {
        let snapshot = self.snapshot();
        let counters = Counters {
            helper_failures: self.helper.failures(),
            guard_restarts: self.guard.restarts,
            history: HistoryTotals::of(self.history.failovers.records()),
            ..self.counters
        };
        self.listeners.http.serve(&mut self.reactor, |bytes| match parse_request(bytes) {
            Parsed::Incomplete => None,
            request => Some(respond(&request, &snapshot, &counters, || history(&self.history, &snapshot))),
        });
    }

    pub fn serve_control(&mut self) {
        for (client, request) in self.listeners.control.requests(&mut self.reactor) {
            let response = match request {
                Request::Status => Response::Status(Box::new(self.snapshot())),
                Request::History => {
                    let snapshot = self.snapshot();
                    Response::History(history(&self.history, &snapshot))
                }
                Request::Events => {
                    let snapshot = self.snapshot();
                    self.listeners.control.subscribe(client);
                    Response::Event(EventLine::new(sys::unix_time(), EventKind::Current, summary(&snapshot), &snapshot))
                }
                Request::ChangeFlags(change) => {
                    self.node.handle_flag_change(sys::now(), change);
                    Response::Status(Box::new(self.snapshot()))
                }
                Request::Admin { executor, id, request } => {
                    Response::Progress(self.node.handle_request(sys::now(), executor, id, request))
                }
                Request::Foresee(request) => match self.node.election().foresee(request) {
                    Ok(()) => Response::Progress(None),
                    Err(why) => Response::Refused(why.to_string()),
                },
                Request::Run => {
                    self.listeners.runners.add(&self.listeners.control, client);
                    Response::Status(Box::new(self.snapshot()))
                }
                Request::Job(job) => {
                    self.listeners.runners.note_job(client, job);
                    continue;
                }
                Request::Stopped { id } => {
                    self.listeners.runners.stopped(client, id);
                    continue;
                }
            };
            self.carry_out();
            self.listeners.control.send(client, &response);
        }
    }
}

fn history(keeper: &HistoryKeeper, snapshot: &Snapshot) -> History {
    let HistoryKeeper { exchange, failovers, .. } = keeper;
    let changes =
        failovers.records().map(|record| MasterChange::from(record).with(failovers.aftermath(record.timeline())));
    let agrees = exchange.agrees(sys::now(), failovers);
    History {
        changes: changes.collect(),
        catching_up: !agrees.unwrap_or(snapshot.members == 1 || snapshot.uptime_ms >= FIRST_HELLOS_MS),
    }
}
