//! Help text.

/// Each command's usage, summary and details.
pub const COMMANDS: [(&str, &str, &str); 20] = [
    (
        "init --floating-ip IP NODE...",
        "write a new cluster's file and key",
        "Run it on a metadata node, and copy both files to the others. A NODE is a host name or an\naddress. It never changes a file that exists.\n  \
         --floating-ip IP[/PREFIX]  the address that follows the master\n  \
         --elector NODE             a node that only votes; may be repeated\n  \
         --interface NAME           by default the one in the floating IP's subnet",
    ),
    (
        "setup [--new-filesystem]",
        "make this node's server fit for the cluster",
        "Shows what it will change in the server's settings and exports, asks if it has a terminal,\nand keeps a backup. With --new-filesystem it also creates empty metadata, unless there is some.",
    ),
    ("status", "show the whole cluster", "Exits with 4 if there is no master."),
    (
        "history",
        "list the last 100 changes of master",
        "Oldest first, each with its cause, its outage, what was lost and where that was saved.",
    ),
    (
        "check",
        "judge the cluster for Nagios",
        "Prints one line. Exits with 2 if there is no master or no node could take over; with 1 if\na node is down, degraded, drained or not ready, in a pause, or with a warning; and with\n3 if it cannot tell.",
    ),
    (
        "wait [--timeout TIME] [--any|NODE]",
        "wait for a master or a ready node",
        "With NODE, it waits until that is ready to take over, or is master; with --any, until some\nnode is ready. The daemon need not be up yet. TIME is in seconds, or such as 10m; the default\nis 300. It then exits with 3 if there is no daemon, 4 if there is no master, or else 1.",
    ),
    (
        "doctor",
        "check this node for common mistakes",
        "Works before and after the daemon starts. Exits with 1 if it finds a problem.",
    ),
    (
        "events",
        "print events as JSON lines",
        "The first line is the current state. It runs until it or the daemon is stopped.",
    ),
    (
        "switchover [--skip-refresh] [NODE]",
        "move the master without losing a change",
        "Without NODE, the best other node takes over. It waits for the result, and is refused\nif the target is unfit or does not catch up. A target that does not know every mount is\nrestarted first, while the master serves on; with --skip-refresh those mounts lose their locks.",
    ),
    (
        "pause",
        "stop automatic failover, for maintenance",
        "No server is promoted, demoted or restarted until 'resume'. A master that loses contact with\na majority, or whose daemon stops, still gives up the floating IP, and nobody takes over.",
    ),
    ("resume", "end a pause", "Whatever needs repair is then repaired at once."),
    (
        "drain [NODE]",
        "keep the master off a node",
        "NODE defaults to this one. A master there hands over. The node goes on voting, and\nstays drained across restarts.",
    ),
    (
        "undrain [NODE]",
        "let a drained node be master again",
        "NODE defaults to this one. The master stays where it is.",
    ),
    (
        "promote [--accept-loss] [NODE]",
        "elect a node now",
        "NODE defaults to the freshest. Ends the wait of a cold start. With --accept-loss it also\npromotes a copy that is known to lack changes, which are then lost. It never overrides the quorum.",
    ),
    (
        "reinit NODE",
        "rebuild a shadow from the master",
        "Its files are moved to a new folder replaced-TIME in its DATA_PATH. It waits until the shadow\nhas loaded, and refuses the master and what may be the only good copy.",
    ),
    (
        "restore FILE [--accept-loss]",
        "make a metadata backup the filesystem",
        "Run it on a metadata node, with a majority's daemons running. Without --accept-loss it only\nchecks FILE and says what would be lost. Every node keeps its old files; clients must mount again.",
    ),
    (
        "forget-metalogger ADDRESS",
        "end the warning about a metalogger",
        "After a failover that may have lost changes, or a restore, every known metalogger is named\nuntil this is run. First start it afresh, with its files moved away; nothing can check that.",
    ),
    (
        "members [add|remove|set ...]",
        "list or change the members",
        "  members add ADDRESS         first start it with a file that lists the members and itself\n  \
         members remove NODE         a master there hands over first\n  \
         members set ADDRESS...      add, and then remove, one node at a time\n  \
         members set --force NODE... carry on with these survivors of a lost majority; if the\n                              \
         others ever run again, there may be two masters",
    ),
    (
        "run -- COMMAND [ARGUMENT...]",
        "run a command only while this node is master",
        "The command's process group is gone before another node starts its own, and starts\nagain when the master returns. One that fails is restarted, and moves if it keeps failing.\nIf it exits with 0, or no other node has a 'run', then 'run' ends with the command's status.",
    ),
    (
        "keygen [FILE]",
        "make a key for URAFT_KEY_FILE",
        "Creates FILE, readable by its owner alone, or else prints the key. It also shows the key's\nfingerprint, as 'doctor' and the log do on each node.",
    ),
];

fn find(command: Option<&str>) -> Option<(&'static str, &'static str, &'static str)> {
    COMMANDS.into_iter().find(|(usage, ..)| usage.split(' ').next() == command)
}

pub fn is_command(word: &str) -> bool {
    find(Some(word)).is_some()
}

pub fn text(command: Option<&str>) -> String {
    if let Some((usage, summary, details)) = find(command) {
        return format!("Usage: leil-uraftctl [OPTION...] {usage}\n\nTo {summary}.\n{details}\n");
    }
    let list: String = COMMANDS.iter().map(|(usage, summary, _)| format!("  {usage:36}{summary}\n")).collect();
    format!(
        "Usage: leil-uraftctl [OPTION...] COMMAND\n\n{list}\n\
         \x20 -c, --config FILE                   the daemon's configuration file\n\
         \x20     --host HOST:PORT                ask that HTTP port: status, history, check, wait, members\n\
         \x20     --json                          print the result as JSON, with whether anything changed\n\
         \x20     --dry-run                       change nothing: init, setup, switchover, restore, members\n\
         \x20 -h, --help                          print this, or more on one COMMAND\n\
         \x20     --version                       print the version\n\n\
         A NODE is a name, an id or an address.\n\
         Exit status: 0 done, 1 refused or failed, 2 bad usage, 3 no daemon, 4 no master.\n"
    )
}

pub fn usage_error(command: Option<&str>) -> String {
    match (find(command), command) {
        (Some((usage, ..)), _) => format!("usage: leil-uraftctl {usage}"),
        (None, Some(command)) => format!("{command:?} is not a command"),
        (None, None) => "no command given".to_owned(),
    }
}
