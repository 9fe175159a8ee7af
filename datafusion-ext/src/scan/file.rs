//! A file whose turn has come, as its decoders see it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::fetch::FilePlan;
use object_store::path::Path;
use tokio::time::Instant;

use super::cut::SMALL_REQUEST;
use super::demand::{Decoder, join};
use super::layout::{Group, Rules, lay_out};
use super::schedule::Schedule;
use super::source::Source;
use super::window::{Appetite, Window};
use super::{File, Scan};
use crate::Policy;
use crate::metrics::Metrics;
use crate::planning::Outlook;

/// Dropping it aborts the file's requests.
pub(crate) struct OpenFile {
    scan: Arc<Scan>,
    source: Arc<Source>,
}

impl Scan {
    pub(super) fn open(self: &Arc<Self>, file: &PartitionedFile) -> OpenFile {
        let mut state = self.state.lock();
        let position = state.files.iter().take_while(|file| file.is_open).count();
        let is_claimed = state.files.get(position).is_some_and(|claimed| {
            let claimed = &claimed.source.file;
            claimed.object_meta == file.object_meta && claimed.range == file.range
        });
        if !is_claimed {
            state.claims.taken += 1;
            state
                .files
                .insert(position, File::new(Source::new(&self.io, file.clone())));
        }
        let file = &mut state.files[position];
        file.is_open = true;
        file.source.turn.raise();
        OpenFile {
            scan: Arc::clone(self),
            source: Arc::clone(&file.source),
        }
    }

    pub(super) fn schedule(&self, source: &Source, plan: &FilePlan) -> Option<Schedule> {
        let settings = &self.settings;
        let rules = Rules {
            file_size: source.size(),
            whole_chunks: !settings.policy.is_concurrent(),
            stream_above: match settings.policy {
                Policy::Streaming => 0,
                Policy::Adaptive => (settings.budget / 4).max(settings.max_request_size),
                _ => u64::MAX,
            },
            paced_above: SMALL_REQUEST.min(settings.max_request_size),
        };
        let layout = lay_out(plan, rules)?;
        if let Some((first, _)) = layout.first() {
            self.give_head_start(first);
        }
        Schedule::new(layout)
    }

    /// Where a caller waits for the first batch, read-ahead leaves it the link
    /// for as long as one connection would take to carry it.
    fn give_head_start(&self, first: &Group) {
        if self.settings.policy == Policy::Adaptive && !self.outlook.is_drained() {
            let most = if first.is_streamed {
                SMALL_REQUEST
            } else {
                self.settings.max_request_size
            };
            let transfer = self
                .io
                .store
                .estimate()
                .transfer_time(first.bytes.min(most));
            // With a margin, since the bandwidth is a guess at first.
            self.io
                .pace
                .lock()
                .give_head_start(Instant::now() + transfer * 5 / 4);
        }
    }

    /// For a scan that is not decoding yet, and whose dynamic filters are still open.
    pub(super) fn early_appetite(&self, plan: &FilePlan) -> Appetite {
        let is_expected = self.outlook == Outlook::Probe && plan.row_filter().is_none();
        if is_expected || self.appetite(plan) == Appetite::Certain {
            Appetite::Expected
        } else {
            Appetite::Likely
        }
    }

    fn appetite(&self, plan: &FilePlan) -> Appetite {
        if self.outlook == Outlook::Partial || plan.limit.is_some() || plan.has_dynamic_filter {
            Appetite::Doubtful
        } else if self.outlook.is_drained() && plan.row_filter().is_none() {
            Appetite::Certain
        } else {
            Appetite::Likely
        }
    }
}

impl File {
    pub(super) fn plan_bloom_filters(&mut self, mut ranges: Vec<Range<u64>>) {
        ranges.retain(|range| !range.is_empty() && range.end <= self.source.size());
        ranges
            .iter()
            .for_each(|range| self.buffer.want(range.clone()));
        self.schedule.set_bloom_filters(ranges);
    }
}

impl OpenFile {
    pub(crate) fn path(&self) -> &Path {
        self.source.path()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.scan.io.metrics
    }

    pub(crate) fn budget(&self) -> u64 {
        self.scan.settings.budget
    }

    fn update<T>(&self, update: impl FnOnce(&mut File, &mut Window) -> T) -> Option<T> {
        let mut state = self.scan.state.lock();
        state
            .file(&self.source)
            .map(|(file, window)| update(file, window))
    }

