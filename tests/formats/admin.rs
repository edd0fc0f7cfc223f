//! The admin protocol, against a recorded exchange with SaunaFS 4.7, and the server's own file.

use leil_uraft::helper::MasterConfig;
use leil_uraft::helper::protocol::admin::{Admin, Status};
use leil_uraft::helper::protocol::replication::{Registration, change_frame};
use leil_uraft::helper::protocol::reports::{
    parse_chunkservers, parse_mounts, parse_own_settings, parse_sessions_file,
};
use leil_uraft::node::ServerState;
use std::io::{Cursor, Read, Result, Write};

const KEEP_ALIVE: &str = "00000000 00000004 00000000";
const CHALLENGE: &str = "00000612 00000024 00000000 f47b97e00e42b0a5a86213e603075cc9f29bf414482c6cc91ab761ca375ff5ab";

pub fn bytes(digits: &str) -> Vec<u8> {
    hex::decode(digits.replace([' ', '\n'], "")).unwrap()
}

struct Recording {
    replies: Cursor<Vec<u8>>,
    sent: Vec<u8>,
}

impl Read for Recording {
    /// One byte at a time, as TCP is free to deliver them.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.replies.read(&mut buffer[..1])
    }
}

impl Write for Recording {
    fn write(&mut self, buffer: &[u8]) -> Result<usize> {
        self.sent.write(buffer)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

fn server_that_says(replies: &[&str]) -> Admin<Recording> {
    Admin(Recording { replies: Cursor::new(bytes(&replies.join(KEEP_ALIVE))), sent: Vec::new() })
}

#[test]
fn the_recorded_exchange_is_reproduced() {
    let mut admin = server_that_says(&[
        "0000060a 00000011 00000000 00000001 02 0000000000000035",
        CHALLENGE,
        "00000614 00000005 00000000 00",
        "00000616 00000005 00000000 00",
        "00000618 00000005 00000000 00",
    ]);
    assert_eq!(admin.status().unwrap(), Status { state: ServerState::Shadow, version: 0x35 });
    admin.log_in("opensesame").and_then(|()| admin.promote()).and_then(|()| admin.ask_to_quick_stop()).unwrap();
    admin.await_quick_stop().unwrap();
    let requests = "00000609 00000008 00000000 00000001 00000611 00000004 00000000
        00000613 00000014 00000000 4386e4affb2580160280f68dd8123934 00000615 00000004 00000000 00000617 00000004 00000000";
    assert_eq!(admin.0.sent, bytes(requests));
}

#[test]
fn refusals_and_strange_answers_are_named() {
    let error =
        server_that_says(&[CHALLENGE, "00000614 00000005 00000000 19"]).log_in("secret").unwrap_err().to_string();
    assert!(error.contains("wrong password") && !error.contains("secret"));
    let quick_stop = |reply| server_that_says(&[reply]).await_quick_stop().unwrap_err().to_string();
    assert!(quick_stop("00000618 00000005 00000000 01").contains("no shadow"));
    assert!(quick_stop("").contains("closed the connection"));
    assert!(quick_stop("48545450 2f312e31").contains("not in the admin protocol"));
}

#[test]
fn a_shadow_is_answered_as_a_master_answered_it() {
    let request = bytes("00000429 00000014 00000000 00040700 0000ea60 0000000000000003");
    let registration = Registration::parse(&request).unwrap();
    assert_eq!((registration.version, request.len()), (3, Registration::BYTES));
    assert_eq!(registration.acceptance(), bytes("0000042a 00000010 00000001 00040700 0000000000000003"));
    assert_eq!(change_frame(3, b"1|A"), bytes("00000033 0000000d ff 0000000000000003 317c41 00"));
    assert_eq!(Registration::parse(&request[..27]), None);
}

#[test]
fn sessions_are_read_only_from_a_whole_file_or_list() {
    let counters = "00000005 00000006";
    let session =
        |id| format!("{id} 00000002 c00002c8 00000001 00 01 28 00000000 ffffffff {} {counters} 2f6d", "00".repeat(16));
    let file = bytes(&format!("5346535320010604 0001 {} {}", session("00000007"), session("00000009")));
    assert_eq!(parse_sessions_file(&file), Some(vec![7, 9]));
    let mount = |id| format!("{id} c00002c8 00040700 00000002 2f6d 00000001 2f 00 {} {counters}", "00".repeat(16));
    let list = bytes(&format!("0001 {} {}", mount("00000007"), mount("00000009")));
    assert_eq!(parse_mounts(&list), Some(vec![7, 9]));
    for cut in 1..40 {
        assert_eq!(
            (parse_sessions_file(&file[..file.len() - cut]), parse_mounts(&list[..list.len() - cut])),
            (None, None)
        );
    }
}

#[test]
fn a_chunkserver_has_the_delay_of_its_own_file_or_the_default() {
    let dump = "master:\n  MASTER_RECONNECTION_DELAY: 9\nchunkservers:\n  192.0.2.50:9422:\n    LABEL: a\n  \
        192.0.2.51:9422:\n    MASTER_RECONNECTION_DELAY: \"2 # soon\"\n  192.0.2.52:9422: ~\n\
        metaloggers:\n  192.0.2.60:0:\n    MASTER_RECONNECTION_DELAY: 8\n";
    let found = parse_chunkservers(dump);
    let delays: Vec<_> = found.iter().map(|found| (found.address.as_str(), found.reconnection_delay)).collect();
    assert_eq!(delays, [("192.0.2.50:9422", 5), ("192.0.2.51:9422", 2), ("192.0.2.52:9422", 5)]);
    assert_eq!(parse_chunkservers("chunkservers:\n  {}\nclients:\n  {}"), []);
}

#[test]
fn the_servers_file_is_read_as_the_server_reads_it() {
    let text = "# ADMIN_PASSWORD = no\nADMIN_PASSWORD = old\r\n ADMIN_PASSWORD=a#b c \r\nDATA_PATH_X = /x\nDATA_PATH = /srv/m\t# here\n";
    let config = MasterConfig::new("m.cfg".into(), text.to_owned());
    assert_eq!((config.password().ok(), config.data_folders()), (Some("a#b c"), vec!["/srv/m".into()]));
    let empty = MasterConfig::new("m.cfg".into(), String::new());
    assert_eq!(empty.data_folders(), [std::path::Path::new("/var/lib/saunafs")]);
    assert!(empty.password().unwrap_err().to_string().starts_with("m.cfg: ADMIN_PASSWORD is not set"));
}

#[test]
fn sessions_are_read_whatever_the_width_of_their_root_inode() {
    for inode_bytes in [4, 8] {
        let session = |id: u32| {
            [&id.to_be_bytes()[..], &4u32.to_be_bytes(), &[9; 4], &vec![1; inode_bytes], &[2; 27], &[3; 16], b"/mnt"]
                .concat()
        };
        let file = [b"SFSS \x01\x06\x04\0\x02".to_vec(), session(7), session(8)].concat();
        assert_eq!(leil_uraft::helper::protocol::reports::parse_sessions_file(&file), Some(vec![7, 8]));
    }
}

/// Recorded from SaunaFS 5.8, whose file had these lines.
#[test]
fn the_servers_own_settings_read_as_its_file_did() {
    let dump = r#"master:
  CLUSTER_ID: "a: \"b\" \\ #c"
  MATOCS_LISTEN_HOST: "*"
  MATOCS_LISTEN_PORT: 9420
chunkservers:
  {}"#;
    let file = "CLUSTER_ID = a: \"b\" \\ #c\nMATOCS_LISTEN_HOST = *\nMATOCS_LISTEN_PORT = 9420\n";
    assert_eq!(parse_own_settings(dump), file);
}
