//! Read-ahead on a `datafusion-distributed` cluster.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};

use crate::session::guards::guard_nan;
use crate::settings::Settings;
use crate::{ReadAhead, ReadAheadExt, restore_plan};

impl ReadAhead {
    /// Installs read-ahead on a coordinator, whose `readahead.*` settings then
    /// go to the workers with each query.
    pub fn on_coordinator(mut self, builder: SessionStateBuilder) -> SessionStateBuilder {
        // Its plans can't be sent to a worker.
        self.tables.is_optimistic = false;
        let settings = self.settings;
        let builder = builder.with_distributed_option_extension(settings);
        (builder.with_physical_optimizer_rule(Arc::new(GuardNan))).with_read_ahead(self)
    }

    /// Installs read-ahead for one query of a worker, with the coordinator's settings.
    ///
    /// Use one value for all of a worker's queries, so that they share
    /// `max_memory` and `max_requests`.
    pub fn on_worker(&self, query: WorkerQueryContext) -> Result<SessionStateBuilder> {
        (query.builder.with_read_ahead(self.clone()))
            .with_distributed_worker_plan_rewrite_handler(restore)
            .with_distributed_option_extension_from_headers::<Settings>(&query.headers)
    }
}

fn restore(event: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
    restore_plan(event.plan).map(WorkerPlanRewriteEventResponse::new)
}

/// For the scans that a coordinator runs itself. A distributed plan hides them from our planner.
#[derive(Debug)]
struct GuardNan;

impl PhysicalOptimizerRule for GuardNan {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        guard_nan(plan)
    }

    fn name(&self) -> &str {
        "readahead_guard_nan"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
