//! `wait`.

use super::client::find_node;
use super::leadership::PROGRESS_PERIOD;
use super::outcome::{Failure, Outcome};
use super::output::Output;
use super::target::{Source, Target};
use crate::node::Kind;
use crate::report::{Snapshot, printable};
use crate::sys;
use crate::time::{Time, ms};
use std::io::Write;
use std::time::Duration;

const DEFAULT_TIMEOUT: Duration = ms(300_000);
const POLL_PERIOD: Duration = ms(100);
/// A node must say again this much later that all is well. What it said before may date from before a restart
/// of its daemon or its server.
const CONFIRMATION: Duration = ms(500);
/// How far that may outlast the timeout. Two followers hear of each other only once a second.
const LAST_CONFIRMATION: Duration = ms(4000);

#[derive(Clone, Copy)]
pub enum Goal<'a> {
    Master,
    AnyReady,
    Ready(&'a str),
}

/// Seconds, or a time with its unit.
pub fn parse_timeout(text: Option<String>) -> Result<Duration, Failure> {
    let Some(text) = text else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let timeout = seconds.or_else(|| humantime::parse_duration(&text).ok());
    timeout.ok_or_else(|| Failure::Usage(format!("--timeout takes seconds, or a time such as 10m, and not {text:?}")))
}

pub fn wait(out: &mut Output, mut target: Target, goal: Goal, timeout: Duration) -> Outcome {
    let deadline = sys::now() + timeout;
    // What has been true without a break, and since when.
    let mut met: Option<(String, Time)> = None;
    let mut progress = Progress { told: String::new(), at: sys::now() };
    loop {
        let asked = sys::now();
        let status = target.status();
        if let (Ok(snapshot), Goal::Ready(name)) = (&status, goal)
            && snapshot.nodes.iter().all(|node| node.reachable && node.software.is_some())
        {
            // Every name is known, so waiting would not mend this one.
            find_node(snapshot, name)?;
        }
        match status.and_then(|snapshot| judge(&snapshot, goal, asked)) {
            Ok((news, reported_at)) => {
                let since = met.take().filter(|(known, _)| *known == news).map(|(_, since)| since);
                if since.is_some_and(|since| reported_at >= Some(since + CONFIRMATION)) {
                    out.say(news);
                    return Ok(std::process::ExitCode::SUCCESS);
                }
                if sys::now() >= deadline + LAST_CONFIRMATION {
                    return Err(timed_out("the nodes have not confirmed their state".to_owned().into(), timeout));
                }
                met = Some((news, since.unwrap_or_else(sys::now)));
            }
            Err(failure) if sys::now() >= deadline => return Err(timed_out(failure, timeout)),
            Err(failure) => {
                met = None;
                progress.tell(&failure);
            }
        }
        std::thread::sleep(POLL_PERIOD);
    }
}

/// The last reason that was given for a long wait, and when.
struct Progress {
    told: String,
    at: Time,
}

impl Progress {
    fn tell(&mut self, failure: &Failure) {
        if let Failure::Refused(why) | Failure::NoDaemon(why) | Failure::NoMaster(why) = failure
            && *why != self.told
            && sys::now().since(self.at) >= PROGRESS_PERIOD
        {
            let _ = writeln!(std::io::stderr(), "Waiting: {}", printable(why));
            *self = Progress { told: why.clone(), at: sys::now() };
        }
    }
}

/// If the goal is met: the words for that, and the time of the oldest report that they rest on.
fn judge(snapshot: &Snapshot, goal: Goal, taken: Time) -> Result<(String, Option<Time>), Failure> {
    let master = snapshot.working_master().map_err(Failure::NoMaster)?;
    if let Some(refusal) = snapshot.refusal_of_clients().or_else(|| snapshot.wait_of_clients()) {
        return Err(format!("{} is master, but {refusal}", master.name).into());
    }
    let node = match goal {
        Goal::Master => master,
        Goal::AnyReady => snapshot.nodes.iter().find(|node| node.could_take_over).ok_or_else(|| {
            format!("no node is ready to take over from {}; 'leil-uraftctl status' says why", master.name)
        })?,
        Goal::Ready(name) => &snapshot.nodes[find_node(snapshot, name)?.0],
    };
    let oldest = master.reported_at(taken).min(node.reported_at(taken));
    if node.address == master.address {
        Ok((format!("{} is master.", master.name), oldest))
    } else if snapshot.leader.is_none() || !snapshot.is_member() {
        // A node hears who is master before the master has admitted it.
        Err(format!("{} has yet to accept this node", master.name).into())
    } else if node.kind == Some(Kind::Elector) && node.reachable {
        Ok((format!("{} is an elector, and {} is master.", node.name, master.name), oldest))
    } else if node.could_take_over {
        Ok((format!("{} is ready to take over from {}.", node.name, master.name), oldest))
    } else {
        Err(format!("{} is not ready to take over: {}", node.name, node.why_not_ready()).into())
    }
}

fn timed_out(failure: Failure, timeout: Duration) -> Failure {
    let prefix = |why| format!("gave up after {}: {why}", humantime::format_duration(timeout));
    match failure {
        Failure::Refused(why) => Failure::Refused(prefix(why)),
        Failure::NoDaemon(why) => Failure::NoDaemon(prefix(why)),
        Failure::NoMaster(why) => Failure::NoMaster(prefix(why)),
        other => other,
    }
}
