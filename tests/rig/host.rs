//! One host: its files, its daemon and its metadata server.

use super::holders::Holders;
use super::lan::{FLOATING, Family, Namespace, ip};
use super::naming::named;
use super::{poll, program, run, sandbox, wait_for, wait_until};
use leil_uraft::config::Config;
use leil_uraft::control::{self, Request, Response};
use leil_uraft::helper::MetadataServer;
use leil_uraft::helper::protocol::admin::{Admin, Status};
use leil_uraft::report::Snapshot;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub const PASSWORD: &str = "open-sesame";
/// For [`Host::use_helper`]: a helper that lacks `watch` prints its usage and succeeds.
pub const NO_WATCH: &str = "watch) echo 'Usage: helper VERB'; exit 0 ;;";
const ANSWER_TIME: Duration = Duration::from_secs(5);

pub struct Host {
    pub id: usize,
    pub ip: IpAddr,
    pub folder: PathBuf,
    pub net: Namespace,
    /// The settings of its configuration file, which is written at each start and reload.
    pub settings: BTreeMap<String, String>,
    /// The members that the file lists.
    pub listed: Vec<String>,
    pub daemon: Option<Child>,
    /// Searched for programs first.
    path: String,
    /// A folder with another release of our programs, to run instead.
    pub programs: Option<PathBuf>,
    family: Family,
    holders: Holders,
}

impl Host {
    pub fn new(id: usize, family: Family, listed: Vec<String>, path: &str, holders: Holders) -> Host {
        let folder = sandbox::folder().join(format!("host{id}"));
        let net = Namespace::new();
        for part in ["data", "bin"] {
            fs::create_dir_all(folder.join(part)).unwrap();
        }
        sandbox::mount_tmpfs(&folder.join("run"), "mode=755");
        net.plug_in(id, 0);
        net.ip(&format!("address add {}", family.address_arguments(id as u8 + 1, "eth0")));
        let path = format!("{path}:{}", std::env::var("PATH").unwrap());
        let mut host = Host {
            id,
            ip: family.ip(id as u8 + 1),
            folder,
            net,
            settings: BTreeMap::new(),
            listed,
            daemon: None,
            path,
            programs: None,
            family,
            holders,
        };
        host.set("URAFT_FLOATING_IP", family.ip(FLOATING)).set("URAFT_FLOATING_NETMASK", family.prefix());
        host.set("URAFT_FLOATING_IFACE", "eth0").set("URAFT_NODE_NAME", format!("host{id}"));
        let [state, run] = ["state", "run"].map(|name| host.folder.join(name).display().to_string());
        host.set("URAFT_STATE_DIR", state).set("URAFT_RUN_DIR", run);
        host.write_master_config(PASSWORD);
        host
    }

    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Host {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.join("leil-uraft.cfg")
    }

    pub fn write_config(&self) {
        for key in ["URAFT_FLOATING_IP", "URAFT_FLOATING_IP_SECONDARY"] {
            if let Some(Ok(ip)) = self.settings.get(key).map(|text| text.parse::<IpAddr>())
                && ip != self.ip
            {
                self.net.own.exclude(ip, if ip.is_ipv4() { 32 } else { 128 });
            }
        }
        let nodes = self.listed.iter().map(|node| format!("URAFT_NODE_ADDRESS = {node}\n"));
        let lines = self.settings.iter().map(|(key, value)| format!("{key} = {value}\n"));
        let draft = self.folder.join("draft.cfg");
        fs::write(&draft, nodes.chain(lines).collect::<String>())
            .and_then(|()| fs::rename(draft, self.config_file()))
            .unwrap();
    }

