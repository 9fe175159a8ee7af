//! What a query asks of its store, to compare with `off`.

use std::time::Duration;

use readahead_sim::Outcome;
use tokio::time::Instant;

use super::{Rig, Rows};

/// Planning and execution together.
#[derive(Debug)]
pub(crate) struct Cost {
    pub(crate) rows: Rows,
    pub(crate) time: Duration,
    pub(crate) requests: usize,
    pub(crate) failed: usize,
    pub(crate) bytes: u64,
}

impl Rig {
    pub(crate) async fn cost(&self, sql: &str) -> Cost {
        self.store.reset();
        let start = Instant::now();
        let rows = self.run(sql).await.rows;
        let time = start.elapsed();
        // An aborted request's bytes count once its task has gone.
        self.assert_idle().await;
        let log = self.store.requests();
        Cost {
            rows,
            time,
            requests: log.len(),
            failed: log
                .iter()
                .filter(|request| request.outcome == Outcome::Failed)
                .count(),
            bytes: self.store.stats().bytes,
        }
    }
}

impl Cost {
    /// The same rows, within 5% and one round trip.
    #[track_caller]
    pub(crate) fn assert_keeps_up_with(&self, off: &Self, round_trip: Duration, context: &str) {
        assert_eq!(self.rows, off.rows, "{context}");
        let limit = off.time.mul_f64(1.05) + round_trip;
        assert!(self.time <= limit, "{context}: {self:?} against {off:?}");
    }
}
