//! The metaloggers that masters have listed, and which of them may hold changes that the master lacks.
//!
//! A metalogger notices only a gap in the numbers, and keeps abandoned lines even after a new download. Nothing shows
//! from outside what its files hold, or that they have been removed, so only an operator can end the doubt.

use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

/// Further ones are not tracked.
const MAX_METALOGGERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metalogger {
    pub ip: Ipv4Addr,
    pub in_doubt: bool,
}

/// One for each address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Metalogger>", into = "Vec<Metalogger>")]
pub struct Metaloggers([Option<Metalogger>; MAX_METALOGGERS]);

impl Metaloggers {
    pub fn at(ips: impl IntoIterator<Item = Ipv4Addr>) -> Metaloggers {
        ips.into_iter().map(|ip| Metalogger { ip, in_doubt: false }).collect()
    }

    pub fn iter(self) -> impl Iterator<Item = Metalogger> {
        self.0.into_iter().flatten()
    }

    pub fn all_in_doubt(self) -> Metaloggers {
        self.iter().map(|known| Metalogger { in_doubt: true, ..known }).collect()
    }

    /// One that is known stays as it is.
    pub fn with(self, connected: Metaloggers) -> Metaloggers {
        self.iter().chain(connected.iter()).collect()
    }

    pub fn without(self, ip: Ipv4Addr) -> Metaloggers {
        self.iter().filter(|known| known.ip != ip).collect()
    }
}

impl From<Metaloggers> for Vec<Metalogger> {
    fn from(list: Metaloggers) -> Vec<Metalogger> {
        list.iter().collect()
    }
}

impl From<Vec<Metalogger>> for Metaloggers {
    fn from(list: Vec<Metalogger>) -> Metaloggers {
        list.into_iter().collect()
    }
}

impl FromIterator<Metalogger> for Metaloggers {
    fn from_iter<T: IntoIterator<Item = Metalogger>>(metaloggers: T) -> Metaloggers {
        let mut list = Metaloggers::default();
        for new in metaloggers {
            if let Some(place) = list.0.iter_mut().find(|place| place.is_none_or(|known| known.ip == new.ip)) {
                place.get_or_insert(new);
            }
        }
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_outlasts_a_new_connection_and_any_number_of_newcomers() {
        let ip = |last| Ipv4Addr::new(192, 0, 2, last);
        let list = Metaloggers::at([ip(9)]).all_in_doubt().with(Metaloggers::at([9, 1, 2, 3, 4, 5, 6, 7].map(ip)));
        let list = list.with(Metaloggers::at([ip(8)])).without(ip(1));
        let found: Vec<_> = list.iter().map(|known| (known.ip.octets()[3], known.in_doubt)).collect();
        assert_eq!(found, [(9, true), (2, false), (3, false), (4, false), (5, false), (6, false), (7, false)]);
    }
}
