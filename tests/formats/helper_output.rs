//! What helpers print.

use leil_uraft::helper_output::{VerbOutput, parse_settings_line, parse_version, parse_watch_line, watch_line};
use leil_uraft::node::{Loading, ServerState};

#[test]
fn an_answer_counts_among_other_lines() {
    let many = "warning: 3 retries\n".repeat(1000);
    let noises = ["", "\n", "sudo: unable to resolve host a\r\n", "disk usage: 95\n", "the peer is dead\n", &many];
    for before in noises {
        for after in noises {
            assert_eq!(parse_version(&format!("{before} 334\n{after}")), Some(334));
            assert_eq!(VerbOutput::of(&format!("{before}alive\r\n{after}")).alive(), Some(true));
            assert_eq!(VerbOutput::of(&format!("{before}dead\n{after}")).alive(), Some(false));
        }
        assert_eq!((VerbOutput::of(before).alive(), parse_version(before)), (None, None));
        assert_eq!(parse_version(&format!("{before}334")), Some(334));
    }
}

#[test]
fn two_different_answers_are_none() {
    assert_eq!(parse_version("4711\n334\n334"), None);
    assert_eq!(VerbOutput::of("alive\ndead").alive(), None);
    assert_eq!(parse_version("334\n334"), Some(334));
}

#[test]
fn usage_text_is_no_answer_though_it_lists_the_verb_dead() {
    let texts = [
        "Verbs:\nisalive\npromote\ndemote\ndead\n",
        "  dead\n  demote   restart as a shadow\n",
        "Usage: helper VERB\n\tdead\n\t1\n",
        "usage:\nalive\n",
    ];
    for text in texts {
        assert_eq!((VerbOutput::of(text).alive(), parse_version(text)), (None, None), "{text}");
    }
}

#[test]
fn a_silent_server_keeps_its_version() {
    let (server, ask) = parse_watch_line("silent version=334 ask=2").unwrap();
    assert_eq!((server.state, server.version, ask), (ServerState::Silent, Some(334), Some(2)));
    assert_eq!(parse_watch_line("dead version=334").unwrap().0.version, Some(334));
}

#[test]
fn loading_and_work_are_told_of_a_server_that_runs() {
    let loading = |downloading, percent| Some(Loading { downloading, percent });
    for (line, loading, busy) in [
        ("silent loading=40 busy", loading(false, Some(40)), true),
        ("silent loading", loading(false, None), false),
        ("silent version=9 busy", None, true),
        ("alive role=shadow version=9 on-disk downloading=7", loading(true, Some(7)), false),
        ("alive role=disconnected on-disk busy", None, true),
    ] {
        let (server, _) = parse_watch_line(line).unwrap();
        assert_eq!((server.loading, server.busy), (loading, busy), "{line}");
        assert_eq!(watch_line(&server, None), line);
    }
    let stalled = "alive role=shadow on-disk downloading stalled";
    let (server, _) = parse_watch_line(stalled).unwrap();
    assert_eq!((server.stalled, watch_line(&server, None).as_str()), (true, stalled));
    let unreadable = "alive role=disconnected version=0 on-disk unreadable";
    let (server, _) = parse_watch_line(unreadable).unwrap();
    assert_eq!((server.unreadable, watch_line(&server, None).as_str()), (true, unreadable));
    assert_eq!(parse_watch_line("silent loading=250").unwrap().0.loading, loading(false, None));
    let (dead, _) = parse_watch_line("dead loading busy").unwrap();
    assert_eq!((dead.loading, dead.busy), (None, false));
}

#[test]
fn settings_are_read_by_name_and_unknown_ones_are_skipped() {
    let settings =
        parse_settings_line("settings topology=9 NEW_THING=3 CLUSTER_ID=7 unapplied=ADMIN_PASSWORD").unwrap();
    assert_eq!((settings.digests, settings.unapplied), ([7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9], 2));
    assert_eq!(["settings CLUSTER_ID=x", "alive CLUSTER_ID=7"].map(parse_settings_line), [None, None]);
}
