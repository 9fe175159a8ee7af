//! Upstream's `datafusion-cli`, with read-ahead installed.

use std::env::{self, VarError};
use std::process::ExitCode;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, config_err};
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_cli::cli_context::CliSessionContext;
use datafusion_readahead::{ReadAhead, ReadAheadExt, guard_memory_pool};
use object_store::ObjectStore;
use url::Url;

fn main() -> ExitCode {
    readahead_allocator::keep_freed_memory();
    // Each request in flight is a socket. If this fails, read-ahead keeps to the limit as it is.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    run()
}

#[tokio::main]
async fn run() -> ExitCode {
    datafusion_cli::shell::main(|ctx| {
        let state = SessionStateBuilder::new_from_existing(ctx.state())
            .with_read_ahead(read_ahead_from_env()?)
            .build();
        // In place: the shell's catalogs hold references to this context.
        *ctx.state_ref().write() = state;
        Ok(Box::new(Shell(ctx)))
    })
    .await
}

fn read_ahead_from_env() -> Result<ReadAhead> {
    let mut read_ahead = ReadAhead::new().with_optimistic_planning();
    for (variable, setting) in [("DF_FETCH_POLICY", "policy"), ("DF_FETCH_BUDGET", "budget")] {
        match env::var(variable) {
            Ok(value) if !value.is_empty() => {
                read_ahead = read_ahead
                    .with_setting(setting, &value)
                    .map_err(|error| error.context(variable))?;
            }
            Ok(_) | Err(VarError::NotPresent) => {}
            Err(error) => return config_err!("{variable}: {error}"),
        }
    }
    Ok(read_ahead)
}

/// A session whose memory pool stays guarded when `SET` replaces it.
struct Shell(SessionContext);

#[async_trait]
impl CliSessionContext for Shell {
    async fn execute_logical_plan(&self, plan: LogicalPlan) -> Result<DataFrame> {
        let frame = self.0.execute_logical_plan(plan).await;
        guard_memory_pool(&self.0);
        frame
    }

    fn task_ctx(&self) -> Arc<TaskContext> {
        self.0.task_ctx()
    }

    fn session_state(&self) -> SessionState {
        self.0.state()
    }

    fn register_object_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_object_store(url, store)
    }

    fn register_table_options_extension_from_scheme(&self, scheme: &str) {
        self.0.register_table_options_extension_from_scheme(scheme);
    }
}
