//! The meaning of the files that say where chunks go: the goals and the topology.

use super::addresses;
use std::collections::BTreeMap;

/// A goal that the file leaves out has as many copies as its number, up to this.
const MAX_DEFAULT_COPIES: usize = 5;
const ANY_LABEL: &str = "_";

fn without_comments(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.split('#').next())
}

/// The number, name, kind and labels of each goal that is not the default, in order.
pub fn goals(text: &str) -> Vec<String> {
    let mut goals: Vec<_> = without_comments(text).filter_map(goal).collect();
    goals.sort_unstable();
    goals
}

fn goal(line: &str) -> Option<String> {
    let (head, definition) = line.split_once(':')?;
    let [number, name] = Vec::from_iter(head.split_whitespace())[..] else { return None };
    let (kind, labels) = match definition.trim().strip_prefix('$') {
        Some(rest) => rest.split_once('{').unwrap_or((rest, "")),
        None => ("std", definition),
    };
    let kind = kind.replace([' ', '\t'], "");
    // The other kinds have a fixed number of parts, which go anywhere unless they have a label.
    let counts = |label: &&str| !label.is_empty() && (kind == "std" || *label != ANY_LABEL);
    let mut labels: Vec<_> = labels.split([' ', '\t', '\r', '{', '}']).filter(counts).map(str::to_owned).collect();
    labels.sort_unstable();
    let copies = number.parse::<usize>().ok()?.min(MAX_DEFAULT_COPIES);
    let is_default = name == number && kind == "std" && labels == vec![ANY_LABEL; copies];
    (!is_default).then(|| format!("{number} {name} {kind} {}", labels.join(" ")))
}

/// Each address at which another rack begins, and that rack. A later line overrides an earlier.
pub fn topology(text: &str) -> Vec<(u64, u32)> {
    let mut racks = BTreeMap::from([(0, 0)]);
    for line in without_comments(text) {
        let [hosts, rack] = Vec::from_iter(line.split_whitespace())[..] else { continue };
        let (Some(hosts), Ok(rack)) = (addresses(hosts), rack.parse()) else { continue };
        let (first, beyond) = (u64::from(hosts.start().to_bits()), u64::from(hosts.end().to_bits()) + 1);
        let rack_beyond = racks.range(..=beyond).next_back().map_or(0, |(_, &rack)| rack);
        while let Some((&inside, _)) = racks.range(first..beyond).next() {
            racks.remove(&inside);
        }
        racks.extend([(first, rack), (beyond, rack_beyond)]);
    }
    let mut racks = Vec::from_iter(racks);
    racks.dedup_by_key(|&mut (_, rack)| rack);
    racks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn goals_are_compared_by_their_definitions() {
        for (one, other, are_alike) in [
            ("", "# None.\n2 2 : _ _\n20 20 : _ _ _ _ _", true),
            ("7 a : ssd _\n8 b : _", "8 b:_ # One.\n7 a : $std { _ ssd }", true),
            ("9 c : $ec(3,2) { ssd _ }", "9 c : $ec(3, 2) {ssd}", true),
            ("", "2 2 : _", false),
            ("7 a : ssd _", "7 a : ssd", false),
            ("9 c : $ec(3,2)", "9 c : $ec(3,1)", false),
        ] {
            assert_eq!(goals(one) == goals(other), are_alike, "{one:?} and {other:?}");
        }
    }

    #[test]
    fn topologies_are_compared_by_the_rack_of_each_address() {
        for (one, other, are_alike) in [
            ("10.0.0.0/24 1", "10.0.0.128-10.0.0.255 1 # Upper.\n10.0.0.0/25\t1", true),
            ("10.0.0.5 2\n10.0.0.0/24 1", "10.0.0.0/24 1", true),
            ("10.0.0.0/24 1\n10.0.0.5 2", "10.0.0.0/24 1", false),
            ("10.0.0.9-10.0.0.1 1", "", true),
            ("* 1", "", false),
        ] {
            assert_eq!(topology(one) == topology(other), are_alike, "{one:?} and {other:?}");
        }
    }
}
