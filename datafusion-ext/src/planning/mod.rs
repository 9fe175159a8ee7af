//! Everything before a scan: listings, footers, and what the plan above it will read.

mod access;
mod footers;
mod hooks;
mod listing;
mod note;
mod optimistic;
mod outlook;
mod query;
mod scans;
#[cfg(feature = "sql")]
mod sql;
mod statement;
mod subqueries;
mod table;

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use datafusion_datasource::lister::SessionFileLister;
use datafusion_datasource_parquet::footer_source::SessionFooterSource;
use tokio::runtime::Handle;

use crate::policy::Policy;
use crate::settings::Settings;
pub(crate) use access::Caches;
use footers::summary::SummariesByRuntime;
pub(crate) use footers::{FooterSlot, Requester};
use hooks::Tables;
pub(crate) use outlook::outlook_of;
use query::ReadAheadPlanner;
#[cfg(feature = "sql")]
pub use sql::statement_to_plan;
use table::ReadAheadTableFactory;

/// What planning shares with the scans, and with other sessions.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shared {
    pub(crate) memory: Arc<crate::memory::Memory>,
    pub(crate) stores: Arc<crate::store::Stores>,
    pub(crate) io_runtime: Option<Handle>,
    pub(crate) is_optimistic: bool,
    summaries: Arc<SummariesByRuntime>,
}

impl Shared {
    /// Where requests run.
    pub(crate) fn runtime(&self) -> Option<Handle> {
        self.io_runtime
            .clone()
            .or_else(|| Handle::try_current().ok())
    }
}

pub(crate) fn install(builder: &mut SessionStateBuilder, shared: Shared) {
    let tables = Arc::new(Tables {
        shared: Arc::new(shared),
        listings: Default::default(),
    });
    let config = builder.config().get_or_insert_with(SessionConfig::new);
    config.set_extension(Arc::new(SessionFileLister(Arc::clone(&tables) as _)));
    config.set_extension(Arc::new(SessionFooterSource(Arc::clone(&tables) as _)));
    config.set_extension(tables);

    let planner = builder.query_planner();
    let is_installed = planner
        .as_deref()
        .is_some_and(|planner| (planner as &dyn Any).is::<ReadAheadPlanner>());
    if is_installed {
        return;
    }
    *planner = Some(Arc::new(ReadAheadPlanner(planner.take())));
    let factories = builder.table_factories().as_mut();
    if let Some(factory) = factories.and_then(|all| all.get_mut("PARQUET")) {
        *factory = Arc::new(ReadAheadTableFactory(Arc::clone(factory)));
    }
}

pub(crate) fn with_runtime(state: &SessionState, runtime: Arc<RuntimeEnv>) -> SessionState {
    SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_runtime_env(runtime)
        .build()
}

/// The session's state, unless it is to plan as stock does.
fn active_state(session: &dyn Session) -> Option<&SessionState> {
    let is_active =
        Settings::of(session.config()).policy != Policy::Off && Handle::try_current().is_ok();
    session.as_any().downcast_ref().filter(|_| is_active)
}

/// The same for a glob as it was typed, and as a folder.
fn location_key(url: &ListingTableUrl) -> String {
    let location = url.as_str().trim_end_matches('/').replace('?', "%3F");
    match listing::Glob::of(url) {
        Some(_) => location,
        None => url.to_string(),
    }
}