    pub fn write_master_config(&self, password: &str) {
        let folder = self.folder.display();
        let floating = self.family.ip(FLOATING);
        fs::write(self.folder.join("exports.cfg"), "* / rw,alldirs,maproot=0\n").unwrap();
        // A dump on the hour would start a new change log under whichever tests are running then.
        let text = format!(
            "PERSONALITY = ha-cluster-managed\nADMIN_PASSWORD = {password}\nDATA_PATH = {folder}/data\n\
             MASTER_HOST = {floating}\nWORKING_USER = root\nWORKING_GROUP = root\nEXPORTS_FILENAME = {folder}/exports.cfg\n\
             METADATA_DUMP_PERIOD_SECONDS = 0\n"
        );
        fs::write(self.folder.join(named("sfsmaster.cfg")), text).unwrap();
    }

    /// Adds lines to the server's file.
    pub fn configure_server(&self, lines: &str) {
        fs::write(self.folder.join(named("sfsmaster.cfg")), format!("{}{lines}\n", self.read("sfsmaster.cfg")))
            .unwrap();
    }

    /// A key that is this digit over and over.
    pub fn use_key(&mut self, digit: char) {
        let file = self.folder.join("key");
        fs::write(&file, digit.to_string().repeat(64)).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        self.set("URAFT_KEY_FILE", file.display());
    }

    /// Makes an empty file in the folder where [`Host::use_helper`]'s cases run.
    pub fn touch(&self, file: &str) {
        fs::write(self.folder.join(file), "").unwrap();
    }

    #[track_caller]
    pub fn await_file(&self, file: &str) {
        wait_until(&format!("host {} to have {file:?}", self.id), || self.folder.join(file).exists());
    }

    pub fn data(&self, file: &str) -> PathBuf {
        self.folder.join("data").join(named(file))
    }

    /// Switches one of the stand-in server's faults.
    pub fn fault(&self, name: &str, on: bool) {
        if on { fs::write(self.data(name), "") } else { fs::remove_file(self.data(name)) }.unwrap();
    }

    pub fn install(&self, name: &str, text: &str) -> PathBuf {
        let draft = self.folder.join("draft.sh");
        let file = self.folder.join("bin").join(name);
        fs::write(&draft, text).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        // Copied by another process, so that no child of this one holds the program open for writing.
        run(Command::new("cp").arg("-p").arg(draft).arg(&file));
        file
    }

    /// A site's helper: `cases` of a shell `case` on the verb, and our helper for the rest.
    pub fn use_helper(&mut self, cases: &str) {
        let folder = self.folder.display();
        let ours = program("leil-uraft-helper");
        let text = format!(
            "#!/bin/sh\ncd '{folder}'\nours='{}'\ncase $1 in\n{cases}\nesac\nexec \"$ours\" \"$@\"\n",
            ours.display()
        );
        let file = self.install("site-helper", &text);
        self.set("URAFT_HELPER", file.display());
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.command_in(&self.net, program)
    }

    /// In another network, such as a container's.
    pub fn command_in(&self, network: &Namespace, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = network.command(program);
        // The programs under test come before those of a package that this machine has.
        let [own, ours] = [self.folder.join("bin"), self.programs()].map(|folder| folder.display().to_string());
        command.env("PATH", format!("{own}:{ours}:{}", self.path)).stdin(Stdio::null());
        command
    }

    fn programs(&self) -> PathBuf {
        self.programs.clone().unwrap_or_else(|| program("leil-uraft").with_file_name(""))
    }

    /// One of our programs, with this host's configuration file.
    pub fn tool(&self, name: &str, arguments: &str) -> Command {
        let mut command = self.command(self.programs().join(name));
        command.arg("-c").arg(self.config_file()).args(arguments.split_whitespace());
        command
    }

    pub fn log_file(&self) -> File {
        File::options().create(true).append(true).open(self.folder.join("log")).unwrap()
    }

    pub fn log(&self) -> String {
        self.read("log")
    }

