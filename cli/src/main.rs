//! Upstream's `datafusion-cli`, with read-ahead installed.

mod progress;

use std::any::Any;
use std::env::{self, VarError};
use std::process::ExitCode;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, config_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_cli::cli_context::CliSessionContext;
use datafusion_readahead::{ReadAhead, ReadAheadExt, guard_memory_pool, statement_to_plan};
use object_store::ObjectStore;
use url::Url;

fn main() -> ExitCode {
    readahead_allocator::keep_freed_memory();
    readahead_allocator::make_room_for_sockets();
    run()
}

#[tokio::main]
async fn run() -> ExitCode {
    datafusion_cli::shell::main(|ctx| {
        let read_ahead = read_ahead_from_env()?;
        let state = SessionStateBuilder::new_from_existing(ctx.state())
            .with_read_ahead(read_ahead.clone())
            .build();
        // In place: the shell's catalogs hold references to this context.
        *ctx.state_ref().write() = state;
        Ok(Box::new(Shell { ctx, read_ahead }))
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
struct Shell {
    ctx: SessionContext,
    read_ahead: ReadAhead,
}

#[async_trait]
impl CliSessionContext for Shell {
    async fn execute_logical_plan(&self, plan: LogicalPlan) -> Result<DataFrame> {
        let frame = self.ctx.execute_logical_plan(plan).await;
        guard_memory_pool(&self.ctx);
        frame
    }

    async fn statement_to_plan(&self, statement: Statement) -> Result<LogicalPlan> {
        let state = self.ctx.state();
        let names = state.resolve_table_references(&statement)?;
        let plan = statement_to_plan(&state, statement).await;
        if let Err(error) = &plan {
            // DataFusion says "not found" of a URL whatever its store has answered.
            let is_missing = |name: &&str| {
                name.contains("://") && error.to_string().contains(&format!("{name}' not found"))
            };
            if let Some(name) = names.iter().map(|name| name.table()).find(is_missing) {
                let url = ListingTableUrl::parse(name)?;
                let store = state.runtime_env().object_store(&url)?;
                drop(url.list_all_files(&state, &store, "").await?);
            }
        }
        plan
    }

    fn begin_statement(&self) -> Box<dyn Any + Send> {
        Box::new(progress::Display::start(&self.read_ahead))
    }

    fn task_ctx(&self) -> Arc<TaskContext> {
        self.ctx.task_ctx()
    }

    fn session_state(&self) -> SessionState {
        self.ctx.state()
    }

    fn register_object_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.ctx.register_object_store(url, store)
    }

    fn register_table_options_extension_from_scheme(&self, scheme: &str) {
        self.ctx
            .register_table_options_extension_from_scheme(scheme);
    }
}
