//! Has `delta_kernel` replay a log into the files of one version.

use std::num::NonZero;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};
use delta_kernel::engine::arrow_data::{ArrowEngineData, EngineDataArrowExt};
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::scan::{PartitionValuesOptions, StatsOptions, scan_row_schema};
use delta_kernel::{Engine, EngineData, KernelError, KernelResult, Snapshot, SnapshotRef, Version};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::TaskExecutor;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::ObjectStore;
use object_store::path::Path;
use tokio::runtime::{EnterGuard, Handle};
use url::Url;

use super::log::{Listing, Log};
use super::spellings;
use crate::storage::{external, unblock};

const ACTIONS_PER_BATCH: NonZero<usize> = NonZero::new(8192).unwrap();

#[derive(Debug, Clone, Copy)]
pub(super) enum Wanted {
    Latest,
    Version(Version),
    /// In milliseconds since 1970.
    Time(i64),
}

/// One version of a table.
#[derive(Debug)]
pub(super) struct Replayed {
    pub(super) snapshot: SnapshotRef,
    /// A row for each data file, as the kernel gives them.
    pub(super) files: Vec<RecordBatch>,
    /// From its checkpoint on.
    listing: Listing,
    /// Whether no later commit can change which version is wanted.
    is_final: bool,
}

pub(super) struct Replay {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) root: Url,
    pub(super) log: Path,
}

impl Replay {
    /// Reads only what is newer than `previous`, if the log still has that version.
    pub(super) async fn run(
        &self,
        wanted: Wanted,
        previous: Option<&Arc<Replayed>>,
    ) -> Result<Arc<Replayed>> {
        let mut resumed = None;
        if let Some(previous) = previous {
            let known = previous.snapshot.version();
            let listing = Listing::list(&*self.store, &self.log, known).await?;
            if listing.agrees_with(&previous.listing, known) {
                if previous.is_final || listing.latest() == Some(known) {
                    return Ok(Arc::clone(previous));
                }
                resumed = Some((
                    listing.after(&previous.listing, known),
                    Arc::clone(previous),
                ));
            }
        }
        let (listing, previous) = match (wanted, resumed) {
            (Wanted::Latest, Some((listing, previous))) => (listing, Some(previous)),
            (Wanted::Latest, None) => (Listing::find(&*self.store, &self.log, None).await?, None),
            (Wanted::Version(at), _) => (
                Listing::find(&*self.store, &self.log, Some(at)).await?,
                None,
            ),
            (Wanted::Time(_), _) => (Listing::list(&*self.store, &self.log, 0).await?, None),
        };
        let Some(latest) = listing.latest() else {
            return plan_err!("It has no _delta_log folder with a commit");
        };
        let log = Log::new(Arc::clone(&self.store), listing);
        let version = match wanted {
            Wanted::Latest => latest,
            Wanted::Version(version) if version <= latest => version,
            Wanted::Version(version) => {
                return plan_err!("It has no version {version}: the latest is {latest}");
            }
            Wanted::Time(time) => self.version_at(&log, latest, time).await?,
        };
        log.prefetch(previous.as_ref().map(|p| p.snapshot.version()), version)
            .await;
        let (root, engine) = (self.root.clone(), engine(&log));
        let replay = move || replay(&root, version, previous.as_deref(), &engine).map_err(external);
        let (snapshot, files) = unblock(replay).await?;
        Ok(Arc::new(Replayed {
            listing: (log.listing).since(snapshot.log_segment().checkpoint_version.unwrap_or(0)),
            is_final: version < latest || matches!(wanted, Wanted::Version(_)),
            snapshot,
            files,
        }))
    }

    async fn version_at(&self, log: &Arc<Log>, latest: Version, time: i64) -> Result<Version> {
        log.prefetch(None, latest).await;
        let (root, engine) = (self.root.clone(), engine(log));
        let search = move || {
            let latest = Snapshot::builder_for(root).build(&engine)?;
            latest_version_as_of(&latest, &engine, time, HistoryCommitType::Recreatable)
        };
        Ok(unblock(|| search().map_err(external)).await?.version)
    }
}

fn replay(
    root: &Url,
    version: Version,
    previous: Option<&Replayed>,
    engine: &dyn Engine,
) -> KernelResult<(SnapshotRef, Vec<RecordBatch>)> {
    let snapshot = match previous {
        Some(previous) => Snapshot::builder_from(Arc::clone(&previous.snapshot)).build(engine)?,
        None => Snapshot::builder_for(root)
            .at_version(version)
            .build(engine)?,
    };
    // The next replay starts from the statistics as JSON.
    let scan = (Arc::clone(&snapshot).scan_builder())
        .with_stats(StatsOptions::all())
        .with_partition_values(PartitionValuesOptions::with_struct())
        .without_row_transforms()
        .build()?;
    let batches = match previous {
        Some(previous) => {
            let unparsed = Vec::from_iter(0..scan_row_schema().num_fields());
            let mut known = Vec::<Box<dyn EngineData>>::new();
            for files in &previous.files {
                known.push(Box::new(ArrowEngineData::new(files.project(&unparsed)?)));
            }
            scan.scan_metadata_from(engine, previous.snapshot.version(), known, None)?
        }
        None => Box::new(scan.scan_metadata(engine)?),
    };
    let mut files = vec![];
    for batch in batches {
        let batch = batch?
            .scan_files
            .apply_selection_vector()?
            .try_into_record_batch()?;
        files.extend((batch.num_rows() > 0).then_some(batch));
    }
    spellings::check(&snapshot, &files, engine)?;
    Ok((snapshot, files))
}

fn engine(log: &Arc<Log>) -> impl Engine + use<> {
    DefaultEngineBuilder::new(Arc::clone(log) as _)
        .with_task_executor(Arc::new(Executor(Handle::current())))
        .with_batch_size(ACTIONS_PER_BATCH)
        .build()
}

/// The kernel runs on a blocking thread, and does its decoding there too.
/// Its own executors would start a runtime, or decode on our workers.
#[derive(Debug)]
struct Executor(Handle);

impl TaskExecutor for Executor {
    type Guard<'a> = EnterGuard<'a>;

    fn block_on<T>(&self, task: T) -> T::Output
    where
        T: Future<Output: Send + 'static> + Send + 'static,
    {
        self.0.block_on(task)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: F) {
        self.0.block_on(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> BoxFuture<'_, KernelResult<R>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        unblock(|| Ok(task())).map_err(KernelError::generic).boxed()
    }

    fn enter(&self) -> EnterGuard<'_> {
        self.0.enter()
    }
}
