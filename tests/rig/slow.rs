//! Makes the real server as slow as that of a large filesystem, by having `strace` delay or fail its system calls.
//!
//! So the server is slow for as long as a test needs, however fast the machine is.

use super::host::Host;
use super::{metadata, upstream, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::path::PathBuf;
use std::process::Child;

/// A host has one at a time. It ends when this is dropped.
#[must_use]
pub struct Slowness {
    /// Its name is in the command line of each tracer.
    trace: PathBuf,
    wrapper: Option<PathBuf>,
    tracer: Option<Child>,
}

/// Each server that starts from now on, once it is up, gets memory so slowly that it loads about 2,500 inodes a second.
pub fn loading(host: &Host) -> Slowness {
    wrap(host, ["leil-master", "sfsmaster"], "-f -e trace=brk -e inject=brk:delay_exit=400ms:when=20+")
}

/// Each restore tool that starts from now on waits so long for each of its reads, of which it makes more than ten.
pub fn log_reading(host: &Host, millis: u64) -> Slowness {
    wrap(host, ["leil-metarestore", "sfsmetarestore"], &format!("-e trace=read -e inject=read:delay_exit={millis}ms"))
}

/// The server cannot fork, so it writes a dump itself and answers nobody meanwhile.
pub fn foreground_dump(host: &Host) -> Slowness {
    wait_until("an earlier dump to end", || host.processes_named("sfsmaster").len() == 1);
    // The server has seen that child go by the time it answers.
    wait_until("an answer", || host.server_status().is_some());
    let slowness = attach(
        host,
        "-e trace=poll,ppoll,clone,clone3,write -e inject=clone,clone3:error=ENOMEM -e inject=write:delay_exit=50ms",
    );
    wait_until("the server to be traced", || host.read("trace").contains("poll("));
    let _admin = metadata::begin_dump(host);
    wait_until("the dump", || host.data("metadata.sfs.tmp").exists());
    slowness
}

/// The server runs round its main loop, and never sees that anybody has asked something.
pub fn endless_loop(host: &Host) -> Slowness {
    let slowness = attach(host, "-e trace=poll,ppoll -e inject=poll,ppoll:retval=0:delay_exit=200us");
    // The call that was under way could still take a connection.
    wait_until("the loop", || host.read("trace").contains("INJECTED"));
    slowness
}

/// Each turn of the server's main loop takes 0.3 s, as during a long task. It accepts one connection in a turn.
pub fn turns(host: &Host) -> Slowness {
    attach(host, "-e trace=poll,ppoll -e inject=poll,ppoll:delay_exit=300ms")
}

/// After a quick stop the server notes its version and then stays, as one does that frees much memory.
pub fn exit(host: &Host) -> Slowness {
    let note = host.data("metadata.sfs.lock");
    attach(host, &format!("-P {} -e trace=write -e inject=write:delay_exit=600s", note.display()))
}

/// No dump of the running server gets beyond its first write, whether in a child or as it exits.
pub fn dumps(host: &Host) -> Slowness {
    let draft = host.data("metadata.sfs.tmp");
    attach(host, &format!("-f -P {} -e trace=write -e inject=write:delay_enter=600s", draft.display()))
}

/// The next dump of the running server is written, and the last one is renamed, but the new one never gets its name.
pub fn renaming_of_dump(host: &Host) -> Slowness {
    attach(host, "-f -P metadata.sfs.tmp -e trace=/^rename -e inject=/^rename:delay_enter=600s")
}

fn wrap(host: &Host, names: [&str; 2], options: &str) -> Slowness {
    let trace = host.folder.join("trace");
    let program = upstream::program(names);
    let name = program.file_name().unwrap().to_str().unwrap();
    // With -DDD the program keeps its process id and its parent.
    let text = format!("#!/bin/sh\nexec strace -DDD -qq -A -o {trace:?} {options} {program:?} \"$@\"\n");
    Slowness { trace, wrapper: Some(host.install(name, &text)), tracer: None }
}

fn attach(host: &Host, options: &str) -> Slowness {
    let trace = host.folder.join("trace");
    let server = host.server_pid().expect("a running server");
    let _ = fs::remove_file(&trace);
    let mut command = host.command("strace");
    command.arg("-qq").arg("-o").arg(&trace).args(options.split(' ')).arg("-p").arg(server.to_string());
    let tracer = command.spawn().unwrap();
    let traced = format!("TracerPid:\t{}\n", tracer.id());
    wait_until("strace", || fs::read_to_string(format!("/proc/{server}/status")).unwrap().contains(&traced));
    Slowness { trace, wrapper: None, tracer: Some(tracer) }
}

impl Drop for Slowness {
    fn drop(&mut self) {
        if let Some(wrapper) = &self.wrapper {
            fs::remove_file(wrapper).unwrap();
        }
        // The sandbox's list has only this test's processes.
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let words = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
            if let Ok(pid) = process.file_name().to_string_lossy().parse()
                && words.split('\0').any(|word| self.trace.as_os_str() == word)
            {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
        if let Some(tracer) = &mut self.tracer {
            tracer.wait().unwrap();
        }
    }
}
