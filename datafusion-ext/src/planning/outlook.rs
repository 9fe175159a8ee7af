//! Tells each scan whether the plan above it can stop early.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{CustomMetricValue, ExecutionPlanMetricsSet, MetricValue};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use parking_lot::Mutex;

use crate::metrics::register;
use crate::policy::Outlook;

/// A scan's metrics are the one place where a value can be put without rebuilding the plan.
#[derive(Debug, Default)]
struct Mark(Mutex<Outlook>);

pub(crate) fn outlook_of(metrics: &ExecutionPlanMetricsSet) -> Outlook {
    // The mark precedes execution, and so all of the scan's own metrics.
    match metrics
        .clone_inner()
        .iter()
        .next()
        .map(|first| first.value())
    {
        Some(MetricValue::Custom { value, .. }) => Mark::read(value),
        _ => Outlook::Unknown,
    }
}

/// Marks the Parquet scans in `plan`, given the outlook of its own output.
pub(super) fn mark(plan: &Arc<dyn ExecutionPlan>, above: Outlook) {
    let is_final = plan.pipeline_behavior() == EmissionType::Final;
    let aggregate = plan.downcast_ref::<AggregateExec>();
    let outlook = if aggregate.is_some_and(|node| node.limit_options().is_some()) {
        Outlook::Partial
    } else if is_final && (aggregate.is_some() || plan.is::<SortExec>()) {
        Outlook::Whole
    } else if plan.fetch().is_some() {
        Outlook::Partial
    } else {
        above
    };
    for (position, child) in plan.children().into_iter().enumerate() {
        let outlook = match (plan.is::<HashJoinExec>(), position, outlook) {
            (true, 0, _) => Outlook::Whole,
            (true, _, Outlook::Whole) => Outlook::Probe,
            _ => outlook,
        };
        mark(child, outlook);
    }

    if outlook != Outlook::Unknown
        && let Some(scan) = plan.downcast_ref::<DataSourceExec>()
        && let Some((_, source)) = scan.downcast_to_file_source::<ParquetSource>()
    {
        let mark = Mark(Mutex::new(outlook));
        register(source.metrics(), "readahead_outlook", mark);
    }
}

impl Mark {
    fn read(value: &Arc<dyn CustomMetricValue>) -> Outlook {
        let mark = value.as_any().downcast_ref::<Self>();
        mark.map_or(Outlook::Unknown, |mark| *mark.0.lock())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self.0.lock() {
            Outlook::Whole => "whole",
            Outlook::Probe => "probe",
            Outlook::Partial => "partial",
            Outlook::Unknown => "none",
        })
    }
}

impl CustomMetricValue for Mark {
    fn new_empty(&self) -> Arc<dyn CustomMetricValue> {
        Arc::new(Self::default())
    }

    fn aggregate(&self, other: Arc<dyn CustomMetricValue>) {
        let outlook = Self::read(&other);
        *self.0.lock() = outlook;
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn is_eq(&self, other: &Arc<dyn CustomMetricValue>) -> bool {
        let outlook = Self::read(other);
        *self.0.lock() == outlook
    }
}
