//! `status`, `history`, `check` and `events`.

use super::client::{Client, POLL_PERIOD};
use super::outcome::{NO_MASTER, Outcome};
use super::output::Output;
use super::target::{Source, Target};
use crate::control::{Request, Response, line};
use crate::report::{History, Severity, Snapshot, Verdict, history_table, table};
use crate::sys;
use crate::time::{Time, ms};
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

/// A node with no history at all has a hundred records after three hellos, and hears at the fourth that it has.
const CATCH_UP_TIME: Duration = ms(6000);
/// By then a daemon has heard from every node that runs, and has had its first word from the helper.
const WARM_UP_MS: u64 = 3000;

pub fn status(out: &mut Output, mut target: Target) -> Outcome {
    let snapshot = target.status()?;
    out.document(&table(&snapshot), &snapshot)?;
    Ok(if snapshot.holder.is_some() { ExitCode::SUCCESS } else { ExitCode::from(NO_MASTER) })
}

pub fn history(out: &mut Output, target: Target) -> Outcome {
    let deadline = sys::now() + CATCH_UP_TIME;
    loop {
        let History { changes, catching_up } = target.history()?;
        if catching_up && sys::now() < deadline {
            std::thread::sleep(POLL_PERIOD * 5);
            continue;
        } else if catching_up {
            eprintln!("leil-uraftctl: another node's history still differs, so this one may lack something");
        }
        out.document(&history_table(&changes), &changes)?;
        return Ok(ExitCode::SUCCESS);
    }
}

pub fn check(out: &mut Output, mut target: Target) -> Outcome {
    let is_final = |now: &Snapshot| now.uptime_ms >= WARM_UP_MS || Verdict::of(now).severity == Severity::Ok;
    let snapshot = target.await_status(ms(WARM_UP_MS), is_final)?.unwrap_or_else(|last| last);
    Ok(conclude(out, &Verdict::of(&snapshot)))
}

pub fn conclude(out: &mut Output, verdict: &Verdict) -> ExitCode {
    out.say(verdict.line());
    out.fact("severity", format!("{:?}", verdict.severity).to_ascii_lowercase());
    ExitCode::from(verdict.severity as u8)
}

pub fn events(mut client: Client) -> Outcome {
    client.send(&Request::Events)?;
    loop {
        if let Some(Response::Event(event)) = client.receive(Time::NEVER)?
            && std::io::stdout().write_all(&line(&event)).is_err()
        {
            return Ok(ExitCode::SUCCESS);
        }
    }
}
