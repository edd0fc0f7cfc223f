//! The configuration, through the real program.

use leil_uraft::config::Config;
use leil_uraft::node::Kind;
use std::process::Command;

const CLEAN: &str = "URAFT_NODE_ADDRESS = 192.0.2.1\nURAFT_NODE_ADDRESS = node.test:99\nHEARTBEAT_PERIOD = 25\n\
    URAFT_FLOATING_IP = 192.0.2.100\nURAFT_FLOATING_NETMASK = 255.255.255.0\nURAFT_FLOATING_IFACE = eth0:0\n";

/// The exit status, stdout and stderr of `--check`.
fn check(name: &str, contents: impl AsRef<[u8]>, arguments: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_leil-uraft"));
    let output = command.current_dir(folder.path()).args(["--check", "-c", name]).args(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn files_load_as_people_save_them() {
    let clean = check("a.cfg", CLEAN, &[]);
    assert!(clean.0 == 0 && clean.1.contains("HEARTBEAT_PERIOD = 25\n") && clean.1.contains("\"192.0.2.1:9427\""));
    let variants = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        CLEAN.replace('\n', "\r").into_bytes(),
        CLEAN.replace(" = ", "\t=\t").replace('\n', " \t# naïve = 1\n\n").into_bytes(),
        CLEAN.replace(" = ", "=\"").replace('\n', "\" # it's quoted\n").into_bytes(),
        CLEAN.replace(" = ", "\u{a0}=\u{a0}").trim_end().as_bytes().to_vec(),
        [b"# Gr\xfc\xdfe in Latin-1\nSITE_OWN_KEY = 1\nHEARTBEAT_PERIOD = 25\n", CLEAN.as_bytes()].concat(),
    ];
    for variant in variants {
        assert_eq!(check("a.cfg", &variant, &[]), clean, "{}", String::from_utf8_lossy(&variant));
    }
    assert_eq!(check("a.toml", &clean.1, &[]), clean);
}

#[test]
fn a_mistake_is_named_with_its_file_line_and_key() {
    let mistakes = [
        (
            "ELECTION_TIMEOUT_MIN = 400ms",
            "ELECTION_TIMEOUT_MIN: \"400ms\" is not a whole number of milliseconds from 1",
        ),
        ("ELECTION_TIMEOUT_MAX = 300", "must be at least ELECTION_TIMEOUT_MIN (400)"),
        ("URAFT_FENCE_TIME = 380", "go unanswered for 10 ms"),
        ("URAFT_NODE_ADDRESS = 192.0.2.1:9427", "already listed at a.cfg:1"),
        ("URAFT_NODE_ADDRESS = 192.0.2.3:99427", "must be a number from 1 to 65535"),
        ("URAFT_NODE_ADDRESS = 192.0.2.3, 192.0.2.4", "is not one IP address or host name"),
        ("URAFT_NODE_ADDRESS = 2001:db8::1", "mixes IPv4 and IPv6"),
        ("URAFT_ID = 2", "URAFT_ID: 2 is out of range: the listed nodes count from 0 to 1"),
        ("HEARTBEAT_PERIOD = 30", "already set to another value at a.cfg:3"),
        ("URAFT_FLOATING_IP_SECONDARY = 192.0.2.101", "URAFT_FLOATING_NETMASK_SECONDARY and"),
        ("URAFT_HTTP_ADDRESS = localhost", "needs a port"),
        ("URAFT_LISTEN_ADDRESS = 0.0.0.0:9427", "the port is the listed one"),
        ("URAFT_NODE_ADDRESS = 192.0.2.3 witness", "is not one IP address or host name"),
        ("URAFT_ELECTOR_MODE 1", "expected KEY = VALUE"),
    ];
    for (line, cause) in mistakes {
        let (status, _, errors) = check("a.cfg", format!("{CLEAN}{line}\n"), &[]);
        assert!(status == 1 && errors.contains("a.cfg:7: ") && errors.contains(cause), "{line}: {errors}");
    }
    let utf16: Vec<_> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(check("a.cfg", utf16, &[]).2.contains("save it as UTF-8"));
    assert!(
        check("a.toml", "URAFT_NODE_ADDRESS = [\n\"a\",\n\"b:0\"]", &[]).2.contains("a.toml:3: URAFT_NODE_ADDRESS")
    );
}

#[test]
fn a_near_miss_of_a_key_gets_a_warning() {
    let (status, _, errors) = check("a.cfg", format!("{CLEAN}URAFT_ELECTOR_MOD = 1\nREDIS_PORT = 1\n"), &[]);
    assert_eq!((status, errors.lines().count()), (0, 1));
    assert!(errors.contains("a.cfg:7: URAFT_ELECTOR_MOD") && errors.contains("did you mean URAFT_ELECTOR_MODE?"));
}

#[test]
fn a_file_of_many_keys_loads_and_gets_few_warnings() {
    for name in ["a.cfg", "a.toml"] {
        let site_keys: String = (0..36_000).map(|number| format!("SITE_HELPER_OPTION_{number} = 1\n")).collect();
        let typos: String = (10..60).map(|number| format!("URAFT_PORT{number} = 1\n")).collect();
        let (status, printed, errors) = check(name, format!("{site_keys}{typos}URAFT_NODE_ADDRESS = \"a\""), &[]);
        assert!(status == 0 && printed.contains("\"a:9427\""), "{errors}");
        assert!(errors.contains(&format!("{name}:36001: URAFT_PORT10: not a setting")), "{errors}");
        assert!(errors.lines().count() == 21 && errors.contains(":36021: more keys look misspelt"), "{errors}");
    }
}

#[test]
fn a_huge_line_is_refused_in_a_short_message() {
    let huge = "é".repeat(100_000);
    let mistakes = [
        (format!("URAFT_NOTIFY = /{huge}"), "URAFT_NOTIFY: the value is longer than 4096 bytes"),
        (format!("x{huge}"), "expected KEY = VALUE"),
    ];
    for (line, cause) in mistakes {
        let (status, _, errors) = check("a.cfg", format!("{CLEAN}{line}\n"), &[]);
        assert!(status == 1 && errors.contains(&format!("a.cfg:7: {cause}")) && errors.len() < 400);
    }
}

#[test]
fn the_command_line_wins_over_the_file() {
    let arguments = ["--HEARTBEAT_PERIOD=30", "--URAFT_PORT", "1000", "--id", "2", "a.test", "b.test", "c.test"];
    let (_, printed, _) = check("a.cfg", CLEAN, &arguments);
    for line in ["HEARTBEAT_PERIOD = 30", "URAFT_ID = 2", "[\"a.test:1000\", \"b.test:1000\", \"c.test:1000\"]"] {
        assert!(printed.contains(line), "{printed}");
    }
    let (status, _, errors) = check("a.cfg", CLEAN, &["--HEARTBEAT_PERIOT=1"]);
    assert!(status == 2 && errors.contains("did you mean --HEARTBEAT_PERIOD"));
}

#[test]
fn the_list_marks_electors() {
    let text = format!("{CLEAN}URAFT_NODE_ADDRESS = 192.0.2.3\tElector # only votes\n");
    let kind = |id| Config::parse("a.cfg".as_ref(), &format!("{text}URAFT_ID = {id}"), &[]).unwrap().kind();
    assert_eq!([0, 1, 2].map(kind), [Kind::Metadata, Kind::Metadata, Kind::Elector]);
    let printed = check("a.cfg", &text, &["--id", "2"]);
    assert!(printed.1.contains("\"192.0.2.3:9427 elector\"]"), "{printed:?}");
    assert_eq!(check("a.toml", &printed.1, &[]), printed);
}

#[test]
fn the_servers_port_is_that_of_its_own_file_unless_it_is_set() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sfsmaster.cfg"), "MATOCL_LISTEN_PORT = 9521\n").unwrap();
    let file = folder.path().join("a.cfg");
    for (line, port) in [("", 9521), ("LOCAL_MASTER_MATOCL_PORT = 9421", 9421)] {
        let (_, printed, _) = check(file.to_str().unwrap(), format!("{CLEAN}{line}"), &[]);
        assert!(printed.contains(&format!("LOCAL_MASTER_MATOCL_PORT = {port}\n")), "{printed}");
    }
}

#[test]
fn a_group_gets_folders_of_its_own() {
    let run_dir = |path: &str| Config::parse(path.as_ref(), CLEAN, &[]).unwrap().settings.uraft_run_dir.0;
    assert_eq!(run_dir("/etc/leil/leil-uraft.cfg"), "/run/leil-uraft");
    assert_eq!(run_dir("/etc/leil/cache/leil-uraft.cfg"), "/run/leil-uraft-cache");
}

#[test]
fn the_example_is_valid_and_shows_the_true_defaults() {
    let example = include_str!("../../conf/leil-uraft.cfg");
    let (status, printed, errors) = check("a.cfg", example, &["--URAFT_KEY_FILE="]);
    assert_eq!((status, errors.as_str()), (0, ""));
    let numbers: Vec<_> = example
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .filter(|line| !line.contains([':', '/', '.']))
        .collect();
    assert!(numbers.len() >= 5 && numbers.iter().all(|line| printed.contains(&format!("{line}\n"))), "{numbers:?}");
}
