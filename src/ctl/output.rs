//! A command's result, as text or as JSON. A command tells what it has to tell once, and never asks which is wanted.
//!
//! Text is printed as it comes. JSON is one object, printed at the end, whether the command has worked or failed.

use super::outcome::Failure;
use crate::report::printable;
use anyhow::Context;
use serde::Serialize;
use serde_json::{Map, Value};
use std::io::{IsTerminal, Write};

pub struct Output {
    as_json: bool,
    is_dry_run: bool,
    messages: Vec<String>,
    facts: Map<String, Value>,
    /// `None` for a command that only looks.
    changed: Option<bool>,
    /// The result has a form of its own, and is out already.
    is_printed: bool,
}

impl Output {
    pub fn new(as_json: bool) -> Output {
        Output { as_json, is_dry_run: false, messages: Vec::new(), facts: Map::new(), changed: None, is_printed: false }
    }

    /// The result will say whether the command has changed anything.
    pub fn may_change(&mut self, is_dry_run: bool) {
        self.changed = Some(false);
        self.is_dry_run = is_dry_run;
    }

    /// One line, or one of the JSON's `messages`. It ignores errors, so that a closed pipe can't interrupt a change.
    pub fn say(&mut self, line: impl std::fmt::Display) {
        if self.as_json {
            self.messages.push(line.to_string());
        } else {
            let _ = writeln!(std::io::stdout(), "{}", printable(&line.to_string()));
        }
    }

    /// Text that is the result itself, and so must not be lost. The JSON has it among its facts.
    pub fn print(&self, text: &str) -> Result<(), Failure> {
        if self.as_json { Ok(()) } else { print(text) }
    }

    /// A field of the JSON, for something that the text says in words.
    pub fn fact(&mut self, name: &str, value: impl Serialize) {
        self.facts.insert(name.to_owned(), serde_json::to_value(value).unwrap_or_default());
    }

    /// The whole result, for a command whose JSON is a record of its own.
    pub fn document(&mut self, text: &str, value: &impl Serialize) -> Result<(), Failure> {
        self.is_printed = true;
        match self.as_json {
            true => print(&(serde_json::to_string_pretty(value).context("cannot print")? + "\n")),
            false => print(text),
        }
    }

    /// Call before the first change. False in a dry run, which must then end.
    #[must_use]
    pub fn begin_change(&mut self) -> bool {
        self.changed = Some(true);
        if self.is_dry_run {
            self.say("This was a dry run, so nothing was changed.");
        }
        !self.is_dry_run
    }

    /// For a command with no dry run.
    pub fn note_change(&mut self) {
        self.changed = Some(true);
    }

    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    /// Asks only if someone is there to answer.
    pub fn confirm(&self, question: &str) -> Result<(), Failure> {
        if self.as_json || self.is_dry_run || !std::io::stdin().is_terminal() {
            return Ok(());
        }
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        match answer.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err("nothing was changed".to_owned().into()),
        }
    }

    /// `error` is why the command has failed, if it has.
    pub fn finish(mut self, error: Option<&str>) {
        if !self.as_json || self.is_printed {
            return;
        }
        if let Some(changed) = self.changed {
            // What a change that failed has left behind is not known.
            self.fact("changed", (!changed || error.is_none()).then_some(changed));
            self.fact("dry_run", self.is_dry_run);
        }
        self.fact("error", error);
        self.facts.insert("messages".to_owned(), self.messages.into());
        let _ = std::io::stdout().write_all(&crate::control::line(&self.facts));
    }
}

pub fn print(text: &str) -> Result<(), Failure> {
    Ok(std::io::stdout().write_all(text.as_bytes()).context("cannot write")?)
}
