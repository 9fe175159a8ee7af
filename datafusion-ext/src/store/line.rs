//! A queue in which clients take turns, however many entries each has.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The round in which a client's next entry is due. Used under its line's lock.
#[derive(Debug, Default)]
pub(super) struct Turn(AtomicU64);

#[derive(Debug)]
pub(super) struct Line<T> {
    /// By round, and then by arrival.
    entries: BTreeMap<(u64, u64), T>,
    round: u64,
    arrivals: u64,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            round: 0,
            arrivals: 0,
        }
    }
}

impl<T> Line<T> {
    pub(super) fn join(&mut self, turn: &Turn, entry: T) {
        let round = turn.0.load(Relaxed).max(self.round);
        turn.0.store(round + 1, Relaxed);
        self.arrivals += 1;
        self.entries.insert((round, self.arrivals), entry);
    }

    pub(super) fn first(&self) -> Option<&T> {
        self.entries.values().next()
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let ((round, _), entry) = self.entries.pop_first()?;
        self.round = round;
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_passes_a_client_with_a_backlog() {
        let (mut line, busy, newcomer) = (Line::default(), Turn::default(), Turn::default());
        "abcd".chars().for_each(|entry| line.join(&busy, entry));
        assert_eq!(line.pop(), Some('a'));
        "XYZ".chars().for_each(|entry| line.join(&newcomer, entry));
        assert_eq!(
            std::iter::from_fn(|| line.pop()).collect::<String>(),
            "XbYcZd"
        );
    }
}
