//! Puts the extension into a session.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::common::config::ExtensionOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_datasource_parquet::fetch::SessionFetchPolicy;
use tokio::runtime::Handle;

use crate::engine::Engine;
use crate::memory::Memory;
use crate::settings::Settings;
use crate::tables::TableLayer;
use crate::{Policy, Progress, Strategy, TableFormat, Tables, session};

/// Read-ahead for a session: its first settings, and the state of its scans.
///
/// Clones share `max_memory`, `max_requests` and what has been learned about
/// each store. Give all sessions on one runtime clones of one value.
///
/// ```
/// # use datafusion_readahead::{Policy, ReadAhead};
/// let read_ahead = ReadAhead::new()
///     .with_policy(Policy::Streaming)
///     .with_budget(20_000_000)?;
/// # datafusion::common::Result::<()>::Ok(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct ReadAhead {
    pub(crate) settings: Settings,
    pub(crate) engine: Engine,
    pub(crate) tables: TableLayer,
}

impl ReadAhead {
    /// The `adaptive` policy with default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `readahead.policy`.
    pub fn with_policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// Sets `readahead.tables`.
    pub fn with_tables(mut self, tables: Tables) -> Self {
        self.settings.tables = tables;
        self
    }

    /// Adds a kind of table, for `STORED AS` and for URLs.
    pub fn with_table_format(mut self, format: impl TableFormat + 'static) -> Self {
        self.tables.formats.push(Arc::new(format));
        self
    }

    /// Installs a policy of your own, and sets `readahead.policy` to `custom`.
    pub fn with_strategy(mut self, strategy: impl Strategy + 'static) -> Self {
        self.engine.custom = Some(Arc::new(strategy));
        self.with_policy(Policy::Custom)
    }

    /// Sets `readahead.budget`: the bytes ahead per partition of a scan.
    pub fn with_budget(self, bytes: u64) -> Result<Self> {
        self.with_setting("budget", &bytes.to_string())
    }

    /// Sets `readahead.max_memory`: the bytes ahead over all scans.
    pub fn with_max_memory(self, bytes: u64) -> Result<Self> {
        self.with_setting("max_memory", &bytes.to_string())
    }

    /// Sets `readahead.cache`: the bytes of remote files that are kept for later queries.
    pub fn with_cache(self, bytes: u64) -> Result<Self> {
        self.with_setting("cache", &bytes.to_string())
    }

    /// Sets `readahead.max_requests`: the requests in flight per store.
    pub fn with_max_requests(self, requests: usize) -> Result<Self> {
        self.with_setting("max_requests", &requests.to_string())
    }

    /// Sets `readahead.max_request_size`.
    pub fn with_max_request_size(self, bytes: u64) -> Result<Self> {
        self.with_setting("max_request_size", &bytes.to_string())
    }

    /// Sets `readahead.min_latency`: `adaptive` leaves faster stores alone.
    pub fn with_min_latency(self, latency: Duration) -> Result<Self> {
        self.with_setting("min_latency", &format!("{}us", latency.as_micros()))
    }

    /// Sets `readahead.schema_files`: how many files a table's schema is merged from.
    pub fn with_schema_files(self, files: usize) -> Result<Self> {
        self.with_setting("schema_files", &files.to_string())
    }

    /// Does what `SET readahead.<name> = '<value>'` does.
    pub fn with_setting(mut self, name: &str, value: &str) -> Result<Self> {
        self.settings.set(name, value)?;
        Ok(self)
    }

    /// Runs requests on `runtime`, so that busy decoding can't time them out.
    pub fn with_io_runtime(mut self, runtime: Handle) -> Self {
        self.engine.io_runtime = Some(runtime);
        self
    }

    /// Saves each query the wait for its tables' listings: it starts on the
    /// files as they last were, while the store is asked again. It returns
    /// nothing until then, and starts again if they have changed.
    ///
    /// Such a plan has one partition, and a node of ours at its root. Leave this
    /// off if you serialize, distribute or rewrite physical plans.
    pub fn with_optimistic_planning(mut self) -> Self {
        self.tables.is_optimistic = true;
        self
    }

    /// What its sessions have listed, opened and read so far.
    pub fn progress(&self) -> Progress {
        let totals = &self.engine.stores.totals;
        Progress {
            files_listed: totals.files_listed.load(Relaxed),
            files_opened: totals.files_opened.load(Relaxed),
            bytes: totals.bytes.load(Relaxed),
        }
    }
}

/// Adds [`with_read_ahead`](Self::with_read_ahead) to [`SessionStateBuilder`].
pub trait ReadAheadExt {
    /// Installs read-ahead. Call it last: it extends the builder's config and
    /// wraps its memory pool, query planner and table factories.
    fn with_read_ahead(self, read_ahead: ReadAhead) -> Self;
}

impl ReadAheadExt for SessionStateBuilder {
    fn with_read_ahead(mut self, read_ahead: ReadAhead) -> Self {
        let ReadAhead {
            settings,
            mut engine,
            tables,
        } = read_ahead;
        if let Some(runtime) = self.runtime_env() {
            match Memory::guarding(&runtime.memory_pool) {
                Some(memory) => engine.memory = memory,
                None => *runtime = engine.memory.guard(runtime),
            }
        }
        session::install(&mut self, tables);
        let engine = Arc::new(engine);
        let config = self.config().get_or_insert_with(SessionConfig::new);
        config.options_mut().extensions.insert(settings);
        config.set_extension(Arc::new(SessionFetchPolicy(Arc::clone(&engine) as _)));
        config.set_extension(engine);
        self
    }
}

/// Makes read-ahead give way to operators again after the session's memory
/// pool was replaced, as `SET datafusion.runtime.memory_limit` does.
///
/// Without this, scans keep to a small share of the new pool. It does nothing
/// if the pool is guarded or unlimited, or read-ahead is not installed.
pub fn guard_memory_pool(ctx: &SessionContext) {
    let state = ctx.state_ref();
    let mut state = state.write();
    let Some(engine) = state.config().get_extension::<Engine>() else {
        return;
    };
    let guarded = engine.memory.guard(state.runtime_env());
    if !Arc::ptr_eq(&guarded, state.runtime_env()) {
        *state = SessionStateBuilder::new_from_existing(state.clone())
            .with_session_id(state.session_id().to_owned())
            .with_runtime_env(guarded)
            .build();
    }
}
