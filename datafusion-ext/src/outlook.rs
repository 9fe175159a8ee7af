//! Tells each scan whether the plan above it can stop early.

use std::fmt;
use std::sync::Arc;

use datafusion::datasource::physical_plan::FileSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::metrics::{Custom, Merge};
use crate::policy::Outlook;
use crate::table_source::parquet_source_of;

/// A scan's metrics are the one place where a value can be put without rebuilding the plan.
pub(crate) fn outlook_of(metrics: &ExecutionPlanMetricsSet) -> Outlook {
    // The mark precedes execution, and so all of the scan's own metrics.
    let metrics = metrics.clone_inner();
    let mark = metrics
        .iter()
        .next()
        .and_then(|first| Custom::read(first.value()));
    mark.unwrap_or_default()
}

/// Marks the Parquet scans in `plan`, given the outlook of its own output.
pub(crate) fn mark(plan: &Arc<dyn ExecutionPlan>, above: Outlook) {
    let is_final = plan.pipeline_behavior() == EmissionType::Final;
    let aggregate = plan.downcast_ref::<AggregateExec>();
    let outlook = if aggregate.is_some_and(|node| node.limit_options().is_some()) {
        Outlook::Partial
    } else if is_final && plan.is::<SortExec>() && plan.fetch().is_some() {
        Outlook::Top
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
            (true, _, Outlook::Whole | Outlook::Top) => Outlook::Probe,
            _ => outlook,
        };
        mark(child, outlook);
    }

    if outlook != Outlook::Unknown
        && let Some(scan) = plan.downcast_ref::<DataSourceExec>()
        && let Some(source) = scan
            .data_source()
            .downcast_ref()
            .and_then(parquet_source_of)
    {
        Custom::register(source.metrics(), "readahead_outlook", outlook);
    }
}

impl Merge for Outlook {
    fn merge(&mut self, other: Self) {
        *self = other;
    }
}

impl fmt::Display for Outlook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Whole | Self::Top => "whole",
            Self::Probe => "probe",
            Self::Partial => "partial",
            Self::Unknown => "none",
        })
    }
}
