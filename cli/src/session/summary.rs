//! What a statement has cost, and what it is doing.

use std::collections::HashSet;
use std::fmt;
use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion_readahead::{Bound, Progress, ReadAhead, ScanMetrics};
use indicatif::{DecimalBytes, HumanCount};

use crate::stores::{Counters, Traffic};

/// What one statement has cost, from its text to its last row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The data files that listings and logs have named.
    pub files_listed: u64,
    /// Those that were ruled out while planning.
    pub files_pruned: u64,
    /// Those that a scan has come to, and whose statistics did not rule out every row.
    pub files_read: u64,
    /// The requests that the session has sent meanwhile.
    pub traffic: Traffic,
    /// Whether another statement ran in the session meanwhile, so that `traffic` counts its requests too.
    pub is_shared: bool,
    /// The bytes of data that the cache has served.
    pub cached_bytes: u64,
    /// What its Parquet scans have spent most of their time on.
    pub bound: Option<Bound>,
}

impl Summary {
    pub(super) fn new(plan: &dyn ExecutionPlan, listed: u64, pruned: u64, cost: Cost) -> Self {
        let scans = ScanMetrics::of(plan);
        Self {
            files_listed: listed,
            files_pruned: pruned,
            files_read: files_read(plan),
            traffic: cost.traffic,
            is_shared: cost.is_shared,
            cached_bytes: scans.bytes_cached as u64,
            bound: scans.bound,
        }
    }
}

/// Summed over the scans, as the files that were listed are.
fn files_read(plan: &dyn ExecutionPlan) -> u64 {
    let source = (plan.downcast_ref::<DataSourceExec>()).map(|scan| scan.data_source());
    let Some(scan) = source.and_then(|source| source.downcast_ref::<FileScanConfig>()) else {
        return plan
            .children()
            .into_iter()
            .map(|child| files_read(&**child))
            .sum();
    };
    if scan.file_source.file_type() != "parquet" {
        let files = scan.file_groups.iter().flat_map(|group| group.iter());
        return HashSet::<_>::from_iter(files.map(|file| file.path())).len() as u64;
    }
    let metrics = plan.metrics().unwrap_or_default();
    // Not `bytes_scanned`: a file may come from the cache, or whole with its footer.
    let reads = metrics.iter().filter(|metric| match metric.value() {
        MetricValue::PruningMetrics {
            name,
            pruning_metrics,
        } => name == "row_groups_pruned_statistics" && pruning_metrics.matched() > 0,
        _ => false,
    });
    let labels = reads.flat_map(|metric| metric.labels());
    let names = labels.filter(|label| label.name() == "filename");
    HashSet::<_>::from_iter(names.map(|label| label.value())).len() as u64
}

/// A line for the files, if a scan has counted any, and one for the requests.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [listed, pruned, read] =
            [self.files_listed, self.files_pruned, self.files_read].map(HumanCount);
        if self.files_listed + self.files_read > 0 {
            let bound = self.bound.map(|bound| format!(" Bound by: {bound}."));
            let bound = bound.unwrap_or_default();
            writeln!(
                f,
                "Files: {listed} listed, {pruned} pruned, {read} read.{bound}"
            )?;
        }
        let traffic = self.traffic;
        let whose = if self.is_shared {
            ", with those of other statements"
        } else {
            ""
        };
        let (lists, gets) = (HumanCount(traffic.lists), HumanCount(traffic.gets));
        write!(f, "Requests{whose}: {lists} LIST, {gets} GET")?;
        for (count, kind) in [(traffic.heads, "HEAD"), (traffic.writes, "to write")] {
            if count > 0 {
                write!(f, ", {} {kind}", HumanCount(count))?;
            }
        }
        let (received, cached) = (DecimalBytes(traffic.bytes), DecimalBytes(self.cached_bytes));
        write!(f, ". Bytes: {received} received, {cached} from the cache.")
    }
}

/// A session's running totals.
pub(super) struct Meter {
    read_ahead: ReadAhead,
    counters: Arc<Counters>,
    begun: AtomicU64,
    ended: AtomicU64,
}

impl Meter {
    pub(super) fn new(read_ahead: ReadAhead, counters: Arc<Counters>) -> Self {
        Self {
            read_ahead,
            counters,
            begun: AtomicU64::new(0),
            ended: AtomicU64::new(0),
        }
    }

    pub(super) fn begin(self: &Arc<Self>) -> Span {
        Span {
            ended: self.ended.load(SeqCst),
            before: {
                self.begun.fetch_add(1, SeqCst);
                self.counters.read()
            },
            meter: Arc::clone(self),
        }
    }
}

/// A time in which a statement is at work.
pub(super) struct Span {
    pub(super) meter: Arc<Meter>,
    before: Traffic,
    /// How many had ended when this one began.
    ended: u64,
}

impl Span {
    pub(super) fn cost(&self) -> Cost {
        Cost {
            traffic: self.meter.counters.read() - self.before,
            is_shared: self.meter.begun.load(SeqCst) > self.ended + 1,
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.meter.ended.fetch_add(1, SeqCst);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cost {
    traffic: Traffic,
    is_shared: bool,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            traffic: self.traffic + other.traffic,
            is_shared: self.is_shared || other.is_shared,
        }
    }
}

/// What a session has done since a moment.
pub struct Watch {
    meter: Arc<Meter>,
    files: Progress,
    bytes: u64,
    began: Instant,
}

impl Watch {
    /// How often a display should ask for a line.
    pub const REFRESH: Duration = Duration::from_millis(200);
    /// A statement that is done by then shows nothing.
    const PATIENCE: Duration = Duration::from_secs(1);

    pub(super) fn new(meter: &Arc<Meter>) -> Self {
        Self {
            meter: Arc::clone(meter),
            files: meter.read_ahead.progress(),
            bytes: meter.counters.read().bytes,
            began: Instant::now(),
        }
    }

    /// One line of progress, or `None` while it is too early to show any.
    pub fn line(&self) -> Option<String> {
        let elapsed = Some(self.began.elapsed()).filter(|time| *time >= Self::PATIENCE)?;
        let files = self.meter.read_ahead.progress();
        // Local files are read without a request.
        let bytes =
            (self.meter.counters.read().bytes - self.bytes).max(files.bytes - self.files.bytes);
        Some(format!(
            "{} s: {} files listed, {} opened, {} at {}/s",
            elapsed.as_secs(),
            HumanCount(files.files_listed - self.files.files_listed),
            HumanCount(files.files_opened - self.files.files_opened),
            DecimalBytes(bytes),
            DecimalBytes((bytes as f64 / elapsed.as_secs_f64()) as u64),
        ))
    }
}
