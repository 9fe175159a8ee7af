//! Tells each scan whether the plan above it can stop early.

use std::fmt;
use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_datasource_parquet::fetch::ReadHint;

use crate::metrics::{Custom, Merge};
use crate::table_source::parquet_source_of;

/// What [`mark`] has said of `scan`. It is also shown among the scan's `metrics`.
pub(crate) fn read_hint_of(scan: &FileScanConfig, metrics: &ExecutionPlanMetricsSet) -> ReadHint {
    let source = parquet_source_of(scan);
    let hint = source.map(ParquetSource::read_hint).unwrap_or_default();
    if hint != ReadHint::Unknown {
        Custom::register(metrics, "readahead_outlook", Shown(hint));
    }
    hint
}

/// Marks the Parquet scans in `plan`, given the hint for its own output.
pub(crate) fn mark(plan: &Arc<dyn ExecutionPlan>, above: ReadHint) {
    let is_final = plan.pipeline_behavior() == EmissionType::Final;
    let aggregate = plan.downcast_ref::<AggregateExec>();
    let hint = if aggregate.is_some_and(|node| node.limit_options().is_some()) {
        ReadHint::Partial
    } else if is_final && plan.is::<SortExec>() && plan.fetch().is_some() {
        ReadHint::TopK
    } else if is_final && (aggregate.is_some() || plan.is::<SortExec>()) {
        ReadHint::All
    } else if plan.fetch().is_some() {
        ReadHint::Partial
    } else {
        above
    };
    for (position, child) in plan.children().into_iter().enumerate() {
        let hint = match (plan.is::<HashJoinExec>(), position, hint) {
            (true, 0, _) => ReadHint::All,
            (true, _, ReadHint::All | ReadHint::TopK) => ReadHint::JoinProbe,
            _ => hint,
        };
        mark(child, hint);
    }

    if hint != ReadHint::Unknown
        && let Some(scan) = plan.downcast_ref::<DataSourceExec>()
        && let Some(source) = scan
            .data_source()
            .downcast_ref()
            .and_then(parquet_source_of)
    {
        source.set_read_hint(hint);
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Shown(ReadHint);

impl Merge for Shown {
    fn merge(&mut self, other: Self) {
        *self = other;
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            ReadHint::All | ReadHint::TopK => "whole",
            ReadHint::JoinProbe => "probe",
            ReadHint::Partial => "partial",
            ReadHint::Unknown => "none",
        })
    }
}
