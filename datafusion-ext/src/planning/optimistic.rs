//! Starts a query on its files as they last were, while asking how they are now.
//!
//! No row or error leaves before the store has confirmed every file. If one has
//! changed, the query is planned and run again.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    execute_stream,
};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::Shared;
use super::footers::{Footers, Use};
use super::listing::Visit;
use super::note::Note;
use super::query::ReadAheadPlanner;
use super::scans::{Known, Scans};
use crate::policy::TUNING;

/// What it takes to check a plan's files, and to plan again.
pub(super) struct Guess {
    planner: ReadAheadPlanner,
    query: LogicalPlan,
    state: SessionState,
    shared: Arc<Shared>,
    assumed: Vec<(Arc<Footers>, ObjectMeta)>,
}

impl Guess {
    /// `None` if no guess can be made, or it gives no plan, as it may for a file that is gone.
    pub(super) async fn plan(
        planner: &ReadAheadPlanner,
        query: &LogicalPlan,
        state: &SessionState,
        shared: &Arc<Shared>,
        opened: &Known,
    ) -> Option<Arc<dyn ExecutionPlan>> {
        if !shared.is_optimistic || !opened.is_empty() || !can_run_twice(query) {
            return None;
        }
        let (mut assumed, mut known) = (vec![], Known::new());
        for (url, _) in Scans::of(query, state).ok()?.urls {
            if url.is_collection() || url.scheme() == "file" {
                continue;
            }
            let footers = Footers::new(shared, state, &url.object_store(), Use::Footers).ok()?;
            // On a near store a HEAD is not worth hiding, and shows how near it is.
            let access = &footers.access;
            if access.store.estimate().quickest < access.settings.min_latency * TUNING.slow_store {
                return None;
            }
            let file = footers.last_known(url.prefix())?.meta;
            let visit = Visit::of(&footers, Arc::new(vec![file.clone()]));
            known.push((Note::of(&url), Arc::new(visit)));
            assumed.push((footers, file));
        }
        assumed.first()?;
        let mut input = planner.plan(query, state, shared, known).await.ok()?;
        if input.output_partitioning().partition_count() != 1 {
            input = Arc::new(CoalescePartitionsExec::new(input));
        }
        let guess = Arc::new(Self {
            planner: planner.clone(),
            query: query.clone(),
            state: state.clone(),
            shared: Arc::clone(shared),
            assumed,
        });
        Some(Arc::new(ConfirmFilesExec { input, guess }))
    }

    async fn holds(&self) -> bool {
        let checks = self.assumed.iter().map(|(footers, assumed)| async move {
            let found = footers.stat(&assumed.location, false).await;
            found.is_ok_and(|found| found.is_some_and(|found| footers.is_same(&found, assumed)))
        });
        join_all(checks.collect::<Vec<_>>())
            .await
            .into_iter()
            .all(|holds| holds)
    }

    async fn confirm(
        self: Arc<Self>,
        rows: SendableRecordBatchStream,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = rows.schema();
        let mut rows = Box::pin(rows.peekable());
        let holds = tokio::select! {
            biased;
            holds = self.holds() => holds,
            never = async {
                rows.as_mut().peek().await;
                std::future::pending().await
            } => never,
        };
        if holds {
            return Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)));
        }
        drop(rows);
        let plan = self
            .planner
            .plan(&self.query, &self.state, &self.shared, vec![]);
        execute_stream(plan.await?, context)
    }
}

/// Whether `plan` only reads, only from files, and calls no function that has an effect.
/// `EXPLAIN` is to show the usual plan.
fn can_run_twice(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Analyze, Copy, Ddl, Dml, Explain, Extension, Statement, TableScan};
    let visit = plan.apply_with_subqueries(|node| {
        let is_repeatable = match node {
            Analyze(_) | Copy(_) | Ddl(_) | Dml(_) | Explain(_) | Extension(_) | Statement(_) => {
                false
            }
            TableScan(scan) => source_as_provider(&scan.source)?.is::<ListingTable>(),
            _ => true,
        };
        if !is_repeatable {
            return Ok(TreeNodeRecursion::Stop);
        }
        node.apply_expressions(
            |expression| match expression.exists(|e| Ok(is_volatile(e)))? {
                true => Ok(TreeNodeRecursion::Stop),
                false => Ok(TreeNodeRecursion::Continue),
            },
        )
    });
    matches!(visit, Ok(TreeNodeRecursion::Continue))
}

fn is_volatile(expression: &Expr) -> bool {
    match expression {
        Expr::AggregateFunction(call) => call.func.signature().volatility == Volatility::Volatile,
        Expr::WindowFunction(call) => call.fun.signature().volatility == Volatility::Volatile,
        Expr::HigherOrderFunction(call) => call.func.signature().volatility == Volatility::Volatile,
        other => other.is_volatile_node(),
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
