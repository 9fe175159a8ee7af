//! `adaptive` opens files ahead of their turn, to learn their plans.
//!
//! A preview only ever causes reads. The scan prunes each file again in its turn.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use datafusion::common::Result as DataFusionResult;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource::morsel::ScanContext;
use datafusion_datasource_parquet::fetch::{FileFetcher, FilePlan};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::demand::{join, parts_of};
use super::schedule::Schedule;
use super::source::Source;
use super::{File, Scan, State};
use crate::Policy;
use crate::planning::Outlook;
use crate::settings::MIB;

/// What a claimed file counts against the window at least, for its footer and readers.
const SMALLEST_FILE: u64 = 64 << 10;
/// A scan that may stop early opens this many files ahead for each that it finishes.
const FILES_EARNED: usize = 8;

/// How many files a partition may take from those that its siblings could steal.
pub(super) struct Claims {
    partitions: usize,
    /// The files that planning gave to this partition.
    own_share: usize,
    /// The files that it has opened or claimed.
    pub(super) taken: usize,
    /// The most that it may have taken by now.
    earned: usize,
    /// The planned bytes and the footer's size of the latest file.
    latest: Option<(u64, u64)>,
}

impl Claims {
    pub(super) fn new(scan: &ScanContext<'_>, outlook: Outlook) -> Self {
        let groups = &scan.config.file_groups;
        Self {
            partitions: groups.len(),
            own_share: groups.get(scan.partition).map_or(0, |group| group.len()),
            taken: 0,
            earned: match scan.config.limit {
                Some(_) => 1,
                None if outlook.is_drained() => usize::MAX,
                None => FILES_EARNED,
            },
            latest: None,
        }
    }

    pub(super) fn record_plan(&mut self, bytes: u64, footer: u64) {
        self.latest = Some((bytes, footer));
    }

    pub(super) fn record_finished(&mut self) {
        self.earned = self.earned.saturating_add(FILES_EARNED);
    }

    pub(super) fn is_unmeasured(&self) -> bool {
        self.latest.is_none()
    }

    /// A guess at what the scan will read of a file that has no plan yet.
    pub(super) fn likely_bytes(&self, source: &Source) -> u64 {
        self.latest
            .map_or(MIB, |(bytes, _)| bytes)
            .min(source.size())
    }

    fn overhead_per_file(&self) -> u64 {
        self.latest
            .map_or(0, |(_, footer)| footer)
            .max(SMALLEST_FILE)
    }

    fn allow_another(&self, waiting: usize, unclaimed: usize) -> bool {
        let is_fair = self.taken < self.own_share || (waiting + 1) * self.partitions <= unclaimed;
        is_fair && self.taken < self.earned
    }
}

#[derive(Default)]
pub(super) struct Preview {
    task: Option<SpawnedTask<()>>,
    /// Tells the latest preview from one that is being aborted.
    number: usize,
    /// Its plan was made before a join's filter was known.
    is_premature: bool,
}

impl Preview {
    pub(super) fn is_running(&self) -> bool {
        self.task.is_some()
    }

    pub(super) fn stop(&mut self) {
        self.task = None;
        self.number += 1;
    }
}

impl File {
    pub(super) fn awaits_plan(&self) -> bool {
        self.preview.is_running() || (self.is_open && !self.is_planned)
    }
}

impl Scan {
    /// Claims and previews files while they are likely to fit in `room`.
    /// Returns whether it claimed any.
    pub(super) fn claim_files(self: &Arc<Self>, state: &mut State, room: u64) -> bool {
        if self.settings.policy != Policy::Adaptive || self.is_store_fast() {
            return false;
        }
        let already = state.files.iter().filter(|file| !file.is_open).count();
        let (mut waiting, overhead) = (already, state.claims.overhead_per_file());
        let mut room = room.saturating_sub(waiting as u64 * overhead);
        while room > 0
            && self.has_many_readers.get() != Some(&false)
            && state.claims.allow_another(waiting, self.queue.unclaimed())
            && let Some(file) = self.queue.claim()
        {
            let mut file = File::new(Source::new(&self.io, file));
            if self.reads_ahead(&file.source) {
                self.start_preview(&mut file);
            }
            room = room.saturating_sub(state.claims.likely_bytes(&file.source) + overhead);
            state.claims.taken += 1;
            state.files.push_back(file);
            waiting += 1;
        }
        waiting > already
    }

