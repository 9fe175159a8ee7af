//! Reads the schemas and statistics of a statement's files, each once, from as early as it is listed.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion_datasource_parquet::file_format::ParquetFormat;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::footers::{Footers, SchemaOptions, Summary};
use crate::policy::TUNING;
use crate::store::joined;

type Slot = Arc<OnceCell<Arc<Summary>>>;

#[derive(Debug)]
pub(crate) struct SummaryReader {
    slots: Arc<Slots>,
    /// The queue of files that are read ahead, and the task that reads them.
    ahead: Mutex<Option<(mpsc::UnboundedSender<ObjectMeta>, SpawnedTask<()>)>>,
}

/// The statement's own, since a large table's outgrow the engine's cache.
#[derive(Debug)]
struct Slots {
    footers: Arc<Footers>,
    options: SchemaOptions,
    by_path: Mutex<HashMap<Path, Slot>>,
}

impl Slots {
    /// Also returns whether it is new.
    fn slot(&self, file: &ObjectMeta) -> (Slot, bool) {
        let mut by_path = self.by_path.lock();
        if let Some(slot) = by_path.get(&file.location) {
            return (Arc::clone(slot), false);
        }
        let known = self.footers.cached_summary(file, &self.options);
        if known.is_none() {
            self.footers.expect_file(by_path.len() + 1);
        }
        let slot = Arc::new(OnceCell::new_with(known));
        by_path.insert(file.location.clone(), Arc::clone(&slot));
        (slot, true)
    }

    async fn read(self: Arc<Self>, file: ObjectMeta) -> Result<Arc<Summary>> {
        let (slot, _) = self.slot(&file);
        // In a task, since parsing would take one core longer than the store does.
        let read = async move { self.footers.summary(&file, &self.options).await };
        let read = || joined(SpawnedTask::spawn(read));
        slot.get_or_try_init(read).await.cloned()
    }
}

impl SummaryReader {
    pub(crate) fn new(footers: &Arc<Footers>, format: &ParquetFormat) -> Self {
        let slots = Slots {
            footers: Arc::clone(footers),
            options: SchemaOptions::of(format),
            by_path: Mutex::default(),
        };
        Self {
            slots: Arc::new(slots),
            ahead: Mutex::default(),
        }
    }

    pub(super) fn footers(&self) -> &Footers {
        &self.slots.footers
    }

    /// Starts on `file`. Whoever needs its summary meets any error again.
    pub(super) fn read_ahead(&self, file: &ObjectMeta) {
        let (slot, is_new) = self.slots.slot(file);
        if !is_new || slot.initialized() {
            return;
        }
        let mut ahead = self.ahead.lock();
        let (queue, _) = ahead.get_or_insert_with(|| {
            let ((queue, jobs), slots) = (mpsc::unbounded(), Arc::clone(&self.slots));
            let reads = jobs.for_each_concurrent(TUNING.footer_tasks, move |job| {
                let read = Arc::clone(&slots).read(job);
                async { drop(read.await) }
            });
            (queue, SpawnedTask::spawn(reads))
        });
        let _ = queue.unbounded_send(file.clone());
    }

    /// The summaries of `files`, in their order. Unless all are wanted, a few are read at a time.
    pub(super) fn read(
        &self,
        files: Vec<ObjectMeta>,
        wants_all: bool,
    ) -> BoxStream<'static, Result<Arc<Summary>>> {
        // All are in flight or in line, so that one slow file holds up no other.
        if wants_all {
            files.iter().for_each(|file| self.read_ahead(file));
        }
        let slots = Arc::clone(&self.slots);
        let read = move |file| Arc::clone(&slots).read(file);
        stream::iter(files)
            .map(read)
            .buffered(TUNING.footers_under_limit)
            .boxed()
    }
}
