//! Connects the engine to the hooks that the patch series adds.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource::morsel::ScanContext;
use datafusion_datasource_parquet::fetch::{
    FetchPolicy, FileFetcher, FilePlan, PreviewedFile, ScanFetcher, ScanFiles,
};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;

use super::file::OpenFile;
use super::source::Io;
use super::{Scan, ScanState};
use crate::cache::Cache;
use crate::core::{Event, Partition, Scheduler};
use crate::decode::{PageSource, StreamedFile};
use crate::engine::Engine;
use crate::memory::Account;
use crate::metrics::Metrics;
use crate::read_hint::read_hint_of;
use crate::settings::Settings;
use crate::table_source::parquet_source_of;

impl FetchPolicy for Engine {
    fn start_scan(
        &self,
        context: &ScanContext<'_>,
        files: ScanFiles,
    ) -> Result<Option<Arc<dyn ScanFetcher>>> {
        let (task, config) = (context.task_context, context.config);
        let settings = Settings::of(task.session_config());
        let Some(strategy) = self.strategy(settings.policy)? else {
            return Ok(None);
        };
        let read_hint = read_hint_of(config, files.metrics());
        let metrics = Arc::new(Metrics::new(
            files.metrics(),
            context.partition,
            settings.policy,
        ));
        let Some(runtime) = self.runtime() else {
            metrics
                .fallback
                .add("the plan was executed outside a tokio runtime");
            return Ok(None);
        };
        let account = Account::open(
            &self.memory,
            task.memory_pool(),
            context.partition,
            Arc::clone(&metrics),
        );
        let url = &config.object_store_url;
        let store = self.stores.get(url, settings.max_requests);
        let io = Io {
            files: Arc::new(files),
            url: url.clone(),
            client: store.client(),
            query: self.queries.get(task),
            caches: Arc::clone(&task.runtime_env().cache_manager),
            cache: Cache::shared(&self.cache, settings.cache, task.memory_pool()),
            identities: Arc::clone(&self.identities),
            filters_pages: filters_pages(config),
            store,
            metrics,
            runtime,
        };
        let groups = &config.file_groups;
        let own = groups
            .get(context.partition)
            .map_or(&[][..], |group| group.files());
        let partition = Partition {
            read_hint,
            has_limit: config.limit.is_some(),
            siblings: groups.len(),
            files: own.len(),
            bytes: own.iter().map(PartitionedFile::effective_size).sum(),
        };
        let scheduler = Scheduler::new(Arc::clone(&strategy), partition);
        let scan = Arc::new(Scan {
            settings,
            strategy,
            io: Arc::new(io),
            account,
            queue: context.files.clone(),
            partitions: task.session_config().target_partitions(),
            has_many_readers: OnceLock::new(),
            state: Mutex::new(Some(ScanState::new(scheduler))),
        });
        scan.account.evict_with(Arc::downgrade(&scan) as _);
        scan.step(|state, conditions| state.scheduler.start(conditions));
        Ok(Some(Arc::new(ScanHook(scan))))
    }
}

fn filters_pages(scan: &FileScanConfig) -> bool {
    parquet_source_of(scan).is_some_and(|source| {
        let options = &source.table_parquet_options().global;
        options.pushdown_filters && options.enable_page_index && source.filter().is_some()
    })
}

/// Closes the scan on drop, since its previews keep it alive.
struct ScanHook(Arc<Scan>);

impl Drop for ScanHook {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl ScanFetcher for ScanHook {
    fn open_file(&self, file: &PartitionedFile) -> Result<Arc<dyn FileFetcher>> {
        Ok(Arc::new(FileHook::new(self.0.open(file))))
    }

    fn resume_file(&self, file: &PartitionedFile) -> Option<PreviewedFile> {
        self.0.resume(file)
    }
}

pub(super) struct FileHook {
    pub(super) file: Arc<OpenFile>,
    streamed: OnceLock<Arc<StreamedFile>>,
}

impl FileHook {
    pub(super) fn new(file: OpenFile) -> Self {
        let (file, streamed) = (Arc::new(file), OnceLock::new());
        Self { file, streamed }
    }
}

impl FileFetcher for FileHook {
    fn reader(&self) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(ReaderHook(Arc::clone(&self.file))))
    }

    fn load_page_index(
        &self,
        metadata: &Arc<ParquetMetaData>,
        filtered: &[usize],
        used: &[usize],
    ) -> Option<BoxFuture<'static, Result<Arc<ParquetMetaData>>>> {
        let file = Arc::clone(&self.file);
        let read = |ranges: Vec<_>| async move { file.read(&ranges).await };
        let load = (self.file.source.slot).load_page_index(metadata, filtered, used, read)?;
        Some(load.err_into().boxed())
    }

    fn plan_bloom_filters(&self, ranges: Vec<Range<u64>>) {
        self.file.handle(Event::BloomFilters(ranges));
    }

    fn plan(&self, plan: Arc<FilePlan>) {
        self.file.plan(&plan);
        self.streamed
            .get_or_init(|| StreamedFile::new(Arc::clone(&self.file) as _, plan));
    }

    fn prune_row_group(&self, index: usize) {
        self.file.handle(Event::RowGroupPruned(index));
    }

    fn start_row_group(
        &self,
        index: usize,
        limit: Option<usize>,
    ) -> Option<BoxStream<'static, Result<RecordBatch>>> {
        let group = self.file.handle(Event::RowGroupStarted(index)).streamed?;
        Some(self.streamed.get()?.decode(group, limit))
    }
}

struct ReaderHook(Arc<OpenFile>);

impl AsyncFileReader for ReaderHook {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move { Ok(self.0.read(&[range]).await?.swap_remove(0)) }.boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.0.read(&ranges).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.0.metadata(options).boxed()
    }
}