    /// Previews again the files that a dynamic filter may prune by now.
    pub(super) fn repeat_premature_previews(self: &Arc<Self>, state: &mut State) {
        for file in state
            .files
            .iter_mut()
            .filter(|file| !file.is_open && file.preview.is_premature)
        {
            file.schedule = Schedule::default();
            self.start_preview(file);
        }
    }

    fn start_preview(self: &Arc<Self>, file: &mut File) {
        file.preview.stop();
        let previewer = Previewer {
            scan: Arc::clone(self),
            source: Arc::clone(&file.source),
            number: file.preview.number,
            is_blind: Arc::default(),
        };
        file.preview.task = Some(self.io.spawn(previewer.run()));
    }
}

/// The fetcher and the reader of one preview.
#[derive(Clone)]
struct Previewer {
    scan: Arc<Scan>,
    source: Arc<Source>,
    number: usize,
    /// A Bloom filter could not be read, so the plan holds more than the scan's will.
    is_blind: Arc<AtomicBool>,
}

impl Previewer {
    async fn run(self) {
        let (files, file) = (&self.scan.io.files, self.source.file.clone());
        if let Err(error) = files.preview(file, Arc::new(self.clone())).await {
            // The scan meets it again in the file's turn, if that comes.
            tracing::debug!(path = %self.source.path(), %error, "preview failed");
        }
        self.update(|state, position| {
            state.files[position].preview.stop();
            self.scan.refill(state);
        });
    }

    /// Calls `update` with the file's position, unless this preview was stopped.
    fn update<T>(&self, update: impl FnOnce(&mut State, usize) -> T) -> Option<T> {
        let mut state = self.scan.state.lock();
        let position = state.position(&self.source)?;
        (state.files[position].preview.number == self.number).then(|| update(&mut state, position))
    }

    /// Reads `range` ahead, and leaves it in the buffer for the scan to read too.
    async fn peek(&self, range: Range<u64>) -> Result<Bytes> {
        let is_inside = !range.is_empty() && range.end <= self.source.size();
        let parts = self.update(|state, position| {
            let (limit, is_active) = (self.scan.share(), state.active.is_some());
            let file = Some(&mut state.files[position]).filter(|_| is_inside)?;
            file.buffer.want(range.clone());
            let missing = file.buffer.missing(std::slice::from_ref(&range));
            let mut requests = self.scan.shape(0).cut_all(&missing, |_| false).into_iter();
            let fits = requests.all(|range| self.scan.read_ahead(file, range, limit, is_active));
            fits.then(|| parts_of(&file.buffer, &range))
        });
        let no_room = || ParquetError::General("no room to read ahead".into());
        let mut segments = vec![];
        for (piece, range) in parts.flatten().ok_or_else(no_room)? {
            segments.push(piece.read(&range, &self.source).await?);
        }
        Ok(join(segments))
    }
}

impl FileFetcher for Previewer {
    fn reader(&self) -> DataFusionResult<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(self.clone()))
    }

    fn plan_bloom_filters(&self, ranges: Vec<Range<u64>>) {
        self.update(|state, position| {
            state.files[position].plan_bloom_filters(ranges);
            self.scan.refill(state);
        });
    }

    fn plan(&self, plan: Arc<FilePlan>) {
        let Some(schedule) = self
            .scan
            .schedule(&self.source, &plan)
            .filter(|_| !self.is_blind.load(SeqCst))
        else {
            return;
        };
        let footer = plan.metadata.metadata().memory_size() as u64;
        self.update(|state, position| {
            state.claims.record_plan(schedule.bytes(), footer);
            if state.active.is_none() {
                state.window.set_appetite(self.scan.early_appetite(&plan));
            }
            let file = &mut state.files[position];
            schedule.ranges().for_each(|range| file.buffer.want(range));
            file.schedule = schedule;
            file.preview.is_premature = plan.has_dynamic_filter && state.active.is_none();
        });
    }
}

impl AsyncFileReader for Previewer {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            let result = self.peek(range).await;
            self.is_blind.fetch_or(result.is_err(), SeqCst);
            result
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let source = &self.source;
        let metadata = source
            .metadata
            .get_or_try_init(move || source.request_metadata(options));
        metadata.map(|metadata| metadata.cloned()).boxed()
    }
}
