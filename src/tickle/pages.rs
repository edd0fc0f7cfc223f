//! Dividing the connections into pages. Each stays on its page, so that a small change is small on the wire.

use crate::wire::{Connection, MAX_PAGES, PAGE_LENGTH, Page};

pub const MAX_CONNECTIONS: usize = MAX_PAGES * PAGE_LENGTH;

#[derive(Default)]
pub struct Pages(Vec<Vec<Connection>>);

impl Pages {
    /// Returns the pages that have changed. `live` is sorted. Beyond the limit, new connections wait for a place.
    pub fn update(&mut self, live: &[Connection]) -> Vec<Page> {
        let mut is_placed = vec![false; live.len()];
        let mut has_changed = [false; MAX_PAGES];
        for (page, has_changed) in self.0.iter_mut().zip(&mut has_changed) {
            page.retain(|connection| {
                let place = live.binary_search(connection);
                match place {
                    Ok(place) => is_placed[place] = true,
                    Err(_) => *has_changed = true,
                }
                place.is_ok()
            });
        }
        let mut new = live.iter().zip(is_placed).filter(|(_, is_placed)| !is_placed).map(|(new, _)| *new).peekable();
        let mut changed = Vec::new();
        for (index, has_changed) in has_changed.into_iter().enumerate() {
            if index == self.0.len() && new.peek().is_some() {
                self.0.push(Vec::new());
            }
            let Some(page) = self.0.get_mut(index) else { break };
            let kept = page.len();
            page.extend(new.by_ref().take(PAGE_LENGTH - kept));
            if has_changed || page.len() > kept {
                changed.push(Page { index: index as u16, connections: page.clone() });
            }
        }
        changed
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn connections(ports: impl IntoIterator<Item = u16>) -> Vec<Connection> {
        let from = |port| Connection { floating: ([192, 0, 2, 100].into(), 80), peer: ([192, 0, 2, 200].into(), port) };
        ports.into_iter().map(from).collect()
    }

    #[test]
    fn only_the_page_of_a_change_is_sent_and_its_gap_is_filled() {
        let mut pages = Pages::default();
        assert_eq!(pages.update(&connections(0..100)).len(), 4);
        assert_eq!(pages.update(&connections(0..100)), []);
        let changed = pages.update(&connections((0..30).chain(31..101)));
        assert_eq!(changed, [Page { index: 1, connections: connections((25..30).chain(31..50).chain([100])) }]);
        assert_eq!(pages.update(&[]).iter().map(|page| page.connections.len()).collect::<Vec<_>>(), [0; 4]);
    }

    #[test]
    fn a_connection_beyond_the_limit_waits_for_a_place() {
        let mut pages = Pages::default();
        assert_eq!(pages.update(&connections(1..=15_000)).len(), 600);
        assert_eq!(pages.update(&connections(0..=15_000)), []);
        let changed = pages.update(&connections(0..15_000));
        assert_eq!(changed, [Page { index: 599, connections: connections((14_976..15_000).chain([0])) }]);
    }
}
