//! What a run and its engines' processes say to each other, one JSON value a line.
//!
//! The run sends a [`Setup`] and then any number of [`Query`]s. Each gets a
//! `Result<Reply, String>`. `peers/worker.py` speaks this too.

use serde::{Deserialize, Serialize};

use crate::answer::Answer;
use crate::store::Store;

/// Starts a session and opens its tables.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) store: Store,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) tables: Vec<Table>,
    /// Whether the tables stay unopened, and each query's `FROM name` becomes `FROM 'location'`.
    pub(crate) by_url: bool,
    /// Statements to run once the tables are open.
    pub(crate) views: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) name: String,
    /// A `file:` or `s3:` URL. That of a folder ends in a slash.
    pub(crate) location: String,
    /// The names in its `name=value` folders, which hold strings. DataFusion finds them itself.
    pub(crate) partition_columns: Vec<String>,
    pub(crate) format: Format,
}

/// A table with a log is always named by its URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Parquet,
    Delta,
    Iceberg,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Query {
    pub(crate) sql: String,
    pub(crate) mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Mode {
    /// Keeps the rows.
    Collect,
    /// Keeps only a checksum of the rows, and records a [`Timeline`].
    Trace,
    /// Drops the stream this many ms after the start, and times what follows.
    DropAfter(u64),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reply {
    /// In ms.
    pub(crate) elapsed: f64,
    pub(crate) row_count: usize,
    pub(crate) answer: Option<Answer>,
    pub(crate) figures: Figures,
}

/// What is measured besides time. `None` is what the engine or the store can't tell.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Figures {
    /// The part of a cold run that went into opening tables.
    pub(crate) open_ms: Option<f64>,
    pub(crate) first_batch_ms: Option<f64>,
    pub(crate) cpu_ms: f64,
    pub(crate) peak_rss_bytes: Option<u64>,
    #[serde(flatten)]
    pub(crate) traffic: Option<Traffic>,
    /// The policy in effect, as the scans report it, or a peer's name and version.
    pub(crate) policy: Option<String>,
    pub(crate) fallbacks: Vec<String>,
    pub(crate) wasted_bytes: u64,
    pub(crate) peak_staged_bytes: u64,
    pub(crate) hedges: u64,
    pub(crate) streamed_row_groups: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) timeline: Option<Timeline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cancellation: Option<Cancellation>,
}

/// Requests and bytes, as the store counts them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) gets: u64,
    /// HEADs, and pages of listings.
    pub(crate) other_requests: u64,
    pub(crate) bytes: u64,
    /// Those of `other_requests` that are pages of listings. Older results lack it.
    #[serde(default)]
    pub(crate) lists: u64,
    /// Those that were opened to the socket.
    #[serde(default)]
    pub(crate) connections: u64,
}

impl std::ops::Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            gets: self.gets + other.gets,
            other_requests: self.other_requests + other.other_requests,
            bytes: self.bytes + other.bytes,
            lists: self.lists + other.lists,
            connections: self.connections + other.connections,
        }
    }
}

/// Spans of time, in ms from the start of the query.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timeline {
    pub(crate) requests: Vec<(f64, f64)>,
    /// When the stream was being polled. With one partition, that is decoding.
    pub(crate) decoding: Vec<(f64, f64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cancellation {
    pub(crate) in_flight_at_drop: u64,
    pub(crate) requests_after_drop: u64,
}
