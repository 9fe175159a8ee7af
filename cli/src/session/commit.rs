//! Lets the files of a `COPY` or an `INSERT` appear only if it succeeds.
//!
//! After an error DataFusion closes its files as if they were whole, in place of any that were there.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use crate::stores::Pending;

pub(super) fn on_success(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let guarded = plan.transform_up(|node: Arc<dyn ExecutionPlan>| {
        let Some(write) = node.downcast_ref::<DataSinkExec>().cloned() else {
            return Ok(Transformed::no(node));
        };
        let (input, order) = (Arc::clone(write.input()), write.sort_order().clone());
        let write = DataSinkExec::new(input, Arc::new(CommittingSink(write)), order);
        Ok(Transformed::yes(Arc::new(write) as Arc<dyn ExecutionPlan>))
    });
    Ok(guarded?.data)
}

/// It holds the whole node, which only lends its sink.
#[derive(Debug)]
struct CommittingSink(DataSinkExec);

impl DisplayAs for CommittingSink {
    fn fmt_as(&self, kind: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.sink().fmt_as(kind, f)
    }
}

#[async_trait]
impl DataSink for CommittingSink {
    fn metrics(&self) -> Option<MetricsSet> {
        self.0.sink().metrics()
    }

    fn schema(&self) -> &SchemaRef {
        self.0.sink().schema()
    }

    async fn write_all(
        &self,
        data: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let mut runtime = RuntimeEnv::clone(&context.runtime_env());
        let pending = Pending::new(Arc::clone(&runtime.object_store_registry));
        runtime.object_store_registry = Arc::new(pending.clone());
        // A sink calls no function.
        let context = TaskContext::default()
            .with_session_config(context.session_config().clone())
            .with_runtime(Arc::new(runtime));
        let context = Arc::new(context);
        let outcome = self.0.sink().write_all(data, &context).await;
        if outcome.is_ok() {
            pending.commit().await?;
        } else {
            pending.abort().await;
        }
        outcome
    }
}
