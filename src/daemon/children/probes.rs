//! Looking at the server: through `watch` if it runs, else with `isalive` and `metadata-version`.

use super::verbs::{Call, log_extra_line};
use super::watch::Watch;
use crate::config::Settings;
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::node::{Input, Reading, Server, ServerState};
use crate::sys::child::Program;
use crate::sys::{self, logging, process::Exit};
use crate::time::{Time, ms};
use nix::unistd::Pid;
use std::time::Duration;

const LONGEST_TIMEOUT: Duration = ms(30_000);
const IS_ALIVE: &str = "isalive";
const METADATA_VERSION: &str = "metadata-version";

#[derive(Default)]
pub struct Probes {
    pub watch: Watch,
    call: Option<(Call, Time)>,
    wants_version: bool,
    /// Twice what each verb last took. It overrides a shorter configured timeout, so a slow helper gets to answer
    /// in the end.
    alive_timeout: Duration,
    version_timeout: Duration,
    pub failures: u64,
}

impl Probes {
    pub fn probe(
        &mut self,
        reactor: &mut Reactor,
        helper: &Program,
        settings: &Settings,
        with_version: bool,
        inputs: &mut Vec<Input>,
    ) {
        if !self.watch.ask(reactor) {
            self.wants_version = with_version;
            self.call(reactor, helper, settings, IS_ALIVE, inputs);
        }
    }

    fn learned_timeout(&mut self, verb: &str) -> &mut Duration {
        if verb == IS_ALIVE { &mut self.alive_timeout } else { &mut self.version_timeout }
    }

    fn call(
        &mut self,
        reactor: &mut Reactor,
        helper: &Program,
        settings: &Settings,
        verb: &'static str,
        inputs: &mut Vec<Input>,
    ) {
        let host = &settings.local_master_address.0;
        let port = settings.local_master_matocl_port.0.to_string();
        let arguments = if verb == IS_ALIVE { vec![verb] } else { vec![verb, host, &port] };
        let timeout = settings.uraft_getversion_timeout.span().max(*self.learned_timeout(verb));
        let call = Call::start(reactor, (Source::Probe, Timer::Probe), verb, helper.command(&arguments), timeout, None);
        self.call = call.map(|call| (call, sys::now()));
        if self.call.is_none() {
            inputs.push(Input::Probed(None));
        }
    }

    pub fn read(&mut self, reactor: &mut Reactor, inputs: &mut Vec<Input>) {
        self.watch.read(reactor, inputs);
        if let Some((call, _)) = &mut self.call {
            call.read(false);
        }
    }

    pub fn time_out(&mut self) {
        if let Some((call, _)) = &mut self.call {
            call.time_out();
        }
    }

    pub fn child_ended(
        &mut self,
        reactor: &mut Reactor,
        helper: &Program,
        settings: &Settings,
        (pid, exit): (Pid, Exit),
        inputs: &mut Vec<Input>,
    ) {
        self.watch.child_ended(reactor, pid, exit, inputs);
        let Some((call, started)) = self.call.take_if(|(call, _)| call.pid() == pid) else { return };
        let verb = call.name;
        let ended = call.end(reactor, exit);
        *self.learned_timeout(verb) = (sys::now().since(started) * 2).min(LONGEST_TIMEOUT);
        let output = ended.exit.map(|_| &ended.output);
        let server = |state, version| Some(Server { state, version, ..Server::default() });
        let alive = output.filter(|_| verb == IS_ALIVE).and_then(|output| log_extra_line(verb, output, output.alive()));
        let answer = match (verb, alive) {
            (IS_ALIVE, Some(true)) if self.wants_version => {
                return self.call(reactor, helper, settings, METADATA_VERSION, inputs);
            }
            (IS_ALIVE, Some(true)) => server(ServerState::Alive, None),
            (IS_ALIVE, Some(false)) => server(ServerState::Dead, None),
            (IS_ALIVE, None) => None,
            _ => output
                .and_then(|output| log_extra_line(verb, output, output.version()))
                .and_then(|version| server(ServerState::Alive, Some(version))),
        };
        if answer.is_none() {
            self.failures += 1;
            let expected = if verb == IS_ALIVE { "\"alive\" or \"dead\"" } else { "a number" };
            if let Some(output) = output {
                logging::warn_about(
                    verb,
                    &format!("{verb} printed {:?} ({exit}), and not {expected}", output.first_lines()),
                );
            }
        }
        // The server runs, and the helper could get no version out of it.
        let answer = answer.or(server(ServerState::Silent, None).filter(|_| verb == METADATA_VERSION));
        inputs.push(Input::Probed(answer.map(|server| Reading { server, watched: false, alert: false })));
    }

    pub fn stop(&self) {
        self.watch.stop();
        if let Some((call, _)) = &self.call {
            call.kill();
        }
    }
}
