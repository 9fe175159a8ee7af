//! Puts into a finished plan what keeps its Parquet scans' rows right.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;

use crate::table_source::{parquet_source_of, with_parquet_source};
use crate::{int96, nan};

type Plan = Arc<dyn ExecutionPlan>;

/// Gives the Parquet scans of a deserialized `plan` back what serializing it has lost: their
/// care for NaN and for `INT96` timestamps.
pub fn restore_plan(plan: Plan) -> Result<Plan> {
    guard_nan(replace_scans(plan, int96::guard)?)
}

/// It comes last in planning, when each scan has all its filters.
pub(crate) fn guard_nan(plan: Plan) -> Result<Plan> {
    replace_scans(plan, |scan, source| {
        Some(with_parquet_source(scan, nan::guard(scan, source)?))
    })
}

fn replace_scans(
    plan: Plan,
    replace: impl Fn(&FileScanConfig, &ParquetSource) -> Option<FileScanConfig>,
) -> Result<Plan> {
    let replaced = plan.transform_up(|node| {
        if let Some(exec) = node.downcast_ref::<DataSourceExec>()
            && let Some(scan) = exec.data_source().downcast_ref()
            && let Some(scan) = parquet_source_of(scan).and_then(|source| replace(scan, source))
        {
            let exec = exec.clone().with_data_source(Arc::new(scan));
            return Ok(Transformed::yes(Arc::new(exec) as _));
        }
        Ok(Transformed::no(node))
    });
    replaced.data()
}
