//! Runs one query and measures it.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use datafusion_readahead::{ReadAhead, ScanMetrics};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{sleep, timeout};

use super::{Session, Stopwatch, ms};
use crate::answer::Answer;
use crate::protocol::{Cancellation, Mode, Query, Reply, Timeline};

/// How long a dropped query may keep requests or memory before that is an error.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long to watch for requests from a dropped query.
const AFTERMATH: Duration = Duration::from_millis(250);
/// Polls that are closer than this many ms are one span of a timeline.
const RESOLUTION: f64 = 0.1;

impl Session {
    pub(super) async fn run(&self, query: &Query) -> Result<Reply> {
        if let Some(store) = &self.store {
            store.reset();
        }
        let stopwatch = Stopwatch::start();
        let frame = ReadAhead::sql(&self.ctx, &self.with_urls(&query.sql)).await?;
        let (cut_at_start, cut_at_end) = match frame.logical_plan() {
            LogicalPlan::Limit(limit) => (limit.skip.is_some(), limit.fetch.is_some()),
            _ => (false, false),
        };
        let plan = frame.create_physical_plan().await?;
        // Its statement holds the small files that it opened and did not scan.
        drop(frame);
        let stream = execute_stream(Arc::clone(&plan), self.ctx.task_ctx())?;
        let mut reply = match query.mode {
            Mode::Collect => collect(stream, &stopwatch).await?,
            Mode::Trace => self.trace(stream, &stopwatch).await?,
            Mode::DropAfter(ms) => {
                let left = Duration::from_millis(ms).saturating_sub(stopwatch.wall.elapsed());
                return self.cancel(stream, plan, left).await;
            }
        };
        if let (Mode::Collect, Some(answer)) = (query.mode, &mut reply.answer) {
            answer.sort_columns = sort_columns(plan.as_ref());
            (answer.cut_at_start, answer.cut_at_end) = (cut_at_start, cut_at_end);
        }
        // Gives the tasks of a query that ended early the time to record what they wasted.
        sleep(Duration::from_millis(2)).await;
        add_scan_metrics(&mut reply, plan.as_ref());
        drop(plan);
        self.until_idle().await?;
        reply.figures.traffic = self.traffic();
        Ok(reply)
    }

    async fn trace(
        &self,
        mut stream: SendableRecordBatchStream,
        stopwatch: &Stopwatch,
    ) -> Result<Reply> {
        let mut decoding: Vec<(f64, f64)> = Vec::new();
        let (mut first_batch_ms, mut row_count, mut checksum) = (None, 0, 0u64);
        let mut hashes = Vec::new();
        loop {
            let next = poll_fn(|cx| {
                let start = stopwatch.ms();
                let poll = stream.poll_next_unpin(cx);
                match decoding.last_mut() {
                    Some((_, end)) if start - *end < RESOLUTION => *end = stopwatch.ms(),
                    _ => decoding.push((start, stopwatch.ms())),
                }
                poll
            });
            let Some(batch) = next.await.transpose()? else {
                break;
            };
            first_batch_ms.get_or_insert(stopwatch.ms());
            row_count += batch.num_rows();
            hashes.clear();
            hashes.resize(batch.num_rows(), 0);
            create_hashes(batch.columns(), &RandomState::with_seed(0), &mut hashes)?;
            checksum = hashes
                .iter()
                .fold(checksum, |sum, hash| sum.wrapping_add(*hash));
        }
        let mut reply = Reply {
            row_count,
            ..stopwatch.stop()
        };
        let rows = vec![vec![format!("checksum {checksum:x}")]];
        reply.answer = Some(Answer {
            rows,
            ..Answer::default()
        });
        reply.figures.first_batch_ms = first_batch_ms;
        let requests = self.store.iter().flat_map(|store| store.requests());
        let requests =
            requests.map(|request| (ms(request.sent), request.finished.map_or(reply.elapsed, ms)));
        reply.figures.timeline = Some(Timeline {
            requests: requests.collect(),
            decoding,
        });
        Ok(reply)
    }

    /// Times from the drop until no request is in flight and no memory is reserved.
    async fn cancel(
        &self,
        mut stream: SendableRecordBatchStream,
        plan: Arc<dyn ExecutionPlan>,
        delay: Duration,
    ) -> Result<Reply> {
        let store = self
            .store
            .as_ref()
            .context("local files have no requests to cancel")?;
        let drain = (&mut stream).try_for_each(|_| async { Ok(()) });
        let ended = timeout(delay, drain).await.ok().transpose()?;
        ensure!(
            ended.is_none(),
            "the query ended before it could be dropped"
        );

        let (before, stopwatch) = (store.stats(), Stopwatch::start());
        drop(stream);
        self.until_idle().await?;
        let mut reply = stopwatch.stop();
        sleep(AFTERMATH).await;
        let sent = before.gets + before.heads + before.lists;
        reply.figures.cancellation = Some(Cancellation {
            in_flight_at_drop: before.in_flight as u64,
            requests_after_drop: (store.requests().len() - sent) as u64,
        });
        reply.figures.traffic = self.traffic();
        add_scan_metrics(&mut reply, plan.as_ref());
        Ok(reply)
    }

    async fn until_idle(&self) -> Result<()> {
        let stopwatch = Stopwatch::start();
        loop {
            let requests = self
                .store
                .as_ref()
                .map_or(0, |store| store.stats().in_flight);
            let bytes = self.ctx.runtime_env().memory_pool.reserved();
            if requests == 0 && bytes == 0 {
                return Ok(());
            }
            ensure!(
                stopwatch.wall.elapsed() < PATIENCE,
                "{requests} requests and {bytes} reserved bytes outlive the query"
            );
            // Finer than tokio's timer, and this thread runs no task.
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

async fn collect(mut stream: SendableRecordBatchStream, stopwatch: &Stopwatch) -> Result<Reply> {
    let (mut batches, mut first_batch_ms) = (Vec::new(), None);
    while let Some(batch) = stream.try_next().await? {
        first_batch_ms.get_or_insert(stopwatch.ms());
        batches.push(batch);
    }
    let mut reply = stopwatch.stop();
    let schema = stream.schema();
    drop(stream);
    reply.row_count = batches.iter().map(RecordBatch::num_rows).sum();
    reply.answer = Some(Answer::of(&schema, &batches)?);
    reply.figures.first_batch_ms = first_batch_ms;
    Ok(reply)
}

fn sort_columns(plan: &dyn ExecutionPlan) -> Vec<usize> {
    let keys = plan.output_ordering().into_iter().flatten();
    keys.map_while(|key| Some(key.expr.downcast_ref::<Column>()?.index()))
        .collect()
}

fn add_scan_metrics(reply: &mut Reply, plan: &dyn ExecutionPlan) {
    let (scans, figures) = (ScanMetrics::of(plan), &mut reply.figures);
    figures.policy = Some(
        scans
            .policy
            .map_or("off".to_owned(), |policy| policy.to_string()),
    );
    figures.fallbacks = scans.fallbacks;
    figures.wasted_bytes = scans.bytes_wasted as u64;
    figures.peak_staged_bytes = scans.peak_staged_bytes as u64;
    figures.hedges = scans.hedges as u64;
    figures.streamed_row_groups = scans.streamed_row_groups as u64;
}