    pub fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(named(file))).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(&format!("host {} to log {text:?}", self.id), || self.log().contains(text));
    }

    /// Another process writes the log, so a line may come later than what it tells of.
    #[track_caller]
    pub fn await_log_once(&self, text: &str) {
        self.await_log(text);
        assert_eq!(self.log().matches(text).count(), 1, "{text}");
    }

    pub fn start_server(&self) {
        self.write_config();
        run(&mut self.tool("leil-uraft-helper", "start-saunafs-ha-master"));
    }

    pub fn start_daemon(&mut self) {
        self.write_config();
        self.spawn_daemon(self.tool("leil-uraft", ""));
    }

    /// `capabilities` are as `setpriv` takes them away, such as `-net_raw`.
    pub fn start_daemon_without(&mut self, capabilities: &str) {
        self.write_config();
        let mut limited = self.command("setpriv");
        limited.args(["--bounding-set", capabilities]).arg(program("leil-uraft")).arg("-c").arg(self.config_file());
        self.spawn_daemon(limited);
    }

    pub fn spawn_daemon(&mut self, mut command: Command) {
        assert!(self.daemon.is_none());
        self.daemon = Some(command.stdout(self.log_file()).stderr(self.log_file()).spawn().unwrap());
    }

    pub fn boot(&mut self) {
        if self.has_server() {
            self.start_server();
        }
        self.start_daemon();
    }

    pub fn has_server(&self) -> bool {
        !self.settings.contains_key("URAFT_ELECTOR_MODE")
            && self.settings.get("URAFT_HELPER").is_none_or(|helper| helper != "none")
    }

    pub fn daemon_pid(&self) -> Pid {
        Pid::from_raw(self.daemon.as_ref().unwrap().id() as i32)
    }

    /// False once it has exited, even if nobody has waited for it yet.
    pub fn daemon_runs(&self) -> bool {
        self.net.processes().contains(&self.daemon_pid().as_raw())
    }

    pub fn signal_daemon(&self, signal: Signal) {
        kill(self.daemon_pid(), signal).unwrap();
    }

    pub fn end_daemon(&mut self, signal: Signal) -> ExitStatus {
        self.signal_daemon(signal);
        let mut daemon = self.daemon.take().unwrap();
        wait_for("the daemon to exit", || daemon.try_wait().unwrap())
    }

    pub fn restart_daemon(&mut self) {
        assert!(self.end_daemon(Signal::SIGTERM).success());
        self.start_daemon();
    }

    pub fn reload(&self) {
        let reloads =
            || self.log().matches("reloaded the conf").count() + self.log().matches("keeping the old").count();
        let before = reloads();
        self.write_config();
        self.signal_daemon(Signal::SIGHUP);
        wait_until("a reload", || reloads() > before);
    }

    pub fn processes_named(&self, name: &str) -> Vec<Pid> {
        let name = named(name);
        let has_name =
            |pid: &i32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim() == name);
        self.net.processes().into_iter().filter(has_name).map(Pid::from_raw).collect()
    }

    pub fn guard_pid(&self) -> Pid {
        wait_for("a guard", || self.processes_named("uraft-guard").pop())
    }

    pub fn server_pid(&self) -> Option<Pid> {
        MetadataServer::new(&Config::load(Some(&self.config_file()), &[]).unwrap()).unwrap().process().unwrap()
    }

    pub fn signal_server(&self, signal: Signal) {
        kill(self.server_pid().expect("a running server"), signal).unwrap();
    }

    pub fn server_status(&self) -> Option<Status> {
        let ask = || Admin::connect(([127, 0, 0, 1], 9421).into(), Duration::from_secs(1))?.status();
        self.net.inside(ask).ok()
    }

    /// On a busy machine, a server may take longer to answer than [`Host::server_status`] waits.
    #[track_caller]
    pub fn await_server(&self) -> Status {
        wait_for("the server to answer", || self.server_status())
    }

    /// As a cut cable does: silently, with the carrier still up.
    pub fn unplug(&self) {
        ip(&format!("link set port{}-0 nomaster", self.id));
    }

    pub fn plug(&self) {
        ip(&format!("link set port{}-0 master br0", self.id));
    }

    /// The host falls silent at once, and then forgets all that is not on its disk.
    pub fn power_off(&mut self) {
        let signal_all =
            |signal| self.net.processes().into_iter().filter(|&pid| kill(Pid::from_raw(pid), signal).is_ok()).count();
        self.holders.discounting(self.id, || {
            signal_all(Signal::SIGSTOP);
            self.unplug();
            while signal_all(Signal::SIGKILL) > 0 {
                super::pause(1);
            }
            self.net.ip(&format!("address flush to {}", self.family.ip(FLOATING)));
        });
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.wait();
        }
        let _ = fs::remove_file(self.folder.join("run/runtime"));
    }

    pub fn power_on(&mut self) {
        self.plug();
        self.boot();
    }

    /// The exit status, and all that it printed.
    pub fn ctl(&self, arguments: &str) -> (i32, String) {
        let output = self.tool("leil-uraftctl", arguments).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }

    #[track_caller]
    pub fn expect_ctl(&self, arguments: &str, status: i32, text: &str) -> String {
        let (actual, printed) = self.ctl(arguments);
        assert!(actual == status && printed.contains(text), "'{arguments}' exited with {actual}:\n{printed}");
        printed
    }

    /// What it prints with `--json`.
    #[track_caller]
    pub fn ctl_json(&self, arguments: &str, status: i32) -> serde_json::Value {
        let output = self.tool("leil-uraftctl", arguments).arg("--json").output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert_eq!(output.status.code(), Some(status), "{arguments}: {printed}");
        serde_json::from_str(&printed).unwrap_or_else(|error| panic!("{arguments}: {error}: {printed}"))
    }

    /// For a command that only looks, and shows what another node or a worker has yet to tell this one.
    #[track_caller]
    pub fn await_ctl(&self, arguments: &str, status: i32, text: &str) -> String {
        // Each try starts a program, and a few tests that did so without pause would take the whole machine.
        poll(&format!("'{arguments}' to exit with {status} and say {text:?}"), 200, || {
            let (actual, printed) = self.ctl(arguments);
            if actual == status && printed.contains(text) { Ok(printed) } else { Err(format!("{actual}: {printed}")) }
        })
    }

    /// As `status --json` has it, which also gives a daemon that has just started a moment to find the master.
    /// Most waits ask this again and again, so it starts no program.
    pub fn status(&self) -> Option<Snapshot> {
        let socket = UnixStream::connect(self.folder.join("run/control.sock")).ok()?;
        socket.set_read_timeout(Some(ANSWER_TIME)).unwrap();
        let asked = Instant::now();
        let mut answers = BufReader::new(&socket).lines();
        loop {
            (&socket).write_all(&control::line(&Request::Status)).ok()?;
            match serde_json::from_str(&answers.next()?.ok()?).ok()? {
                Response::Status(status) if status.starting && asked.elapsed() < ANSWER_TIME => super::pause(10),
                Response::Status(status) => return Some(*status),
                _ => return None,
            }
        }
    }

    #[track_caller]
    pub fn await_status(&self, what: &str, wanted: impl Fn(&Snapshot) -> bool) -> Snapshot {
        wait_for(what, || self.status().filter(&wanted))
    }

    /// Everything that the port answers to `request`; nothing if it can't be reached.
    pub fn exchange(&self, port: u16, request: &str) -> String {
        let mut text = String::new();
        if let Ok(mut stream) = TcpStream::connect((self.ip, port)) {
            stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut text)).unwrap();
        }
        text
    }

    pub fn status_port(&self) -> String {
        self.exchange(9428, "\n")
    }

    #[track_caller]
    pub fn await_reason(&self, text: &str) {
        wait_until(&format!("host {} to give the reason {text:?}", self.id), || {
            self.status_port().lines().any(|line| line.starts_with("reason=") && line.contains(text))
        });
    }
}
