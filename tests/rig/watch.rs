//! The helper's `watch` verb, asked as the daemon asks it.

use super::host::Host;
use super::wait_for;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

pub struct Watch {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Watch {
    pub fn start(host: &Host) -> Watch {
        Watch::run(host, &mut host.tool("leil-uraft-helper", "watch"))
    }

    pub fn run(host: &Host, command: &mut Command) -> Watch {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(host.log_file()).spawn().unwrap();
        Watch { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// The answer, without the word that makes it one.
    pub fn ask(&mut self) -> String {
        self.child.stdin.as_mut().unwrap().write_all(b"1\n").unwrap();
        self.lines.find_map(|line| Some(line.unwrap().strip_suffix(" ask=1")?.to_owned())).expect("an answer")
    }

    pub fn await_unasked(&mut self, word: &str) {
        self.lines.find(|line| line.as_ref().unwrap().split(' ').any(|said| said == word)).expect("a line").unwrap();
    }

    pub fn await_line(&mut self, start: &str) -> String {
        self.lines.by_ref().map(Result::unwrap).find(|line| line.starts_with(start)).expect("a line")
    }

    /// The first answer that has each of `words`.
    #[track_caller]
    pub fn await_words(&mut self, words: &str) -> String {
        let has_all = |line: &String| words.split(' ').all(|wanted| line.split(' ').any(|word| word == wanted));
        wait_for(&format!("watch to say {words:?}"), || Some(self.ask()).filter(has_all))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
