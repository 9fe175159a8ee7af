//! Opens a file ahead of its turn, to learn its plan.
//!
//! A preview only ever causes reads. The scan prunes each file again in its turn.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use datafusion::common::Result as DataFusionResult;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource_parquet::fetch::{FileFetcher, FilePlan};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::effects::Reply;
use super::source::Source;
use crate::LateSelection;
use super::{Scan, ScanState};
use crate::core::{Event, FileId};
use crate::layout::join;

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
            is_blind: Arc::default(),
        };
        file.preview = Some(self.io.spawn(previewer.run()));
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
    /// A Bloom filter could not be read, so the plan holds more than the scan's will.
    is_blind: Arc<AtomicBool>,
}

impl Previewer {
    async fn run(self) {
        let (files, file) = (&self.scan.io.files, self.source.file.clone());
        if self.scan.reads_ahead(&self.source)
            && let Err(error) = (LateSelection::resolve(file))
                .and_then(|file| files.preview(file, Arc::new(self.clone())))
                .await
        {
            // The scan meets it again in the file's turn, if that comes.
            tracing::debug!(path = %self.source.path(), %error, "preview failed");
        }
        self.scan.stop_preview(self.id, Some(self.number));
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
        if !self.is_blind.load(SeqCst) {
            self.handle(Event::Previewed(self.scan.lay_out(&self.source, &plan)));
        }
    }
}

impl AsyncFileReader for Previewer {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            let result = self.peek(vec![range]).await.map(join);
            self.is_blind.fetch_or(result.is_err(), SeqCst);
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
