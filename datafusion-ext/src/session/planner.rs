//! Plans a query as one statement.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_datasource_parquet::fetch::ReadHint;

use super::guards::guard_nan;
use super::optimistic::Assumption;
use super::scans::{Scans, reads_our_table};
use super::writes;
use crate::policy::Policy;
use crate::read_hint;
use crate::settings::{Settings, Tables};
use crate::tables::{Snapshot, Statement};

/// Wraps the session's own planner, if it has one.
#[derive(Debug, Clone)]
pub(super) struct ReadAheadPlanner(pub(super) Option<Arc<dyn QueryPlanner + Send + Sync>>);

impl ReadAheadPlanner {
    async fn stock(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = match &self.0 {
            Some(planner) => planner.create_physical_plan(query, session).await?,
            None => {
                let planner = DefaultPhysicalPlanner::default();
                planner.create_physical_plan(query, session).await?
            }
        };
        let settings = Settings::of(session.config());
        let plan = match settings.tables == Tables::Lake || reads_our_table(query)? {
            true => guard_nan(plan)?,
            false => plan,
        };
        if settings.policy != Policy::Off {
            read_hint::mark(&plan, ReadHint::Unknown);
        }
        Ok(plan)
    }
}

/// All that it takes to plan a query, or to plan it again.
pub(super) struct QueryToPlan {
    planner: ReadAheadPlanner,
    pub(super) logical: LogicalPlan,
    pub(super) state: SessionState,
    pub(super) scans: Scans,
}

impl QueryToPlan {
    pub(super) async fn plan_on(
        &self,
        statement: &Arc<Statement>,
        snapshots: &[Snapshot],
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let resolved = self.scans.resolve(&self.logical, snapshots)?;
        statement.reset_counts();
        self.planner
            .stock(&resolved, &statement.enter(&self.state))
            .await
    }

    /// On the files as they are now.
    pub(super) async fn plan(&self, statement: &Arc<Statement>) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshots = self.scans.snapshots(&self.state, statement, false).await?;
        self.plan_on(statement, &snapshots).await
    }
}

#[async_trait]
impl QueryPlanner for ReadAheadPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = session.as_any().downcast_ref::<SessionState>();
        let Some((statement, state)) = Statement::current(session).zip(state) else {
            return self.stock(logical, session).await;
        };
        let query = QueryToPlan {
            scans: Scans::of(logical, &statement.environment)?,
            planner: self.clone(),
            logical: logical.clone(),
            state: state.clone(),
        };
        if Assumption::is_possible(&query, &statement) {
            return Assumption::plan(query, &statement).await;
        }
        let (target, plan) =
            futures::join!(writes::check(logical, &statement), query.plan(&statement));
        if let Some(target) = target? {
            statement.layer.listings.forget_around(&target);
        }
        plan
    }
}
