//! Metrics that are no sum: phrases, what was learned of the store, and what held a scan back.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::metrics::{
    CustomMetricValue, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricValue,
};
use parking_lot::Mutex;

/// The value of such a metric.
pub(crate) trait Merge:
    Debug + Display + Default + Clone + PartialEq + Send + 'static
{
    /// Takes in another partition's.
    fn merge(&mut self, other: Self);
}

#[derive(Debug, Default)]
pub(crate) struct Custom<T>(Mutex<T>);

impl<T: Merge> Custom<T> {
    pub(crate) fn register(
        set: &ExecutionPlanMetricsSet,
        name: &'static str,
        value: T,
    ) -> Arc<Self> {
        let metric = Arc::new(Self(Mutex::new(value)));
        let (name, value) = (name.into(), Arc::clone(&metric) as _);
        (MetricBuilder::new(set).with_type(MetricType::Summary))
            .build(MetricValue::Custom { name, value });
        metric
    }

    /// The value of `metric`, if it is of this type.
    pub(crate) fn read(metric: &MetricValue) -> Option<T> {
        match metric {
            MetricValue::Custom { value, .. } => Self::value_of(value),
            _ => None,
        }
    }

    pub(crate) fn update(&self, update: impl FnOnce(&mut T)) {
        update(&mut self.0.lock());
    }

    fn value_of(metric: &Arc<dyn CustomMetricValue>) -> Option<T> {
        Some(metric.as_any().downcast_ref::<Self>()?.0.lock().clone())
    }
}

impl<T: Merge> Display for Custom<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0.lock(), f)
    }
}

impl<T: Merge> CustomMetricValue for Custom<T> {
    fn new_empty(&self) -> Arc<dyn CustomMetricValue> {
        Arc::new(Self::default())
    }

    fn aggregate(&self, other: Arc<dyn CustomMetricValue>) {
        if let Some(other) = Self::value_of(&other) {
            self.0.lock().merge(other);
        }
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn is_eq(&self, other: &Arc<dyn CustomMetricValue>) -> bool {
        Self::value_of(other).is_some_and(|other| *self.0.lock() == other)
    }
}

/// A few distinct phrases.
#[derive(Debug, Default, Clone, PartialEq)]
pub(crate) struct Notes(pub(super) BTreeSet<String>);

impl Notes {
    /// More would drown the plan: a scan may have a note on each of its columns.
    const MAX: usize = 16;

    fn add(&mut self, note: String) {
        if self.0.len() < Self::MAX {
            self.0.insert(note);
        }
    }
}

impl Custom<Notes> {
    pub(crate) fn add(&self, note: impl Into<String>) {
        self.update(|notes| notes.add(note.into()));
    }
}

impl Merge for Notes {
    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|note| self.add(note));
    }
}

impl Display for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Vec::from_iter(self.0.iter().cloned()).as_slice() {
            [] => f.write_str("none"),
            notes => f.write_str(&notes.join("; ")),
        }
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(crate) struct Latency(pub(crate) Duration);

impl Merge for Latency {
    fn merge(&mut self, other: Self) {
        self.0 = self.0.max(other.0);
    }
}

impl Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2?}", self.0)
    }
}

/// Bytes per second.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(crate) struct Bandwidth(pub(crate) u64);

impl Merge for Bandwidth {
    fn merge(&mut self, other: Self) {
        self.0 = self.0.max(other.0);
    }
}

impl Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} MB/s", self.0 as f64 / 1e6)
    }
}

/// What a scan spent most of its time on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bound {
    /// Decoding, and the operators above the scan: the data was there.
    Cpu,
    /// Bytes were arriving as fast as the link carries them.
    Link,
    /// Waiting for the store's first byte, with nothing more to ask for yet.
    Latency,
    /// The budget, `max_memory` or the pool allowed no more read-ahead.
    Memory,
    /// `max_requests` or the file descriptors allowed no more requests.
    RequestLimit,
    /// The store turned requests away.
    Throttling,
}

impl Bound {
    const ALL: [Self; 6] = [
        Self::Cpu,
        Self::Link,
        Self::Latency,
        Self::Memory,
        Self::RequestLimit,
        Self::Throttling,
    ];
}

impl Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(
            [
                "cpu",
                "link",
                "latency",
                "memory",
                "request limit",
                "throttling",
            ][*self as usize],
        )
    }
}

/// The time under each [`Bound`].
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(crate) struct Bounds([Duration; Bound::ALL.len()]);

impl Bounds {
    pub(crate) fn add(&mut self, bound: Bound, time: Duration) {
        self.0[bound as usize] += time;
    }

    pub(super) fn longest(&self) -> Option<Bound> {
        let longest = Bound::ALL
            .into_iter()
            .max_by_key(|bound| self.0[*bound as usize]);
        longest.filter(|bound| !self.0[*bound as usize].is_zero())
    }
}

impl Merge for Bounds {
    fn merge(&mut self, other: Self) {
        (Bound::ALL.into_iter().zip(other.0)).for_each(|(bound, time)| self.add(bound, time));
    }
}

impl Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.longest() {
            Some(bound) => Display::fmt(&bound, f),
            None => f.write_str("none"),
        }
    }
}
