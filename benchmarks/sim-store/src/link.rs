//! A link whose running transfers share its bandwidth equally.
//!
//! Progress is computed from exact instants, whenever someone asks. So a timer that fires late
//! delays only its own caller, and rounding never adds up.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// Less than this many bytes left is rounding error.
const NOTHING: f64 = 1e-3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TransferId(u64);

struct Transfer {
    start: Instant,
    length: u64,
    left: f64,
}

impl Transfer {
    fn is_running(&self, now: Instant) -> bool {
        self.start <= now && self.left > NOTHING
    }
}

pub(crate) struct Link {
    /// Bytes per second; `None` is unlimited.
    pub(crate) per_connection: Option<u64>,
    pub(crate) total: Option<u64>,
    transfers: BTreeMap<TransferId, Transfer>,
    /// The instant up to which `transfers` are correct.
    clock: Instant,
    added: u64,
}

impl Link {
    pub(crate) fn new(per_connection: Option<u64>, total: Option<u64>) -> Self {
        Self {
            per_connection,
            total,
            transfers: BTreeMap::new(),
            clock: Instant::now(),
            added: 0,
        }
    }

    /// Adds a transfer whose first byte flows at `start`.
    pub(crate) fn add(&mut self, start: Instant, length: u64) -> TransferId {
        if self.transfers.is_empty() {
            // The link may have been made before tokio's clock was paused.
            self.clock = start.min(Instant::now());
        }
        let id = TransferId(self.added);
        self.added += 1;
        self.transfers.insert(
            id,
            Transfer {
                start,
                length,
                left: length as f64,
            },
        );
        id
    }

    /// Ends a transfer, and returns how many of its bytes were sent.
    pub(crate) fn remove(&mut self, id: TransferId) -> u64 {
        self.advance();
        let transfer = self.transfers.remove(&id);
        transfer.map_or(0, |transfer| transfer.length - transfer.left.round() as u64)
    }

    /// When a started transfer will end if no other starts or is removed; `None` if it has ended.
    pub(crate) fn expected_end(&mut self, id: TransferId) -> Option<Instant> {
        self.advance();
        let own = Some(self.transfers[&id].left).filter(|left| *left > NOTHING)?;
        let mut lefts: Vec<f64> = self.running().map(|other| other.left.min(own)).collect();
        lefts.sort_unstable_by(f64::total_cmp);
        let (mut seconds, mut sent) = (0.0, 0.0);
        for (ended, left) in lefts.iter().enumerate() {
            seconds += (left - sent) / self.rate(lefts.len() - ended);
            sent = *left;
        }
        Some(self.clock + at_least_a_tick(seconds))
    }

    fn running(&self) -> impl Iterator<Item = &Transfer> {
        self.transfers
            .values()
            .filter(|transfer| transfer.is_running(self.clock))
    }

    fn rate(&self, sharers: usize) -> f64 {
        let limit = |bandwidth: Option<u64>| bandwidth.map_or(f64::INFINITY, |b| b.max(1) as f64);
        limit(self.per_connection).min(limit(self.total) / sharers.max(1) as f64)
    }

    /// Catches up with the present, in steps during which no transfer starts or ends.
    fn advance(&mut self) {
        let now = Instant::now();
        loop {
            let from = self.clock;
            let rate = self.rate(self.running().count());
            let ends = self
                .running()
                .map(|transfer| from + at_least_a_tick(transfer.left / rate));
            let starts = self.transfers.values().map(|transfer| transfer.start);
            let to = starts
                .filter(|start| *start > from)
                .chain(ends)
                .fold(now, Instant::min);
            let sent = if rate.is_finite() {
                rate * (to - from).as_secs_f64()
            } else {
                rate
            };
            for transfer in self.transfers.values_mut().filter(|t| t.is_running(from)) {
                transfer.left = (transfer.left - sent).max(0.0);
            }
            self.clock = to;
            if to == from {
                return;
            }
        }
    }
}

fn at_least_a_tick(seconds: f64) -> Duration {
    Duration::from_nanos(((seconds * 1e9).ceil() as u64).max(1))
}
