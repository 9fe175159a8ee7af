//! Opens a file ahead of its turn, to learn its plan.
//!
//! If the filter can change, a preview only causes reads, and the scan prunes the file again
//! in its turn. Otherwise the scan goes on from it, since opening is much of a small file's cost.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result as DataFusionResult;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::fetch::{FileFetcher, FilePlan, PreviewedFile};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, TryFutureExt};

use super::effects::Reply;
use super::hooks::FileHook;
use super::source::Source;
use super::{Scan, ScanState};
use crate::LateSelection;
use crate::core::{Event, FileId};
use crate::decode::PageSource;
use crate::layout::join;

/// A finished preview from which the scan can go on.
pub(super) struct Resumable(PreviewedFile, Arc<PreviewState>);

#[derive(Default)]
struct PreviewState {
    /// A Bloom filter could not be read, so the plan holds more than the scan's will.
    is_blind: AtomicBool,
    /// Bytes of an index or a Bloom filter wait in the buffer until the scan opens the file.
    has_peeked: AtomicBool,
    plan: OnceLock<Arc<FilePlan>>,
    /// Takes the preview's calls once the scan has gone on from it.
    resumed: OnceLock<FileHook>,
}

impl PreviewState {
    fn is_resumable(&self) -> bool {
        // A row filter registers metrics as it runs, which would not reach the scan's.
        let is_final =
            |plan: &Arc<FilePlan>| !plan.has_dynamic_filter && plan.row_filter().is_none();
        self.plan.get().is_some_and(is_final) && !self.has_peeked.load(SeqCst)
    }
}

impl Scan {
    pub(super) fn start_preview(self: &Arc<Self>, state: &mut ScanState, id: FileId) {
        let Some(file) = state.files.get_mut(&id) else {
            return;
        };
        file.previews += 1;
        let previewer = Previewer {
            scan: Arc::clone(self),
            source: Arc::clone(&file.source),
            id,
            number: file.previews,
            state: Arc::default(),
        };
        file.preview = Some(self.io.spawn(previewer.run()));
    }

    /// Opens `file` from its preview, if that is done and would come out the same now.
    pub(super) fn resume(self: &Arc<Self>, file: &PartitionedFile) -> Option<PreviewedFile> {
        let (id, Resumable(previewed, preview)) = {
            let mut state = self.state.lock();
            let state = state.as_mut()?;
            let id = *state.claimed.front()?;
            let next = state.files.get_mut(&id).filter(|next| next.is(file))?;
            (id, next.resumable.take()?)
        };
        let plan = Arc::clone(preview.plan.get()?);
        let hook = preview
            .resumed
            .get_or_init(|| FileHook::new(self.open(file)));
        self.stop_preview(id, None);
        hook.plan(plan);
        Some(previewed)
    }

    /// Ends the file's preview with this `number`, or else whichever runs.
    pub(super) fn stop_preview(self: &Arc<Self>, id: FileId, number: Option<usize>) {
        self.step(|state, conditions| match state.files.get_mut(&id) {
            Some(file) if file.preview.is_some() && number.is_none_or(|n| n == file.previews) => {
                (file.preview, file.previews) = (None, file.previews + 1);
                state.scheduler.handle(id, Event::PreviewEnded, conditions)
            }
            _ => vec![],
        });
    }
}

/// The fetcher and the reader of one preview.
#[derive(Clone)]
struct Previewer {
    scan: Arc<Scan>,
    source: Arc<Source>,
    id: FileId,
    number: usize,
    state: Arc<PreviewState>,
}

impl Previewer {
    async fn run(self) {
        let (scan, id, number) = (Arc::clone(&self.scan), self.id, self.number);
        let mut resumable = self.open().await;
        if let Some(state) = scan.state.lock().as_mut()
            && let Some(file) = state.files.get_mut(&id)
            && file.previews == number
        {
            std::mem::swap(&mut file.resumable, &mut resumable);
        }
        scan.stop_preview(id, Some(number));
    }

    async fn open(self) -> Option<Resumable> {
        if !self.scan.reads_ahead(&self.source) {
            return None;
        }
        let (files, file) = (&self.scan.io.files, self.source.file.clone());
        let previewed = LateSelection::resolve(file)
            .and_then(|file| files.preview(file, Arc::new(self.clone())))
            .await;
        // The scan meets an error again in the file's turn, if that comes.
        let previewed = previewed
            .inspect_err(
                |error| tracing::debug!(path = %self.source.path(), %error, "preview failed"),
            )
            .ok()?;
        self.state
            .is_resumable()
            .then(|| Resumable(previewed, self.state))
    }

    /// Passes `event` on, unless this preview was stopped.
    fn handle(&self, event: Event) -> Reply {
        self.scan
            .step(|state, conditions| match state.files.get(&self.id) {
                Some(file) if file.previews == self.number => {
                    state.scheduler.handle(self.id, event, conditions)
                }
                _ => vec![],
            })
    }

    async fn peek(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        self.state.has_peeked.store(true, SeqCst);
        let no_room = || ParquetError::General("no room to read ahead".into());
        let mut data = vec![];
        for parts in self.handle(Event::Peek(ranges)).parts.ok_or_else(no_room)? {
            let mut segments = vec![];
            for (piece, range) in parts {
                segments.push(piece.read(&range, &self.source).await?);
            }
            data.push(join(segments));
        }
        Ok(data)
    }
}

impl FileFetcher for Previewer {
    fn reader(&self) -> DataFusionResult<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(self.clone()))
    }

    fn load_page_index(
        &self,
        metadata: &Arc<ParquetMetaData>,
        filtered: &[usize],
        used: &[usize],
    ) -> Option<BoxFuture<'static, DataFusionResult<Arc<ParquetMetaData>>>> {
        let previewer = self.clone();
        let read = |ranges| async move { previewer.peek(ranges).await };
        let load = (self.source.slot).load_page_index(metadata, filtered, used, read)?;
        Some(load.err_into().boxed())
    }

    fn plan_bloom_filters(&self, ranges: Vec<Range<u64>>) {
        self.handle(Event::BloomFilters(ranges));
    }

    fn plan(&self, plan: Arc<FilePlan>) {
        if !self.state.is_blind.load(SeqCst) {
            self.handle(Event::Previewed(self.scan.lay_out(&self.source, &plan)));
        }
        self.state.plan.get_or_init(|| plan);
    }

    fn start_row_group(
        &self,
        index: usize,
        limit: Option<usize>,
    ) -> Option<BoxStream<'static, DataFusionResult<RecordBatch>>> {
        self.state.resumed.get()?.start_row_group(index, limit)
    }
}

impl AsyncFileReader for Previewer {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.get_byte_ranges(vec![range]).map_ok(join).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move {
            if let Some(hook) = self.state.resumed.get() {
                return hook.file.read(&ranges).await;
            }
            let result = self.peek(ranges).await;
            self.state.is_blind.fetch_or(result.is_err(), SeqCst);
            result
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        self.source.metadata(options).boxed()
    }
}
