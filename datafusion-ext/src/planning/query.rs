//! Plans a query as one statement: each table is listed once, and all of them together.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::Shared;
use super::access::Caches;
use super::hooks::Tables;
use super::optimistic::Guess;
use super::scans::{Known, Scans};
use super::statement::Statement;
use super::{active_state, outlook, subqueries};
use crate::policy::{Outlook, Policy};
use crate::settings::Settings;

/// Wraps the session's own planner, if it has one.
#[derive(Debug, Clone)]
pub(super) struct ReadAheadPlanner(pub(super) Option<Arc<dyn QueryPlanner + Send + Sync>>);

impl ReadAheadPlanner {
    async fn stock(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match &self.0 {
            Some(planner) => planner.create_physical_plan(plan, session).await,
            None => {
                DefaultPhysicalPlanner::default()
                    .create_physical_plan(plan, session)
                    .await
            }
        }
    }

    /// Plans `query` on the `known` files, and on the others as they are now.
    pub(super) async fn plan(
        &self,
        query: &LogicalPlan,
        state: &SessionState,
        shared: &Arc<Shared>,
        mut known: Known,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (scans, mut is_retry) = (Scans::of(query, state)?, false);
        let physical = loop {
            let statement = Statement::new(state, Arc::clone(shared), scans.purpose, None);
            let state = statement.state();
            let resolved = scans.resolve(query, &statement, &state, &known).await?;
            match self.stock(&resolved, &state).await {
                // Stock read the statistics when it listed. We read them now, of files that may be gone.
                Err(_) if statement.is_stale() && !is_retry => (known, is_retry) = (vec![], true),
                physical => break physical?,
            }
        };
        outlook::mark(&physical, Outlook::Unknown);
        match Settings::of(state.config()).policy {
            Policy::Adaptive => subqueries::overlap(physical, query, &shared.memory),
            _ => Ok(physical),
        }
    }
}

#[async_trait]
impl QueryPlanner for ReadAheadPlanner {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(tables) = session.config().get_extension::<Tables>() else {
            return self.stock(query, session).await;
        };
        let opened = tables.listings.notes().into_iter();
        let opened: Known = opened
            .filter_map(|note| note.take_for_planning().map(|v| (note, v)))
            .collect();
        let physical = match active_state(session) {
            None => self.stock(query, session).await,
            Some(state) => match Guess::plan(self, query, state, &tables.shared, &opened).await {
                Some(physical) => Ok(physical),
                None => self.plan(query, state, &tables.shared, opened).await,
            },
        };
        prepare_for_writing(query, session)?;
        physical
    }
}

/// Drops the listings that an `INSERT` outdates, of which DataFusion finds only some.
fn prepare_for_writing(query: &LogicalPlan, session: &dyn Session) -> Result<()> {
    if let LogicalPlan::Dml(statement) = query
        && let Ok(target) = source_as_provider(&statement.target)
        && let Some(url) = target
            .downcast_ref::<ListingTable>()
            .and_then(|table| table.table_paths().first())
    {
        if url.notes().root.get().is_some() {
            return plan_err!("Cannot write to {url}, which is a glob");
        }
        if url.get_table_ref().is_none() {
            Caches::new(&session.runtime_env().cache_manager, &url.object_store())
                .forget(url.prefix());
        }
    }
    Ok(())
}
