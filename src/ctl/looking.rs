//! `status`, `history` and `check`.

use super::client::{Client, POLL_PERIOD};
use super::outcome::{Failure, NO_MASTER, Outcome, print, say};
use crate::control::{Request, Response};
use crate::report::{Severity, Snapshot, Verdict, history_table, table};
use crate::sys;
use crate::time::ms;
use anyhow::Context;
use serde::Serialize;
use std::process::ExitCode;
use std::time::Duration;

/// A node with no history at all has a hundred records after three hellos, and hears at the fourth that it has.
const CATCH_UP_TIME: Duration = ms(6000);
/// By then a daemon has heard from every node that runs, and has had its first word from the helper.
const WARM_UP_MS: u64 = 3000;

fn json(value: &impl Serialize) -> Result<String, Failure> {
    Ok(serde_json::to_string_pretty(value).context("cannot print")? + "\n")
}

pub fn status(mut client: Client, as_json: bool) -> Outcome {
    let snapshot = client.status()?;
    print(&if as_json { json(&snapshot)? } else { table(&snapshot) })?;
    Ok(if snapshot.holder.is_some() { ExitCode::SUCCESS } else { ExitCode::from(NO_MASTER) })
}

pub fn history(mut client: Client, as_json: bool) -> Outcome {
    let deadline = sys::now() + CATCH_UP_TIME;
    loop {
        let Response::History { changes, catching_up } = client.ask(&Request::History)? else {
            return Err("the daemon answered with something else than its history".to_owned().into());
        };
        if catching_up && sys::now() < deadline {
            std::thread::sleep(POLL_PERIOD * 5);
            continue;
        } else if catching_up {
            eprintln!("leil-uraftctl: another node's history still differs, so this one may lack something");
        }
        return print(&if as_json { json(&changes)? } else { history_table(&changes) });
    }
}

pub fn check(mut client: Client) -> Outcome {
    let is_final = |now: &Snapshot| now.uptime_ms >= WARM_UP_MS || Verdict::of(now).severity == Severity::Ok;
    let snapshot = client.await_status(ms(WARM_UP_MS), is_final)?.unwrap_or_else(|last| last);
    Ok(conclude(&Verdict::of(&snapshot)))
}

pub fn conclude(verdict: &Verdict) -> ExitCode {
    say(verdict.line());
    ExitCode::from(verdict.severity as u8)
}
