//! Plans a query with all of its HEAD requests in flight at once.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::answers::Answers;
use super::{Outlook, adaptive_state};
use crate::settings::Settings;
use crate::store::is_local;

/// Wraps the session's own planner, if it has one.
#[derive(Debug)]
pub(super) struct ReadAheadPlanner(pub(super) Option<Arc<dyn QueryPlanner + Send + Sync>>);

impl ReadAheadPlanner {
    async fn plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match &self.0 {
            Some(planner) => planner.create_physical_plan(plan, session).await,
            None => {
                let planner = DefaultPhysicalPlanner::default();
                planner.create_physical_plan(plan, session).await
            }
        }
    }
}

#[async_trait]
impl QueryPlanner for ReadAheadPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = if let Some(state) = adaptive_state(session)
            && let files = remote_files(plan)?
            && files.len() > 1
        {
            let answers = Answers::fetch(state, &files, None).await;
            self.plan(plan, &answers.state).await?
        } else {
            self.plan(plan, session).await?
        };
        if Settings::of(session.config()).policy.is_concurrent() {
            Outlook::Unknown.mark(&physical);
        }
        Ok(physical)
    }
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
