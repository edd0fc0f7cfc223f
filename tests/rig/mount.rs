//! The real FUSE client, and calls to it that can't hang a test.
//!
//! Not even SIGKILL ends a call that the client has taken up; only the client's own death does. So calls
//! run on threads of their own, the test waits for them with its usual patience, and the client dies with the test.

use super::cluster::Cluster;
use super::naming::named;
use super::{run, sandbox, upstream, wait_for, wait_until};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

/// Locks are the master's, and no read or lookup is answered from a cache.
const OPTIONS: &str = "enablefilelocks=1,sfscachemode=NEVER,cacheexpirationtime=0,sfsdirentrycacheto=0";

/// One session with the master. It ends without notice when the last clone is dropped.
#[derive(Clone)]
pub struct Mount(Arc<Process>);

struct Process {
    child: Child,
    folder: PathBuf,
}

/// Work on a mount that may still be under way.
pub struct Call<T>(JoinHandle<T>);

/// An exclusive POSIX lock on a whole file. Dropping it closes the file.
pub struct Lock {
    release: mpsc::Sender<()>,
    holder: Call<io::Result<()>>,
    _mount: Mount,
}

impl Mount {
    /// The client also dies with the thread that calls this.
    pub fn new(cluster: &Cluster) -> Mount {
        Mount::with_options(cluster, OPTIONS)
    }

    /// One that gives EIO at once for a chunk that can't be read, where others try for minutes.
    pub fn impatient(cluster: &Cluster) -> Mount {
        Mount::with_options(cluster, &format!("{OPTIONS},sfsioretries=3"))
    }

    fn with_options(cluster: &Cluster, options: &str) -> Mount {
        let mut folders = (0..).map(|number| sandbox::folder().join(format!("mount{number}")));
        let folder = folders.find(|folder| !folder.with_extension("log").exists()).unwrap();
        fs::create_dir(&folder).unwrap();
        let log = File::create(folder.with_extension("log")).unwrap();
        let mut command = Command::new(upstream::program(["leil-mount", "sfsmount"]));
        command.arg(&folder).args(["-f", "-H", &cluster.floating.to_string(), "-o", &named(options)]);
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let mut process = Process { child: command.spawn().unwrap(), folder };
        let entry = format!(" {} ", process.folder.display());
        wait_until("the mount", || {
            // A master that misses its chunkservers refuses clients.
            if process.child.try_wait().unwrap().is_some() {
                process.child = command.spawn().unwrap();
            }
            fs::read_to_string("/proc/self/mounts").unwrap().contains(&entry)
        });
        Mount(Arc::new(process))
    }

    /// Starts `body` with the mount's root. It must neither bring open files with it nor return any.
    pub fn spawn<T: Send + 'static>(&self, body: impl FnOnce(&Path) -> T + Send + 'static) -> Call<T> {
        let root = self.0.folder.clone();
        Call::spawn(move || {
            // With descriptors of its own, the thread owns its locks as a process does. And no program that
            // the test starts inherits its files, to wait for the master when it closes them.
            // SAFETY: the other threads keep their descriptors, and this one uses none of them.
            let result = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
            assert_eq!(result, 0, "close_range: {}", io::Error::last_os_error());
            body(&root)
        })
    }

    #[track_caller]
    pub fn run<T: Send + 'static>(&self, body: impl FnOnce(&Path) -> T + Send + 'static) -> T {
        self.spawn(body).finish()
    }

    /// Makes the file if need be, and fails if it is locked. A shadow takes such a refused request for
    /// one that waits, so before a failover ask `is_locked` instead.
    #[track_caller]
    pub fn lock(&self, name: &'static str) -> io::Result<Lock> {
        let (tell_taken, taken) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let holder = self.spawn(move |root| {
            let file = open_to_lock(&root.join(name))?;
            fcntl(&file, FcntlArg::F_SETLK(&whole_file(libc::F_WRLCK)))?;
            let _ = tell_taken.send(());
            if released.recv().is_ok() {
                fcntl(&file, FcntlArg::F_SETLK(&whole_file(libc::F_UNLCK)))?;
            }
            Ok(())
        });
        match wait_for("an answer about the lock", || {
            Some(taken.try_recv()).filter(|answer| *answer != Err(mpsc::TryRecvError::Empty))
        }) {
            Ok(()) => Ok(Lock { release, holder, _mount: self.clone() }),
            Err(_) => Err(holder.finish().unwrap_err()),
        }
    }

    /// Asks the master, and changes nothing.
    #[track_caller]
    pub fn is_locked(&self, name: &'static str) -> bool {
        self.run(move |root| {
            let mut lock = whole_file(libc::F_WRLCK);
            fcntl(open_to_lock(&root.join(name)).unwrap(), FcntlArg::F_GETLK(&mut lock)).unwrap();
            i32::from(lock.l_type) != libc::F_UNLCK
        })
    }

    /// For the names in the master's list of mounts, and for the server's own tools.
    pub fn root(&self) -> &Path {
        &self.0.folder
    }

    /// The goal of what is made in that folder from now on. The folder is made if need be.
    #[track_caller]
    pub fn set_goal(&self, folder: &'static str, goal: &str) {
        self.run(move |root| fs::create_dir_all(root.join(folder))).unwrap();
        let mut command = Command::new(upstream::program(["leil", "saunafs"]));
        run(command.args(["setgoal", goal]).arg(self.root().join(folder)));
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.child.id() as i32), signal).unwrap();
    }

    pub fn log(&self) -> String {
        self.0.log()
    }
}

impl Process {
    fn log(&self) -> String {
        fs::read_to_string(self.folder.with_extension("log")).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        let _ = umount2(&self.folder, MntFlags::MNT_DETACH);
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.folder.display(), super::tail(&self.log()));
        }
    }
}

impl<T: Send + 'static> Call<T> {
    pub fn spawn(body: impl FnOnce() -> T + Send + 'static) -> Call<T> {
        Call(std::thread::spawn(body))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    #[track_caller]
    pub fn finish(self) -> T {
        wait_until("a call to the filesystem to return", || self.is_finished());
        self.0.join().expect("the call panicked")
    }
}

impl Lock {
    /// What the holder is told. Whether the lock is really free, only another mount can say.
    #[track_caller]
    pub fn release(self) -> io::Result<()> {
        self.release.send(()).unwrap();
        self.holder.finish()
    }
}

fn open_to_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

fn whole_file(kind: i32) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}
