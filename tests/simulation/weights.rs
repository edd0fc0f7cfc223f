//! Choosing among named cases, some more often than others.

/// Each case comes up in proportion to the number before it.
pub type Weights<T> = [(u8, T)];

fn total<T>(table: &Weights<T>) -> u8 {
    table.iter().map(|(weight, _)| weight).sum()
}

/// Consecutive values of `turn` go round the table, staying on each case as long as its weight.
pub fn in_turn<T: Copy>(table: &Weights<T>, turn: u64) -> T {
    let mut cases = table.iter().flat_map(|&(weight, case)| std::iter::repeat_n(case, weight.into()));
    cases.nth((turn % u64::from(total(table))) as usize).unwrap()
}

pub fn at_random<T: Copy>(table: &Weights<T>, rng: &mut fastrand::Rng) -> T {
    match table {
        [(_, only)] => *only,
        _ => in_turn(table, rng.u8(..total(table)).into()),
    }
}
