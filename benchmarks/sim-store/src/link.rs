//! A link whose running transfers share its bandwidth equally.
//!
//! Progress is computed from exact instants, whenever someone asks. So a timer that fires late
//! delays only its own caller, and rounding never adds up. All running transfers move at one
//! rate, so one odometer tells the progress of each, however many there are.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// Billionths of a byte: bytes per second times nanoseconds.
type Distance = u128;
const BYTE: Distance = 1_000_000_000;
/// Less than this left is rounding error.
const NOTHING: Distance = BYTE / 1000;
/// A forecast looks at about this many of the transfers that end earlier.
const FORECAST_STEPS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TransferId(u64);

struct Transfer {
    start: Instant,
    length: u64,
    /// What the odometer will read at its last byte. `None` until it starts.
    goal: Option<Distance>,
}

pub(crate) struct Link {
    /// Bytes per second; `None` is unlimited.
    pub(crate) per_connection: Option<u64>,
    pub(crate) total: Option<u64>,
    transfers: HashMap<TransferId, Transfer>,
    waiting: BTreeSet<(Instant, TransferId)>,
    /// Sorted by goal.
    running: VecDeque<(Distance, TransferId)>,
    odometer: Distance,
    /// The instant up to which all this is correct.
    clock: Instant,
    added: u64,
}

impl Link {
    pub(crate) fn new(per_connection: Option<u64>, total: Option<u64>) -> Self {
        Self {
            per_connection,
            total,
            transfers: HashMap::new(),
            waiting: BTreeSet::new(),
            running: VecDeque::new(),
            odometer: 0,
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
        let goal = None;
        self.transfers.insert(
            id,
            Transfer {
                start,
                length,
                goal,
            },
        );
        self.waiting.insert((start, id));
        id
    }

    /// Ends a transfer, and returns how many of its bytes were sent.
    pub(crate) fn remove(&mut self, id: TransferId) -> u64 {
        let arrived = self.arrived(id);
        if let Some(rank) = self.rank(id) {
            self.running.remove(rank);
        }
        if let Some(transfer) = self.transfers.remove(&id) {
            self.waiting.remove(&(transfer.start, id));
        }
        arrived
    }

    /// How many of a transfer's bytes have been sent.
    pub(crate) fn arrived(&mut self, id: TransferId) -> u64 {
        self.advance();
        let Transfer { length, goal, .. } = self.transfers[&id];
        goal.map_or(0, |goal| {
            length - ((goal.saturating_sub(self.odometer) + BYTE / 2) / BYTE) as u64
        })
    }

    /// A started transfer ends no sooner than this, unless another is removed; `None` if it has
    /// ended. The forecast becomes exact as the end nears.
    pub(crate) fn earliest_end(&mut self, id: TransferId) -> Option<Instant> {
        self.advance();
        let own = self.rank(id)?;
        let (mut nanos, mut reached) = (0.0, self.odometer);
        let stride = own / FORECAST_STEPS + 1;
        for rank in (own % stride..=own).step_by(stride) {
            let goal = self.running[rank].0;
            nanos += (goal - reached) as f64 / self.rate(self.running.len() - rank);
            reached = goal;
        }
        Some(self.clock + at_least_a_tick(nanos))
    }

    /// Whether one more transfer would slow those that run.
    pub(crate) fn is_full(&self) -> bool {
        self.rate(self.running.len() + 1) < self.rate(1)
    }

    /// How many running transfers end before this one, if it is running.
    fn rank(&self, id: TransferId) -> Option<usize> {
        let goal = self.transfers[&id].goal?;
        self.running.binary_search(&(goal, id)).ok()
    }

    fn rate(&self, sharers: usize) -> f64 {
        let limit = |bandwidth: Option<u64>| bandwidth.map_or(f64::INFINITY, |b| b.max(1) as f64);
        limit(self.per_connection).min(limit(self.total) / sharers.max(1) as f64)
    }

    /// Catches up with the present, in steps during which no transfer starts or ends.
    fn advance(&mut self) {
        let now = Instant::now();
        loop {
            self.start_those_due();
            let next_start = self
                .waiting
                .first()
                .map_or(now, |(start, _)| now.min(*start));
            let from = self.clock;
            self.run_until(next_start);
            if self.clock == from {
                return;
            }
        }
    }

    fn start_those_due(&mut self) {
        while let Some(&(start, id)) = self.waiting.first()
            && start <= self.clock
        {
            self.waiting.pop_first();
            let transfer = self.transfers.get_mut(&id).expect("it is waiting");
            let goal = self.odometer + Distance::from(transfer.length) * BYTE;
            transfer.goal = Some(goal);
            let rank = self.running.partition_point(|other| *other < (goal, id));
            self.running.insert(rank, (goal, id));
        }
    }

    /// Moves the clock to `limit`, or to the next end of a transfer if that is sooner.
    fn run_until(&mut self, mut limit: Instant) {
        let rate = self.rate(self.running.len());
        if let (Some(first), Some(last)) = (self.running.front(), self.running.back()) {
            if rate.is_finite() {
                let nanos = (first.0 - self.odometer) as f64 / rate;
                limit = limit.min(self.clock + at_least_a_tick(nanos));
                self.odometer += (rate * (limit - self.clock).as_nanos() as f64) as Distance;
            } else {
                self.odometer = last.0;
            }
        }
        self.clock = limit;
        let reached = self.odometer + NOTHING;
        while self.running.front().is_some_and(|first| first.0 <= reached) {
            self.running.pop_front();
        }
    }
}

fn at_least_a_tick(nanos: f64) -> Duration {
    Duration::from_nanos((nanos.ceil() as u64).max(1))
}
