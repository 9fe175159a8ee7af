//! Plans a query with all of its HEAD requests in flight at once.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::answers::Answers;
use super::optimistic::Guess;
use super::{adaptive_state, outlook, store_of};
use crate::engine::Engine;
use crate::policy::{Outlook, Policy};
use crate::settings::Settings;
use crate::store::is_local;

/// Below this many times `min_latency`, a HEAD is not worth hiding. It also
/// shows how fast the store is before a scan crowds it.
const SLOW_STORE: u32 = 10;

/// Wraps the session's own planner, if it has one.
#[derive(Debug, Clone)]
pub(super) struct ReadAheadPlanner(pub(super) Option<Arc<dyn QueryPlanner + Send + Sync>>);

impl ReadAheadPlanner {
    pub(super) async fn plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = match &self.0 {
            Some(planner) => planner.create_physical_plan(plan, session).await?,
            None => {
                let planner = DefaultPhysicalPlanner::default();
                planner.create_physical_plan(plan, session).await?
            }
        };
        if Settings::of(session.config()).policy != Policy::Off {
            outlook::mark(&physical, Outlook::Unknown);
        }
        Ok(physical)
    }

    fn guess(
        &self,
        query: &LogicalPlan,
        state: &SessionState,
        files: &[ListingTableUrl],
    ) -> Option<Guess> {
        let slow = Settings::of(state.config()).min_latency * SLOW_STORE;
        let is_worth_it = state.config().get_extension::<Engine>()?.is_optimistic
            && !store_of(state, files.first()?)?.answers_within(slow);
        if !is_worth_it || !can_run_twice(query) {
            return None;
        }
        Some(Guess {
            assumed: Answers::assume(state, files)?,
            planner: self.clone(),
            query: query.clone(),
            state: state.clone(),
            files: files.to_vec(),
        })
    }
}

#[async_trait]
impl QueryPlanner for ReadAheadPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = remote_files(plan)?;
        let Some(state) = adaptive_state(session).filter(|_| !files.is_empty()) else {
            return self.plan(plan, session).await;
        };
        if let Some(guess) = self.guess(plan, state, &files)
            && let Some(physical) = guess.plan().await
        {
            return Ok(physical);
        }
        let answers = Answers::fetch(state, &files, None).await;
        self.plan(plan, &answers.state).await
    }
}

/// Whether `plan` only reads, and only from files. `EXPLAIN` is to show the usual plan.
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
        Ok(if is_repeatable {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        })
    });
    matches!(visit, Ok(TreeNodeRecursion::Continue))
}

/// The locations for which planning sends a HEAD, once per scan.
fn remote_files(plan: &LogicalPlan) -> Result<Vec<ListingTableUrl>> {
    let mut files = vec![];
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(table) = provider.downcast_ref::<ListingTable>()
        {
            let paths = table.table_paths().iter();
            let remote = paths.filter(|url| !url.is_collection() && !is_local(&url.object_store()));
            files.extend(remote.cloned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(files)
}
