//! One regular file on a disk that can stall: a FUSE filesystem, laid out as in `<linux/fuse.h>`.
//!
//! Unlike a frozen filesystem, it lets go of its users when the test dies.

use nix::libc;
use nix::mount::{MsFlags, mount};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const RELEASE: u32 = 18;
const FLUSH: u32 = 25;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const HEADER_BYTES: usize = 40;
const WRITE_HEADER_BYTES: usize = 40;
const MAX_WRITE: u32 = 4096;
const DIRECT_IO: u32 = 1;
const MODE: u32 = libc::S_IFREG | 0o644;

pub struct Disk {
    stalled: Arc<AtomicBool>,
}

impl Disk {
    /// Covers the file `place` with one that reads from `backing`, and appends to it.
    pub fn mount(place: &Path, leases: &Path) -> Disk {
        let mut device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let options = format!("fd={},rootmode={MODE:o},user_id=0,group_id=0", device.as_raw_fd());
        mount(Some("disk"), place, Some("fuse"), MsFlags::empty(), Some(options.as_str())).unwrap();
        let disk = Disk { stalled: Arc::default() };
        let stalled = disk.stalled.clone();
        let leases = leases.to_owned();
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length) = device.read(&mut buffer) {
                while stalled.load(Ordering::SeqCst) {
                    super::pause(10);
                }
                let opcode = word(&buffer, 1);
                if opcode == FORGET || opcode == INTERRUPT {
                    continue;
                }
                let body = answer(opcode, &buffer[HEADER_BYTES..length], &leases);
                let error = if body.is_some() { 0 } else { -libc::ENOSYS };
                let body = body.unwrap_or_default();
                let header = words(&[16 + body.len() as u32, error as u32]);
                // This fails if the caller has been killed meanwhile.
                let _ = device.write(&[&header, &buffer[8..16], &body].concat());
            }
        });
        disk
    }

    /// From now on every open, read, write and close of the file waits.
    pub fn stall(&self) {
        self.stalled.store(true, Ordering::SeqCst);
    }

    pub fn resume(&self) {
        self.stalled.store(false, Ordering::SeqCst);
    }
}

fn answer(opcode: u32, request: &[u8], leases: &Path) -> Option<Vec<u8>> {
    match opcode {
        // Protocol 7.22.
        INIT => Some(words(&[7, 22, 0, 0, 0, MAX_WRITE])),
        GETATTR => {
            let mut attributes = [0; 26];
            attributes[19] = MODE;
            // The number of links.
            attributes[20] = 1;
            Some(words(&attributes))
        }
        OPEN => Some(words(&[0, 0, DIRECT_IO, 0])),
        READ => {
            let offset = u64::from_ne_bytes(request[8..16].try_into().unwrap());
            let contents = fs::read(leases).unwrap();
            Some(contents.into_iter().skip(offset as usize).take(word(request, 4) as usize).collect())
        }
        WRITE => {
            let data = &request[WRITE_HEADER_BYTES..];
            File::options().append(true).open(leases).unwrap().write_all(data).unwrap();
            Some(words(&[data.len() as u32, 0]))
        }
        FLUSH | RELEASE => Some(Vec::new()),
        _ => None,
    }
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_ne_bytes(bytes[index * 4..][..4].try_into().unwrap())
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}
