//! Reads a folder's footers into the session's cache, where the table factory
//! would read them 32 at a time, and all of a small file with each.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource_parquet::metadata::DFParquetMetadata;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::time::Instant;

use super::store_of;
use crate::settings::Settings;
use crate::store::{Client, Permit, Store, Urgency};

/// Covers the footer of a few dozen column chunks.
const SMALLEST_FOOTER_READ: usize = 16 << 10;
/// A listing of a store within `min_latency` may take this many times that.
const QUICK_LISTING: u32 = 25;

pub(super) async fn cache_footers(state: &SessionState, url: &ListingTableUrl) -> Result<()> {
    let caches = &state.runtime_env().cache_manager;
    let mut room = caches.get_metadata_cache_limit();
    let (Some(store), Some(_), 1..) = (store_of(state, url), caches.get_list_files_cache(), room)
    else {
        return Ok(());
    };
    let folder = Arc::new(Folder {
        objects: state.runtime_env().object_store(url)?,
        store,
        client: Client::default(),
    });
    let began = Instant::now();
    let listing = url
        .list_all_files(state, &folder.objects, ".parquet")
        .await?;
    let mut files: Vec<ObjectMeta> = listing.try_collect().await?;
    files.retain(|file| file.size > 0);

    let settings = Settings::of(state.config());
    // A crowd of requests hides how fast the store is, so time one alone if that is cheap.
    if began.elapsed() < settings.min_latency * QUICK_LISTING
        && let Some(file) = files.first()
    {
        folder.time_head(file).await?;
    }
    let at_once = if folder.store.answers_within(settings.min_latency) {
        state
            .config_options()
            .execution
            .meta_fetch_concurrency
            .into()
    } else {
        settings.max_requests
    };
    let mut footers = stream::iter(files)
        .map(|file| Arc::clone(&folder).read_footer(state, file))
        .buffer_unordered(at_once);
    // Past the cache's size, each footer would evict one that is yet to be used.
    while let Some(footer) = footers.try_next().await?
        && let Some(left) = room.checked_sub(footer.memory_size() * 2)
    {
        room = left;
    }
    Ok(())
}

struct Folder {
    objects: Arc<dyn ObjectStore>,
    store: Arc<Store>,
    client: Client,
}

impl Folder {
    async fn acquire(&self) -> Permit {
        let urgency = Urgency::new(true);
        self.store.gate.acquire(&self.client, 1, &urgency).await
    }

    async fn time_head(&self, file: &ObjectMeta) -> Result<()> {
        let _permit = self.acquire().await;
        let sent = Instant::now();
        self.objects.head(&file.location).await?;
        self.store.record(0, sent);
        Ok(())
    }

    async fn read_footer(
        self: Arc<Self>,
        state: &SessionState,
        file: ObjectMeta,
    ) -> Result<Arc<ParquetMetaData>> {
        let cache = state.runtime_env().cache_manager.get_file_metadata_cache();
        let likely = (file.size as usize / 16).max(SMALLEST_FOOTER_READ);
        let hint = state.config_options().execution.parquet.metadata_size_hint;
        // In a task, since connecting and parsing would take one core longer than the store does.
        let task = SpawnedTask::spawn(async move {
            let permit = self.acquire().await;
            let footer = DFParquetMetadata::new(&self.objects, &file)
                .with_metadata_size_hint(hint.map(|hint| hint.min(likely)))
                .with_file_metadata_cache(Some(cache))
                .fetch_metadata()
                .await;
            match footer {
                Ok(_) => permit.succeeded(),
                Err(_) => drop(permit.failed(1)),
            }
            footer
        });
        let footer = task.join_unwind().await;
        footer.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
    }
}
