//! Starts a query on its files as they last were, while asking how they are now.
//!
//! No row or error leaves before the store has confirmed every file. If one has
//! changed, the query is planned and run again.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    execute_stream,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::answers::Answers;
use super::query::ReadAheadPlanner;

/// What it takes to check a plan's files, and to plan again.
pub(super) struct Guess {
    pub(super) planner: ReadAheadPlanner,
    pub(super) query: LogicalPlan,
    pub(super) state: SessionState,
    pub(super) files: Vec<ListingTableUrl>,
    pub(super) assumed: Answers,
}

impl Guess {
    /// `None` if the guess gives no plan, as it may for a file that is gone.
    pub(super) async fn plan(mut self) -> Option<Arc<dyn ExecutionPlan>> {
        let mut input = self
            .planner
            .plan(&self.query, &self.assumed.state)
            .await
            .ok()?;
        self.assumed.expire();
        if input.output_partitioning().partition_count() != 1 {
            input = Arc::new(CoalescePartitionsExec::new(input));
        }
        let guess = Arc::new(self);
        Some(Arc::new(ConfirmFilesExec { input, guess }))
    }

    async fn confirm(
        self: Arc<Self>,
        rows: SendableRecordBatchStream,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = rows.schema();
        let mut rows = Box::pin(rows.peekable());
        let answers = tokio::select! {
            biased;
            answers = Answers::fetch(&self.state, &self.files, None) => answers,
            never = async {
                rows.as_mut().peek().await;
                std::future::pending().await
            } => never,
        };
        if answers.agree_with(&self.assumed) {
            return Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)));
        }
        drop(rows);
        execute_stream(
            self.planner.plan(&self.query, &answers.state).await?,
            context,
        )
    }
}

struct ConfirmFilesExec {
    input: Arc<dyn ExecutionPlan>,
    guess: Arc<Guess>,
}

impl ExecutionPlan for ConfirmFilesExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Ok([input]) = <[_; 1]>::try_from(children) else {
            return internal_err!("{} has one child", self.name());
        };
        let guess = Arc::clone(&self.guess);
        Ok(Arc::new(Self { input, guess }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = self.input.execute(partition, Arc::clone(&context))?;
        let rows = stream::once(Arc::clone(&self.guess).confirm(rows, context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

impl DisplayAs for ConfirmFilesExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for ConfirmFilesExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.input).finish()
    }
}
