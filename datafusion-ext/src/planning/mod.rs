//! Overlaps the requests that come before a scan: HEADs, listings and footers.

mod answers;
mod footers;
mod optimistic;
mod outlook;
mod query;
mod remembering;
mod table;

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};

use crate::Policy;
use crate::engine::Engine;
use crate::settings::Settings;
use crate::store::Store;
pub(crate) use outlook::outlook_of;
use query::ReadAheadPlanner;
use table::ReadAheadTableFactory;

pub(crate) fn install(builder: &mut SessionStateBuilder) {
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

/// The session's state, if its policy is the one that fetches while planning.
fn adaptive_state(session: &dyn Session) -> Option<&SessionState> {
    let is_adaptive = Settings::of(session.config()).policy == Policy::Adaptive;
    session.as_any().downcast_ref().filter(|_| is_adaptive)
}

fn store_of(state: &SessionState, url: &ListingTableUrl) -> Option<Arc<Store>> {
    let engine = state.config().get_extension::<Engine>()?;
    let max_requests = Settings::of(state.config()).max_requests;
    Some(engine.stores.get(&url.object_store(), max_requests))
}
