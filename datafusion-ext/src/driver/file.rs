//! A file whose turn has come, as its decoders see it.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::fetch::FilePlan;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Scan;
use super::effects::Reply;
use super::source::Source;
use super::wait::Segments;
use crate::core::{Event, FileId, Plan};
use crate::decode::PageSource;
use crate::layout::{Rules, chunk_range, join, lay_out, length_of};
use crate::metrics::{Bound, Metrics};
use crate::policy::{Pattern, TUNING};
use crate::store::Bottleneck;

/// Dropping it aborts the file's requests.
pub(super) struct OpenFile {
    scan: Arc<Scan>,
    id: FileId,
    pub(super) source: Arc<Source>,
    /// When the decoder last got its bytes.
    served: Mutex<Option<Instant>>,
}

impl Scan {
    pub(super) fn open(self: &Arc<Self>, file: &PartitionedFile) -> OpenFile {
        let (mut id, mut source) = (FileId(0), Source::new(&self.io, file.clone()));
        self.step(|state, conditions| {
            let claimed = (state.claimed).pop_front_if(|claimed| state.files[claimed].is(file));
            id = claimed.unwrap_or_else(|| state.add_file(Arc::clone(&source)));
            source = Arc::clone(&state.files[&id].source);
            let opened = Event::Opened(source.size());
            state.scheduler.handle(id, opened, conditions)
        });
        source.urgency.hurry(1);
        let (scan, served) = (Arc::clone(self), Mutex::default());
        OpenFile {
            scan,
            id,
            source,
            served,
        }
    }

    /// The plan as the scheduler takes it.
    pub(super) fn lay_out(&self, source: &Source, plan: &FilePlan) -> Plan {
        let situation = self.conditions().situation;
        let is_concurrent = self.strategy.pattern() == Pattern::Concurrent;
        let rules = Rules {
            file_size: source.size(),
            whole_chunks: !is_concurrent,
            streams: &|bytes, is_filtered| {
                is_concurrent && self.strategy.streams(&situation, bytes, is_filtered)
            },
            paced_above: TUNING.small_request.min(situation.max_request_size),
        };
        let groups = lay_out(plan, rules).unwrap_or_else(|| {
            let path = source.path();
            let note = format!("{path} has column chunks that overlap or lie outside it");
            self.io.metrics.fallback.add(note);
            vec![]
        });
        let is_measured =
            self.strategy.opens_files_early() && self.strategy.reads_ahead(&situation);
        Plan {
            groups,
            footer_bytes: match is_measured {
                true => plan.metadata.metadata().memory_size() as u64,
                false => 0,
            },
            stored_bytes: stored_bytes(plan),
            has_limit: plan.limit.is_some(),
            has_row_filter: plan.row_filter().is_some(),
            has_dynamic_filter: plan.has_dynamic_filter,
        }
    }
}

fn stored_bytes(plan: &FilePlan) -> u64 {
    let (metadata, groups) = (plan.metadata.metadata(), plan.row_groups.iter());
    let chunks = groups.flat_map(|group| metadata.row_group(group.index).columns());
    length_of(&Vec::from_iter(chunks.filter_map(chunk_range)))
}

impl OpenFile {
    pub(super) fn handle(&self, event: Event) -> Reply {
        self.scan.handle(self.id, event)
    }

    pub(super) async fn metadata(
        &self,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>> {
        let metadata = self.source.metadata(options).await;
        self.scan.stop_preview(self.id, None);
        metadata
    }

    pub(super) fn plan(&self, plan: &FilePlan) {
        let planned = Event::Planned(self.scan.lay_out(&self.source, plan));
        self.scan.step(|state, conditions| {
            (state.active).get_or_insert_with(|| self.scan.account.activate());
            state.scheduler.handle(self.id, planned, conditions)
        });
    }

    /// The answer to a demand: each range as consecutive segments, with their offsets.
    async fn demand(&self, event: Event) -> Result<Segments> {
        let reads_ahead = self.scan.reads_ahead(&self.source);
        let (mut reply, asked) = (self.handle(event), self.record_work());
        let timer = self.metrics().stall_time.timer();
        let segments = match (reply.parts.take(), reply.direct.take()) {
            (Some(parts), _) => self.source.wait_for(&parts).await?,
            (_, Some(ranges)) => {
                let data = self.source.get_directly(ranges.clone()).await?;
                let segment = |(range, bytes): (&Range<u64>, _)| vec![(range.start, bytes)];
                ranges.iter().zip(data).map(segment).collect()
            }
            _ => return Err(ParquetError::General("the scan has ended".into())),
        };
        timer.done();
        self.record_wait(asked, reply.is_short_of_memory);
        let bytes = segments.iter().flatten().map(|(_, b)| b.len() as u64);
        self.handle(Event::Served(bytes.sum()));
        if reads_ahead {
            // While every worker decodes, no paced request goes out and no socket is read.
            tokio::task::yield_now().await;
        }
        Ok(segments)
    }

    /// Counts the time since the decoder was last served. Returns the present.
    fn record_work(&self) -> Instant {
        if let Some(served) = self.served.lock().take() {
            self.metrics().record_time(Bound::Cpu, served.elapsed());
        }
        Instant::now()
    }

    fn record_wait(&self, since: Instant, is_short_of_memory: bool) {
        let (store, now) = (&self.scan.io.store, Instant::now());
        let bound = match store.bottleneck(since) {
            Some(Bottleneck::Throttling) => Bound::Throttling,
            Some(Bottleneck::Requests) => Bound::RequestLimit,
            Some(Bottleneck::Link) => Bound::Link,
            None if is_short_of_memory => Bound::Memory,
            None => Bound::Latency,
        };
        let (metrics, estimate) = (self.metrics(), store.estimate());
        metrics.record_time(bound, now - since);
        metrics.record_store(estimate.latency, estimate.link);
        *self.served.lock() = Some(now);
    }
}

#[async_trait]
impl PageSource for OpenFile {
    fn path(&self) -> &Path {
        self.source.path()
    }

    fn metrics(&self) -> &Metrics {
        &self.scan.io.metrics
    }

    fn budget(&self) -> u64 {
        self.scan.settings.budget
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let filled: Vec<_> = (ranges.iter().filter(|range| !range.is_empty()).cloned()).collect();
        let mut data = match filled.is_empty() {
            true => vec![],
            false => self.demand(Event::Demand(filled)).await?,
        }
        .into_iter();
        let joined = ranges.iter().map(|range| {
            let segments = (!range.is_empty()).then(|| data.next()).flatten();
            join(segments.into_iter().flatten().map(|(_, b)| b).collect())
        });
        Ok(joined.collect())
    }

    async fn read_pages(&self, needs: Vec<(Range<u64>, u64)>) -> Result<Vec<(u64, Bytes)>> {
        let segments = self.demand(Event::PageDemand(needs)).await?;
        Ok(segments.into_iter().flatten().collect())
    }

    fn skip(&self, range: Range<u64>) {
        self.handle(Event::Skipped(range));
    }

    fn set_fetch_limit(&self, stage: usize, fetch_limit: f64) {
        self.handle(Event::FetchLimit(stage, fetch_limit));
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.record_work();
        // Dropped after the lock: it holds the user's readers.
        let mut file = None;
        self.scan.step(|state, conditions| {
            file = state.files.remove(&self.id);
            state.scheduler.handle(self.id, Event::Closed, conditions)
        });
    }
}
