//! A planned statement, and its rows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{ExplainFormat, LogicalPlan};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use datafusion::prelude::DataFrame;
use datafusion_readahead::Statement;
use futures::TryStreamExt;

use super::summary::{Cost, Meter, Span};
use super::{Summary, commit, explain};

/// A statement whose tables are open. Each [`run`](Self::run) reads them.
#[derive(Clone)]
pub struct Query {
    frame: DataFrame,
    meter: Arc<Meter>,
    opening: Cost,
}

impl Query {
    pub(super) fn new(frame: DataFrame, opening: &Span) -> Self {
        Self {
            frame,
            meter: Arc::clone(&opening.meter),
            opening: opening.cost(),
        }
    }

    /// The columns of its result. `CREATE` and `SET` have none.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(self.frame.schema().inner())
    }

    /// Whether it only selects, so that it may run any number of times, or never.
    pub fn only_selects(&self) -> bool {
        use LogicalPlan::{Copy, Ddl, Dml, Statement};
        let has_effects = matches!(
            self.frame.logical_plan(),
            Copy(_) | Ddl(_) | Dml(_) | Statement(_)
        );
        !has_effects && !self.is_report() && !self.frame.schema().fields().is_empty()
    }

    /// Whether it is an `EXPLAIN`, `DESCRIBE` or `SHOW`, whose rows are shown however many they are.
    pub fn is_report(&self) -> bool {
        use LogicalPlan::{Analyze, Explain, Show};
        matches!(self.frame.logical_plan(), Analyze(_) | Explain(_) | Show(_))
    }

    /// The same with a `LIMIT`, for a query that [only selects](Self::only_selects).
    pub fn head(&self, rows: usize) -> Result<Self> {
        let mut head = self.clone();
        head.frame = head.frame.limit(0, Some(rows))?;
        Ok(head)
    }

    /// Starts it. Dropping the rows cancels it.
    pub async fn run(&self) -> Result<Rows> {
        let span = self.meter.begin();
        let statement = Statement::of(&self.frame);
        let files = || statement.as_ref().map(|it| it.files()).unwrap_or_default();
        let (before, plan) = (files(), Box::pin(self.frame.create_physical_plan()).await?);
        if plan.boundedness().is_unbounded() && plan.pipeline_behavior() == EmissionType::Final {
            return plan_err!(
                "The query has a result only when its source ends, and the source is unbounded"
            );
        }
        let plan = if self.only_selects() {
            plan
        } else {
            commit::on_success(plan)?
        };
        Ok(Rows {
            stream: execute_stream(Arc::clone(&plan), Arc::new(self.frame.task_ctx()))?,
            plan,
            is_analysis: matches!(
                self.frame.logical_plan(),
                LogicalPlan::Analyze(analyze) if analyze.format != ExplainFormat::PostgresJSON
            ),
            listed: files().listed.saturating_sub(before.listed),
            pruned: files().pruned.saturating_sub(before.pruned),
            opening: self.opening,
            span,
        })
    }
}

/// One run of a [`Query`].
pub struct Rows {
    stream: SendableRecordBatchStream,
    plan: Arc<dyn ExecutionPlan>,
    is_analysis: bool,
    listed: u64,
    pruned: u64,
    opening: Cost,
    span: Span,
}

impl Rows {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }

    /// The next batch, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        match self.stream.try_next().await? {
            Some(batch) if self.is_analysis => explain::readable(&batch, &self.summary()).map(Some),
            batch => Ok(batch),
        }
    }

    /// What the statement has cost so far, with the opening of its tables.
    pub fn summary(&self) -> Summary {
        Summary::new(
            &*self.plan,
            self.listed,
            self.pruned,
            self.opening + self.span.cost(),
        )
    }

    pub(crate) fn is_unbounded(&self) -> bool {
        self.plan.boundedness().is_unbounded()
    }
}
