//! Opens a Parquet table in as few round trips as its layout allows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use datafusion_datasource_parquet::metadata::DFParquetMetadata;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::time::Instant;

use super::adaptive_state;
use super::answers::{Answers, store_of};
use crate::settings::Settings;
use crate::store::{Client, Urgency, is_local};

/// Covers the footer of a few dozen column chunks.
const SMALLEST_FOOTER_READ: usize = 16 << 10;
/// A listing of a store within `min_latency` may take this many times that.
const QUICK_LISTING: u32 = 25;

#[derive(Debug)]
pub(super) struct ReadAheadTableFactory(pub(super) Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for ReadAheadTableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let locations = command.locations.iter();
        let urls: Vec<_> = locations
            .filter_map(|location| ListingTableUrl::parse(location).ok())
            .filter(|url| !is_local(&url.object_store()))
            .map(|url| url.with_table_ref(command.name.clone()))
            .collect();
        let reads_footers =
            command.schema.fields().is_empty() || session.config().collect_statistics();
        let Some(state) = adaptive_state(session).filter(|_| reads_footers && !urls.is_empty())
        else {
            return self.0.create(session, command).await;
        };

        let footer_hint = state.config_options().execution.parquet.metadata_size_hint;
        let files: Vec<_> = urls
            .iter()
            .filter(|url| !url.is_collection())
            .cloned()
            .collect();
        let answers = Answers::fetch(state, &files, footer_hint).await;
        for url in urls
            .iter()
            .filter(|url| url.is_collection() || answers.is_absent(url))
        {
            // The factory meets any error again, and reports it as it always has.
            if let Err(error) = cache_footers(&answers.state, url, footer_hint).await {
                tracing::debug!(%url, %error, "footers not read ahead");
            }
        }
        self.0.create(&answers.state, command).await
    }
}

/// Lists `folder` and reads its footers into the session's caches, where the
/// factory would read them 32 at a time, and all of a small file with each.
async fn cache_footers(
    state: &SessionState,
    folder: &ListingTableUrl,
    footer_hint: Option<usize>,
) -> Result<()> {
    let caches = &state.runtime_env().cache_manager;
    let mut room = caches.get_metadata_cache_limit();
    let (Some(store), Some(_), 1..) =
        (store_of(state, folder), caches.get_list_files_cache(), room)
    else {
        return Ok(());
    };
    let objects = state.runtime_env().object_store(folder)?;
    let began = Instant::now();
    let listing = folder.list_all_files(state, &objects, ".parquet").await?;
    let mut files: Vec<ObjectMeta> = listing.try_collect().await?;
    files.retain(|file| file.size > 0);

    let client = Arc::new(Client::default());
    // In tasks, since connecting and parsing would take one core longer than the store does.
    let read = |file: ObjectMeta| {
        let (gate, objects, client) = (
            Arc::clone(&store.gate),
            Arc::clone(&objects),
            Arc::clone(&client),
        );
        let cache = caches.get_file_metadata_cache();
        let task = SpawnedTask::spawn(async move {
            let likely = (file.size as usize / 16).max(SMALLEST_FOOTER_READ);
            let permit = gate.acquire(&client, 1, &Urgency::new(true)).await;
            let footer = DFParquetMetadata::new(&objects, &file)
                .with_metadata_size_hint(footer_hint.map(|hint| hint.min(likely)))
                .with_file_metadata_cache(Some(cache))
                .fetch_metadata()
                .await;
            match footer {
                Ok(_) => permit.succeeded(),
                Err(_) => drop(permit.failed(1)),
            }
            footer
        });
        async {
            task.join_unwind()
                .await
                .map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
        }
    };
    let settings = Settings::of(state.config());
    // A crowd of requests hides how fast the store is, so time one alone if that is cheap.
    if began.elapsed() < settings.min_latency * QUICK_LISTING
        && let Some(file) = files.first()
    {
        let sent = Instant::now();
        objects.head(&file.location).await?;
        store.record(0, sent);
    }
    let at_once = if store.estimate().best_latency < settings.min_latency {
        state
            .config_options()
            .execution
            .meta_fetch_concurrency
            .into()
    } else {
        settings.max_requests
    };
    let mut footers = stream::iter(files).map(read).buffer_unordered(at_once);
    // Past the cache's size, each footer would evict one that is yet to be used.
    while let Some(footer) = footers.try_next().await?
        && let Some(left) = room.checked_sub(footer.memory_size() * 2)
    {
        room = left;
    }
    Ok(())
}
