//! Starts a query on its files as they last were, while asking how they are now.
//!
//! No row or error leaves before the store has confirmed every file. If one has
//! changed, the query is planned and run again.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    execute_stream,
};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::planner::QueryToPlan;
use crate::tables::folder::FolderSnapshot;
use crate::tables::{Snapshot, Statement};

/// What it takes to check a plan's files, and to plan again.
pub(super) struct Assumption {
    query: QueryToPlan,
    /// The statement without its assumptions.
    afresh: Arc<Statement>,
    /// Each with the position of its table in the query.
    assumed: Vec<(usize, Snapshot)>,
}

impl Assumption {
    pub(super) fn is_possible(query: &QueryToPlan, statement: &Statement) -> bool {
        statement.layer.is_optimistic && !query.scans.has_others && can_run_twice(&query.logical)
    }

    pub(super) async fn plan(
        query: QueryToPlan,
        statement: &Statement,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // What is assumed stays out of the statement, which may be planned again in another way.
        let (guessing, afresh) = (statement.fork(), statement.fork());
        let snapshots = query.scans.snapshots(&query.state, &guessing, true).await?;
        let mut assumed = vec![];
        for (position, snapshot) in snapshots.iter().enumerate() {
            match snapshot.downcast_ref::<FolderSnapshot>() {
                Some(folder) if folder.is_assumed().await => {
                    assumed.push((position, Arc::clone(snapshot)))
                }
                _ => afresh.adopt(
                    &query.scans.tables[position].table.origin,
                    Arc::clone(snapshot),
                ),
            }
        }
        let mut input = match query.plan_on(&guessing, &snapshots).await {
            plan if assumed.is_empty() => return plan,
            Ok(plan) => plan,
            // A file may be gone.
            Err(_) => return query.plan(&afresh).await,
        };
        if input.output_partitioning().partition_count() != 1 {
            input = Arc::new(CoalescePartitionsExec::new(input));
        }
        let guess = Arc::new(Self {
            query,
            afresh,
            assumed,
        });
        Ok(Arc::new(ConfirmFilesExec { input, guess }))
    }

    async fn holds(&self) -> Result<bool> {
        let checks = self.assumed.iter().map(|(position, assumed)| async move {
            let (scanned, state) = (&self.query.scans.tables[*position], &self.query.state);
            let now = scanned.snapshot(state, &self.afresh, false).await?;
            match (now.downcast_ref::<FolderSnapshot>(), assumed.downcast_ref()) {
                (Some(now), Some(assumed)) => now.confirms(assumed, state, &scanned.scans).await,
                _ => Ok(false),
            }
        });
        Ok(!try_join_all(checks.collect::<Vec<_>>())
            .await?
            .contains(&false))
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
            holds = self.holds() => holds?,
            never = async {
                rows.as_mut().peek().await;
                std::future::pending().await
            } => never,
        };
        if holds {
            return Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)));
        }
        drop(rows);
        execute_stream(self.query.plan(&self.afresh).await?, context)
    }
}

/// Whether `plan` only reads, and calls no function that has an effect. `EXPLAIN` is to show the usual plan.
fn can_run_twice(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Analyze, Copy, Ddl, Dml, Explain, Extension, Statement};
    let visit = plan.apply_with_subqueries(|node| {
        if let Analyze(_) | Copy(_) | Ddl(_) | Dml(_) | Explain(_) | Extension(_) | Statement(_) =
            node
        {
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
    guess: Arc<Assumption>,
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
