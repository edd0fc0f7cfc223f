//! The parts in which a chunk is stored: whole copies, or those of an XOR or erasure code.

use std::collections::BTreeSet;

const CHUNK_BYTES: u64 = 64 << 20;
const PARTS_PER_CODE: u16 = 64;
/// Code 0 is a whole copy, and 2 to 9 are XOR over that many parts.
const FIRST_ERASURE_CODE: u16 = 10;
const MAX_PARITY_PARTS: u16 = 32;

pub fn start_of_chunk(index: u32) -> u64 {
    u64::from(index) * CHUNK_BYTES
}

/// As the servers number it: by its code, and its place in that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part(pub u16);

impl Part {
    fn code(self) -> u16 {
        self.0 / PARTS_PER_CODE
    }

    /// How many different ones of its code make a chunk.
    fn needed(self) -> u16 {
        match self.code().checked_sub(FIRST_ERASURE_CODE) {
            Some(erasure_code) => erasure_code / MAX_PARITY_PARTS + 2,
            None => self.code().max(1),
        }
    }
}

/// Each copy is a part, and who has it.
pub fn are_enough<T>(copies: &[(Part, T)]) -> bool {
    let parts = || copies.iter().map(|&(part, _)| part);
    let of_code = |code| BTreeSet::from_iter(parts().filter(|part| part.code() == code)).len();
    parts().any(|part| of_code(part.code()) >= part.needed().into())
}

/// The other parts of the codes that these belong to.
pub fn lacking<T>(copies: &[(Part, T)], possible: &BTreeSet<Part>) -> impl Iterator<Item = Part> {
    let parts = || copies.iter().map(|&(part, _)| part);
    let is_lacking =
        move |other: &Part| parts().any(|part| part.code() == other.code()) && parts().all(|part| part != *other);
    possible.iter().copied().filter(is_lacking)
}

/// Every part that these goals can give. Their definitions name codes as `$xor3` and `$ec(4,2)`.
pub fn of_goals(definitions: &str) -> BTreeSet<Part> {
    let code_and_size = |text: &str| match text.strip_prefix("ec(") {
        Some(rest) => {
            let (data, parity) = rest.split_once(')')?.0.split_once(',')?;
            let [data, parity] =
                [data, parity].map(|count| count.parse::<u16>().ok().filter(|&count| count <= MAX_PARITY_PARTS));
            let code = FIRST_ERASURE_CODE + data?.checked_sub(2)? * MAX_PARITY_PARTS + parity?.checked_sub(1)?;
            Some((code, data? + parity?))
        }
        None => text.strip_prefix("xor")?.get(..1)?.parse().ok().map(|data: u16| (data, data + 1)),
    };
    let parts = |(code, size): (u16, u16)| {
        (0..size).filter_map(move |place| code.checked_mul(PARTS_PER_CODE)?.checked_add(place))
    };
    definitions.split('$').filter_map(code_and_size).flat_map(parts).chain([0]).map(Part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_each_code_are_numbered_as_the_servers_do() {
        let parts = of_goals("1: $std _\0two: $xor2 {_ _ _}\0safe: $ec(3,2) {_ _ _ _ _}\0$ec(0,0)$ec(9");
        assert_eq!(Vec::from_iter(parts.iter().map(|part| part.0)), [0, 128, 129, 130, 2752, 2753, 2754, 2755, 2756]);
    }

    #[test]
    fn a_chunk_needs_as_many_different_parts_of_one_code_as_that_has_data_parts() {
        for (parts, expected) in [
            (&[][..], false),
            (&[0], true),
            (&[128, 128], false),
            (&[128, 130], true),
            (&[2752, 2756, 129], false),
            (&[2752, 2755, 2756], true),
        ] {
            assert_eq!(are_enough(&Vec::from_iter(parts.iter().map(|&part| (Part(part), ())))), expected, "{parts:?}");
        }
    }
}
