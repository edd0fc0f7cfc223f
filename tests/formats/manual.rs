//! The man pages and completions leave nothing out.

use leil_uraft::config::Settings;
use leil_uraft::{ctl, helper};

fn has_entry(page: &str, name: &str) -> bool {
    page.lines().any(|line| line.starts_with(".It ") && line.split(' ').any(|word| word == name))
}

#[test]
fn every_setting_is_there_with_its_default() {
    let page = include_str!("../../man/leil-uraft.cfg.5");
    for (key, value) in Settings::default().table() {
        assert!(has_entry(page, &key), "{key}");
        if let Some(number) = value.as_i64().map(|number| number.to_string().replace('-', "\\-")) {
            assert!(
                [format!("{key} Pq {number}\n"), format!("{key} No ({number})")]
                    .iter()
                    .any(|entry| page.contains(entry)),
                "{key}"
            );
        }
    }
}

#[test]
fn every_verb_is_there() {
    let verbs: Vec<_> = helper::HELP.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    let verbs: Vec<_> = verbs.into_iter().filter(|verb| verb.starts_with(char::is_alphabetic)).collect();
    assert!(verbs.len() >= 15);
    for verb in verbs {
        assert!(has_entry(include_str!("../../man/leil-uraft-helper.8"), verb), "{verb}");
    }
}

#[test]
fn every_command_is_there_and_completes() {
    let completions = [
        include_str!("../../conf/completions/leil-uraftctl.bash"),
        include_str!("../../conf/completions/_leil-uraftctl"),
    ];
    for command in ctl::COMMANDS.map(|(usage, ..)| usage.split(' ').next().unwrap()) {
        assert!(has_entry(include_str!("../../man/leil-uraftctl.8"), command), "{command}");
        let lists_it = |line: &str| line.contains("doctor") && line.contains(command);
        assert!(completions.iter().all(|script| script.lines().any(lists_it)), "{command}");
    }
}
