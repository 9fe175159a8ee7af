//! What `EXPLAIN ANALYZE` shows, and a typed view of it.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{
    Count, CustomMetricValue, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricCategory,
    MetricType, MetricValue, Time,
};
use parking_lot::Mutex;

use crate::Policy;

const POLICY: &str = "readahead_policy";
const FALLBACK: &str = "readahead_fallback";
const REQUESTS: &str = "readahead_requests";
const BYTES_AHEAD: &str = "readahead_bytes";
const BYTES_WASTED: &str = "readahead_wasted_bytes";
const PEAK_STAGED: &str = "readahead_peak_staged_bytes";
const STALL_TIME: &str = "readahead_stall_time";
const POOL_REFUSALS: &str = "readahead_pool_refusals";
const HEDGES: &str = "readahead_hedges";
const STREAMED: &str = "readahead_streamed_row_groups";

/// What read-ahead did in all Parquet scans of a plan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanMetrics {
    /// The policy in effect; `None` if no scan ran with one, as under `off`.
    pub policy: Option<Policy>,
    /// Why scans did less than the policy allows.
    pub fallbacks: Vec<String>,
    /// GETs sent, footers aside.
    pub requests: usize,
    /// Bytes requested before the decoder asked for them.
    pub bytes_ahead: usize,
    /// Those of `bytes_ahead` that the decoder never took.
    pub bytes_wasted: usize,
    /// The most bytes that any one partition held ahead of its decoder.
    pub peak_staged_bytes: usize,
    /// Time that decoders waited for data, summed over partitions.
    pub stall_time: Duration,
    /// Times that the memory pool had no room for read-ahead.
    pub pool_refusals: usize,
    /// Slow requests that were sent again.
    pub hedges: usize,
    /// Row groups that were decoded while their pages arrived.
    pub streamed_row_groups: usize,
}

impl ScanMetrics {
    /// Reads the metrics of an executed plan.
    pub fn of(plan: &dyn ExecutionPlan) -> Self {
        let mut total = Self::default();
        total.add_plan(plan);
        total.fallbacks.sort();
        total.fallbacks.dedup();
        total
    }

    fn add_plan(&mut self, plan: &dyn ExecutionPlan) {
        for metric in plan.metrics().unwrap_or_default().iter() {
            let value = metric.value();
            match value.name() {
                POLICY => self.policy = Notes::of(value).first().and_then(|n| n.parse().ok()),
                FALLBACK => self.fallbacks.extend(Notes::of(value)),
                REQUESTS => self.requests += value.as_usize(),
                BYTES_AHEAD => self.bytes_ahead += value.as_usize(),
                BYTES_WASTED => self.bytes_wasted += value.as_usize(),
                PEAK_STAGED => {
                    self.peak_staged_bytes = self.peak_staged_bytes.max(value.as_usize());
                }
                STALL_TIME => self.stall_time += Duration::from_nanos(value.as_usize() as u64),
                POOL_REFUSALS => self.pool_refusals += value.as_usize(),
                HEDGES => self.hedges += value.as_usize(),
                STREAMED => self.streamed_row_groups += value.as_usize(),
                _ => {}
            }
        }
        for child in plan.children() {
            self.add_plan(child.as_ref());
        }
    }
}

/// The metrics of one partition of a scan.
#[derive(Debug)]
pub(crate) struct Metrics {
    pub(crate) fallback: Arc<Notes>,
    pub(crate) requests: Count,
    pub(crate) bytes_ahead: Count,
    pub(crate) bytes_wasted: Count,
    pub(crate) peak_staged: Gauge,
    pub(crate) stall_time: Time,
    pub(crate) pool_refusals: Count,
    pub(crate) hedges: Count,
    pub(crate) streamed_row_groups: Count,
}

impl Metrics {
    pub(crate) fn new(set: &ExecutionPlanMetricsSet, partition: usize, policy: Policy) -> Self {
        let metric = || MetricBuilder::new(set).with_type(MetricType::Summary);
        // These vary from run to run, as timings do.
        let count = |name| {
            let metric = metric().with_category(MetricCategory::Timing);
            metric.counter(name, partition)
        };
        register(set, POLICY, Notes::default()).add(policy.to_string());
        Self {
            fallback: register(set, FALLBACK, Notes::default()),
            requests: count(REQUESTS),
            bytes_ahead: metric().bytes_counter(BYTES_AHEAD, partition),
            bytes_wasted: metric().bytes_counter(BYTES_WASTED, partition),
            peak_staged: metric().bytes_gauge(PEAK_STAGED, partition),
            stall_time: metric().subset_time(STALL_TIME, partition),
            pool_refusals: count(POOL_REFUSALS),
            hedges: count(HEDGES),
            streamed_row_groups: count(STREAMED),
        }
    }
}

pub(crate) fn register<T: CustomMetricValue + 'static>(
    set: &ExecutionPlanMetricsSet,
    name: &'static str,
    value: T,
) -> Arc<T> {
    let value = Arc::new(value);
    MetricBuilder::new(set)
        .with_type(MetricType::Summary)
        .build(MetricValue::Custom {
            name: name.into(),
            value: Arc::clone(&value) as _,
        });
    value
}

/// A metric made of a few distinct phrases.
#[derive(Debug, Default)]
pub(crate) struct Notes(Mutex<BTreeSet<String>>);

impl Notes {
    /// More would drown the plan: a scan may have a note on each of its columns.
    const MAX: usize = 16;

    pub(crate) fn add(&self, note: impl Into<String>) {
        let mut notes = self.0.lock();
        if notes.len() < Self::MAX {
            notes.insert(note.into());
        }
    }

    fn of(value: &MetricValue) -> Vec<String> {
        match value {
            MetricValue::Custom { value, .. } => Self::list(value.as_ref()),
            _ => vec![],
        }
    }

    fn list(value: &dyn CustomMetricValue) -> Vec<String> {
        let notes = value.as_any().downcast_ref::<Self>();
        notes.map_or(vec![], |notes| notes.0.lock().iter().cloned().collect())
    }
}

impl fmt::Display for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::list(self).as_slice() {
            [] => f.write_str("none"),
            notes => f.write_str(&notes.join("; ")),
        }
    }
}

impl CustomMetricValue for Notes {
    fn new_empty(&self) -> Arc<dyn CustomMetricValue> {
        Arc::new(Self::default())
    }

    fn aggregate(&self, other: Arc<dyn CustomMetricValue>) {
        for note in Self::list(other.as_ref()) {
            self.add(note);
        }
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn is_eq(&self, other: &Arc<dyn CustomMetricValue>) -> bool {
        Self::list(self) == Self::list(other.as_ref())
    }
}