    pub(super) async fn metadata(
        &self,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>> {
        let (scan, source) = (&self.scan, &self.source);
        let is_previewed = self.update(|file, _| file.preview.is_running()) == Some(true);
        let fetch = || async {
            if scan.reads_ahead(source) || scan.io.has_own_runtime {
                source.request_metadata(options).await
            } else {
                source.get_metadata(options).await
            }
        };
        if is_previewed {
            // Share the preview's request, unless that hangs.
            let shared = source.metadata.get_or_try_init(fetch);
            let shared = tokio::time::timeout(scan.patience(0), shared).await;
            self.update(|file, _| file.preview.stop());
            if let Ok(metadata) = shared {
                return metadata.cloned();
            }
        }
        match source.metadata.get() {
            Some(metadata) => Ok(Arc::clone(metadata)),
            None => fetch().await,
        }
    }

    pub(super) fn plan_bloom_filters(&self, ranges: Vec<Range<u64>>) {
        if self.scan.settings.policy.is_concurrent() {
            self.update(|file, _| file.plan_bloom_filters(ranges));
        }
    }

    /// Replaces a preview's plan, and keeps the requests that both have in common.
    pub(super) fn plan(&self, plan: &FilePlan) {
        let scan = &self.scan;
        let schedule = scan.schedule(&self.source, plan).unwrap_or_else(|| {
            let note = format!(
                "{} has column chunks that overlap or lie outside it",
                self.path()
            );
            self.metrics().fallback.add(note);
            Schedule::default()
        });
        let appetite = scan.appetite(plan);
        let mut state = scan.state.lock();
        if state.claims.is_unmeasured() && !scan.is_store_fast() && scan.queue.unclaimed() > 0 {
            let footer = plan.metadata.metadata().memory_size() as u64;
            state.claims.record_plan(schedule.bytes(), footer);
        }
        let Some((file, window)) = state.file(&self.source) else {
            return;
        };
        window.set_appetite(appetite);
        window.record_abandoned(file.buffer.want_only(schedule.ranges()));
        (file.schedule, file.is_planned) = (schedule, true);
        if state.active.is_none() {
            state.active = Some(scan.account.activate());
            scan.repeat_premature_previews(&mut state);
        }
    }

    pub(super) fn prune_row_group(&self, index: usize) {
        self.update(|file, window| file.schedule.prune(index, &mut file.buffer, window));
    }

    /// Returns the row group if it is to be streamed.
    pub(super) fn start_row_group(&self, index: usize) -> Option<Group> {
        // Page by page through one reader would be slower than stock.
        let has_many_readers = self.scan.has_many_readers.get() != Some(&false);
        self.update(|file, window| {
            let group = file.schedule.start(index, &mut file.buffer, window)?;
            (group.is_streamed && has_many_readers).then(|| group.clone())
        })?
    }

    /// Each of `ranges` in one buffer, as the stock decoder wants them.
    pub(crate) async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let filled: Vec<_> = ranges
            .iter()
            .filter(|range| !range.is_empty())
            .cloned()
            .collect();
        let mut segments = match filled.as_slice() {
            [] => vec![],
            filled => self.scan.read(&self.source, filled, Decoder::Stock).await?,
        }
        .into_iter();
        let segments = ranges
            .iter()
            .map(|range| (!range.is_empty()).then(|| segments.next())?);
        Ok(segments
            .map(|segments| segments.map_or(Bytes::new(), join))
            .collect())
    }

    /// Reads each range for a streaming decoder, and on towards the offset
    /// beside it as far as that saves a request. Returns segments by offset.
    pub(crate) async fn read_pages(
        &self,
        needs: &[(Range<u64>, u64)],
    ) -> Result<Vec<(u64, Bytes)>> {
        let size = self.scan.shape(0).size;
        let round_up = |file: &File, (range, furthest): &(Range<u64>, u64)| {
            let onward = range.end - 1..(range.start + size).max(range.end);
            let end = match file.buffer.pieces(&onward).next() {
                Some(piece) if piece.range.start < range.end => piece.range.end,
                Some(piece) => piece.range.start,
                None => onward.end,
            };
            range.start..end.min(*furthest).max(range.end)
        };
        let ranges = self.update(|file, _| needs.iter().map(|need| round_up(file, need)).collect());
        let mut ranges: Vec<_> =
            ranges.unwrap_or_else(|| needs.iter().map(|need| need.0.clone()).collect());
        ranges.sort_by_key(|range| range.start);
        // One need may have been rounded up over the next.
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        let data = self
            .scan
            .read(&self.source, &ranges, Decoder::Streaming)
            .await?;
        let mut by_offset = vec![];
        for (range, segments) in ranges.iter().zip(data) {
            let mut offset = range.start;
            for bytes in segments {
                let start = offset;
                offset += bytes.len() as u64;
                by_offset.push((start, bytes));
            }
        }
        Ok(by_offset)
    }

    /// A streaming decoder will not read `range`.
    pub(crate) fn skip(&self, range: &Range<u64>) {
        self.update(|file, window| window.record_abandoned(file.buffer.abandon(range)));
    }

    /// Lets a filter stage of the streamed row group be fetched up to a fraction of its rows.
    pub(crate) fn set_horizon(&self, stage: usize, horizon: f64) {
        self.update(|file, _| file.schedule.set_horizon(stage, horizon));
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let mut state = self.scan.state.lock();
        let file = state
            .position(&self.source)
            .and_then(|position| state.files.remove(position));
        if let Some(mut file) = file {
            if file.is_planned {
                file.schedule
                    .finish_current(&mut file.buffer, &mut state.window);
            }
            state.window.record_abandoned(file.buffer.want_only([]));
            state.claims.record_finished();
        }
    }
}
