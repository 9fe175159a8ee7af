//! Read-ahead on a `datafusion-distributed` cluster.

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::{DistributedExt, WorkerQueryContext};

use crate::settings::Settings;
use crate::{ReadAhead, ReadAheadExt};

impl ReadAhead {
    /// Installs read-ahead on a coordinator, whose `readahead.*` settings then
    /// go to the workers with each query.
    pub fn on_coordinator(mut self, builder: SessionStateBuilder) -> SessionStateBuilder {
        // Its plans can't be sent to a worker.
        self.tables.is_optimistic = false;
        let settings = self.settings;
        let builder = builder.with_distributed_option_extension(settings);
        builder.with_read_ahead(self)
    }

    /// Installs read-ahead for one query of a worker, with the coordinator's settings.
    ///
    /// Use one value for all of a worker's queries, so that they share
    /// `max_memory` and `max_requests`.
    pub fn on_worker(&self, query: WorkerQueryContext) -> Result<SessionStateBuilder> {
        let builder = query.builder.with_read_ahead(self.clone());
        builder.with_distributed_option_extension_from_headers::<Settings>(&query.headers)
    }
}
