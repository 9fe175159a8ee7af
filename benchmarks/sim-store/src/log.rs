//! The record of what a store was asked.

use std::ops::Range;
use std::time::Duration;

use object_store::path::Path;
use tokio::time::Instant;

/// The verb of a [`Request`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Get,
    Head,
    /// One page of a listing.
    List,
}

/// What became of a [`Request`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outcome {
    Running,
    Done,
    Failed,
    /// The caller dropped it before its end.
    Aborted,
}

/// One request that a real store would have received.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    /// Its position in the log.
    pub index: usize,
    pub kind: Kind,
    pub path: Path,
    /// The bytes of a GET, and otherwise `0..0`.
    pub range: Range<u64>,
    /// When it was sent, since the last reset.
    pub sent: Duration,
    /// When it ended, since the last reset.
    pub finished: Option<Duration>,
    pub outcome: Outcome,
}

/// Totals since the last reset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stats {
    pub gets: usize,
    pub heads: usize,
    pub lists: usize,
    /// Those of the above that were turned away because too many were in flight.
    pub refused: usize,
    /// Requests running now, including any from before the reset.
    pub in_flight: usize,
    pub peak_in_flight: usize,
    /// Bytes sent by the GETs that have ended, including the part that an aborted one got.
    pub bytes: u64,
}

/// Finds a request again, unless the log was reset meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    resets: usize,
    index: usize,
}

pub(crate) struct Log {
    pub(crate) requests: Vec<Request>,
    pub(crate) stats: Stats,
    origin: Instant,
    resets: usize,
}

impl Log {
    pub(crate) fn new() -> Self {
        Self {
            requests: Vec::new(),
            stats: Stats::default(),
            origin: Instant::now(),
            resets: 0,
        }
    }

    pub(crate) fn reset(&mut self) {
        let in_flight = self.stats.in_flight;
        *self = Self {
            stats: Stats {
                in_flight,
                peak_in_flight: in_flight,
                ..Stats::default()
            },
            resets: self.resets + 1,
            ..Self::new()
        };
    }

    pub(crate) fn open(&mut self, kind: Kind, path: &Path, range: Range<u64>) -> Ticket {
        let ticket = self.append(kind, path, range);
        self.stats.in_flight += 1;
        self.stats.peak_in_flight = self.stats.peak_in_flight.max(self.stats.in_flight);
        ticket
    }

    /// Logs a request that was turned away, and so was never in flight.
    pub(crate) fn refuse(&mut self, kind: Kind, path: &Path, range: Range<u64>) {
        let ticket = self.append(kind, path, range);
        self.stats.refused += 1;
        self.end(ticket, Outcome::Failed, 0);
    }

    pub(crate) fn close(&mut self, ticket: Ticket, outcome: Outcome, bytes: u64) {
        self.stats.in_flight -= 1;
        self.end(ticket, outcome, bytes);
    }

    pub(crate) fn find(&mut self, ticket: Ticket) -> Option<&mut Request> {
        (ticket.resets == self.resets).then(|| &mut self.requests[ticket.index])
    }

    fn append(&mut self, kind: Kind, path: &Path, range: Range<u64>) -> Ticket {
        *match kind {
            Kind::Get => &mut self.stats.gets,
            Kind::Head => &mut self.stats.heads,
            Kind::List => &mut self.stats.lists,
        } += 1;
        let index = self.requests.len();
        self.requests.push(Request {
            index,
            kind,
            path: path.clone(),
            range,
            sent: self.origin.elapsed(),
            finished: None,
            outcome: Outcome::Running,
        });
        Ticket {
            resets: self.resets,
            index,
        }
    }

    fn end(&mut self, ticket: Ticket, outcome: Outcome, bytes: u64) {
        let now = self.origin.elapsed();
        if let Some(request) = self.find(ticket) {
            request.finished = Some(now);
            request.outcome = outcome;
            self.stats.bytes += bytes;
        }
    }
}
