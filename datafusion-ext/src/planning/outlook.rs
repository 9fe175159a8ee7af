//! Tells each scan whether the plan above it can stop early.

use std::sync::Arc;

use datafusion::datasource::physical_plan::FileSource;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::metrics::Notes;

/// A metric is the one thing that can be attached to a scan without rebuilding the plan.
const METRIC: &str = "readahead_outlook";

/// How much of its plan a scan is going to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// All of it: a sort, an aggregate or a join's build side is waiting.
    Whole,
    /// All that a join's filter leaves of it.
    Probe,
    /// A limit or a dynamic filter may end it at any time.
    Partial,
    /// It streams to the caller, or the plan did not come from our planner.
    Unknown,
}

impl Outlook {
    pub(crate) fn of(metrics: &ExecutionPlanMetricsSet) -> Self {
        // The mark precedes execution, and so all of the scan's own metrics.
        let metrics = metrics.clone_inner();
        let mark = metrics
            .iter()
            .next()
            .filter(|first| first.value().name() == METRIC);
        match mark.map(|mark| Notes::of(mark.value()).concat()).as_deref() {
            Some("whole") => Self::Whole,
            Some("probe") => Self::Probe,
            Some("partial") => Self::Partial,
            _ => Self::Unknown,
        }
    }

    /// Whether nothing above the scan stops early, or waits for its first batch.
    pub(crate) fn is_drained(self) -> bool {
        matches!(self, Self::Whole | Self::Probe)
    }

    /// Marks the Parquet scans in `plan`, given the outlook of its own output.
    pub(super) fn mark(self, plan: &Arc<dyn ExecutionPlan>) {
        let is_final = plan.pipeline_behavior() == EmissionType::Final;
        let aggregate = plan.downcast_ref::<AggregateExec>();
        let outlook = if aggregate.is_some_and(|node| node.limit_options().is_some()) {
            Self::Partial
        } else if is_final && (aggregate.is_some() || plan.is::<SortExec>()) {
            Self::Whole
        } else if plan.fetch().is_some() {
            Self::Partial
        } else {
            self
        };
        for (position, child) in plan.children().into_iter().enumerate() {
            let outlook = match (plan.is::<HashJoinExec>(), position, outlook) {
                (true, 0, _) => Self::Whole,
                (true, _, Self::Whole) => Self::Probe,
                _ => outlook,
            };
            outlook.mark(child);
        }

        let name = match outlook {
            Self::Whole => "whole",
            Self::Probe => "probe",
            Self::Partial => "partial",
            Self::Unknown => return,
        };
        let scan = plan.downcast_ref::<DataSourceExec>();
        if let Some((_, source)) = scan.and_then(|s| s.downcast_to_file_source::<ParquetSource>()) {
            Notes::register(source.metrics(), METRIC).add(name);
        }
    }
}
