//! The status port's text, as upstream's manual shows it.

use super::snapshot::{NodeStatus, Role, Snapshot};
use super::{labels, printable};

/// What scripts search for. Every name and state of upstream's contains one of these.
const SEARCHED: [&str; 15] = [
    "ver",
    "president",
    "state",
    "term",
    "voted_for",
    "leader",
    "loyalty_agreement",
    "local_time",
    "blocked_promote",
    "votes",
    "heart",
    "recv",
    "follower",
    "candidate",
    "reason",
];

pub fn status_text(snapshot: &Snapshot) -> String {
    let id_or_none = |id: Option<usize>| id.map_or(-1, |id| id as i64);
    let mut text = format!(
        "SERVER ID {}\npresident={}\nstate={}\nterm={}\nvoted_for={}\nleader_id={}\ndata_version={}\n\
         loyalty_agreement={}\nlocal_time={}\nblocked_promote={}\n",
        id_or_none(snapshot.is_member().then_some(snapshot.id)),
        u8::from(snapshot.holds_lease),
        labels::of(snapshot.role).to_uppercase(),
        snapshot.term,
        id_or_none(snapshot.voted_for),
        id_or_none(snapshot.leader),
        snapshot.nodes.get(snapshot.id).and_then(|me| me.version).unwrap_or(0),
        u8::from(snapshot.promised_to_other),
        snapshot.heartbeats_since_start,
        u8::from(snapshot.nodes.get(snapshot.id).is_none_or(|me| me.cannot_lead.is_some())),
    );
    if snapshot.role != Role::Follower {
        let mut row = |name: &str, cell: &dyn Fn(&NodeStatus) -> String| {
            let cells: Vec<_> = snapshot.nodes.iter().map(|node| format!("{:>8}", cell(node))).collect();
            text.push_str(&format!("{name:5}=[{}]\n", cells.join("|")));
        };
        row("votes", &|node| u8::from(node.granted_vote).to_string());
        row("heart", &|node| {
            let silence_ms = node.last_contact_ms.unwrap_or(snapshot.uptime_ms);
            format!("{}.{:02}", silence_ms / 1000, silence_ms % 1000 / 10)
        });
        row("recv", &|node| u8::from(node.answered_in_term).to_string());
        row("ver", &|node| node.version.unwrap_or(0).to_string());
    }
    let mismatches = snapshot.mismatched.iter().map(|id| format!("node {id} has another key or member list"));
    let reasons: Vec<_> = snapshot.reason.iter().cloned().chain(mismatches).collect();
    if !reasons.is_empty() {
        text.push_str(&format!("reason={}\n", unsearchable(&reasons.join("; "))));
    }
    if let Some(me) = snapshot.nodes.get(snapshot.id).filter(|me| !me.degraded.is_empty()) {
        let reasons: Vec<_> = me.degraded.iter().map(|degraded| degraded.why.as_str()).collect();
        text.push_str(&format!("degraded={}\n", unsearchable(&reasons.join("; "))));
    }
    text
}

/// Keeps a script that greps for one of upstream's fields from matching our added lines. "server" (for "ver") and
/// "state file" are reworded. Any other match comes from a site's names or programs, and is hyphenated.
fn unsearchable(text: &str) -> String {
    let mut reworded = String::new();
    for piece in printable(text).split_inclusive([' ', ',', ';', '\'']) {
        let word = piece.trim_end_matches([' ', ',', ';', '\'']);
        reworded += &if word == "server" { piece.replace(word, "service") } else { piece.to_owned() };
    }
    hyphenate(&reworded.replace("state file", "saved file"))
}

/// Breaks each searched word, in any case: "LEADER" becomes "L-EADER".
fn hyphenate(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let mut broken = String::new();
    for (place, character) in text.char_indices() {
        broken.push(character);
        if SEARCHED.iter().any(|word| lower[place..].starts_with(word)) {
            broken.push('-');
        }
    }
    broken
}

/// For a daemon that doesn't know yet which member it is.
pub fn waiting_text() -> String {
    let reason = Some("waiting for this node's own address to resolve and come up".to_owned());
    status_text(&Snapshot { reason, ..Snapshot::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_words_stay_readable_and_a_name_is_not_reworded() {
        let text = "its server's state file, on server1, is not the server";
        assert_eq!(unsearchable(text), "its service's saved file, on serv-er1, is not the service");
    }

    #[test]
    fn searched_words_are_broken_even_where_they_overlap() {
        assert_eq!(unsearchable("é SERVER ID state=LEADER staterm"), "é SERV-ER ID s-tate=L-EADER s-tat-erm");
    }
}
