//! Runs requests as tasks: through the gate, hedged, and retried if crowded out.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use tokio::time::{Instant, sleep, timeout_at};

use super::effects::Staged;
use super::error::FetchError;
use super::source::Source;
use crate::core::{self, Call, PieceId};
use crate::layout::{gets_of, length_of};
use crate::memory::Charge;
use crate::store::{Permit, Urgency};

/// How many GETs of one call `object_store` runs at once.
const PARALLEL_GETS: usize = 10;
const CROWDED_ATTEMPTS: u32 = 8;

type Outcome = Result<Bytes, FetchError>;

/// A piece, and the part of it that is wanted.
pub(super) type Part = (Piece, Range<u64>);

/// One range of a request, which is aborted when its last piece is dropped.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) range: Range<u64>,
    /// Whether stock DataFusion would not have sent its request, or not yet.
    pub(super) is_speculative: bool,
    request: Arc<Request>,
    outcome: Shared<oneshot::Receiver<Outcome>>,
}

struct Request {
    urgency: Urgency,
    task: OnceLock<SpawnedTask<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Demand,
    /// Sent at this time, or as soon as the decoder waits for it.
    Ahead(Instant),
    /// One call for what the decoder needs now and what it will need next.
    Both,
}

impl Piece {
    /// A decoder is waiting for it.
    pub(super) fn hurry(&self) {
        self.request.urgency.raise();
    }

    /// The bytes of `range`, which lies within the piece.
    pub(super) async fn read(&self, range: &Range<u64>, source: &Source) -> Outcome {
        let bytes = self.outcome.clone().await.unwrap_or_else(|_| {
            let cause =
                ParquetError::General("the reader panicked or its runtime shut down".into());
            Err(FetchError::new(
                source.path(),
                std::slice::from_ref(range),
                cause,
            ))
        })?;
        let at = |offset| (offset - self.range.start) as usize;
        Ok(bytes.slice(at(range.start)..at(range.end)))
    }
}

/// A call whose pieces can be waited for, but which has no memory or task yet.
pub(super) struct Unsent {
    source: Arc<Source>,
    purpose: Purpose,
    request: Arc<Request>,
    pieces: Vec<(core::Piece, Arc<OnceLock<Charge>>, oneshot::Sender<Outcome>)>,
}

impl Unsent {
    /// Adds its pieces to `staged`.
    pub(super) fn new(
        source: &Arc<Source>,
        call: Call,
        staged: &mut HashMap<PieceId, Staged>,
    ) -> Self {
        let purpose = match call.start {
            Some(start) => Purpose::Ahead(start.into()),
            None if call.pieces.iter().any(|piece| piece.held > 0) => Purpose::Both,
            None => Purpose::Demand,
        };
        let request = Arc::new(Request {
            urgency: Urgency::new(call.start.is_none()),
            task: OnceLock::new(),
        });
        let pieces = call.pieces.into_iter().map(|planned| {
            let ((sender, outcome), charge) = (oneshot::channel(), Arc::<OnceLock<_>>::default());
            let piece = Piece {
                range: planned.range.clone(),
                is_speculative: purpose != Purpose::Demand,
                request: Arc::clone(&request),
                outcome: outcome.shared(),
            };
            let slot = Arc::clone(&charge);
            staged.insert(planned.id, Staged { piece, charge });
            (planned, slot, sender)
        });
        Self {
            pieces: pieces.collect(),
            source: Arc::clone(source),
            purpose,
            request,
        }
    }

    /// Gets memory for what is read ahead. Leaves out the pieces that get none, and returns them.
    pub(super) fn reserve(
        &mut self,
        mut charge: impl FnMut(u64) -> Option<Charge>,
    ) -> Vec<PieceId> {
        let ahead = &self.source.io.metrics.bytes_ahead;
        let refused = self.pieces.extract_if(.., |(piece, slot, _)| {
            piece.held > 0
                && charge(piece.held).is_none_or(|charge| {
                    ahead.add(length_of([&piece.range]) as usize);
                    slot.set(charge).is_err()
                })
        });
        refused.map(|(piece, ..)| piece.id).collect()
    }

    pub(super) fn send(self, arrived: impl Fn(Vec<PieceId>) + Send + 'static) {
        let (pieces, senders): (Vec<_>, Vec<_>) = (self.pieces.into_iter())
            .map(|(piece, _, sender)| (piece, sender))
            .unzip();
        let (ids, ranges) = pieces.into_iter().map(|p| (p.id, p.range)).unzip();
        let urgency = self.request.urgency.clone();
        let run = Arc::clone(&self.source).run(ranges, self.purpose, urgency, senders);
        let task = self.source.io.spawn(async move {
            run.await;
            arrived(ids);
        });
        self.request.task.get_or_init(|| task);
    }
}

impl Source {
    /// Reads as stock does, but on the runtime that the user chose for requests.
    pub(super) async fn get_directly(
        self: &Arc<Self>,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>, ParquetError> {
        if !self.io.has_own_runtime {
            return Ok(self.get(ranges).await?);
        }
        let (source, ranges) = (Arc::clone(self), ranges.to_vec());
        let task = self.io.spawn(async move {
            source
                .call(&ranges, Purpose::Demand, &Urgency::new(true))
                .await
        });
        Ok(task
            .join_unwind()
            .await
            .map_err(|error| ParquetError::External(Box::new(error)))??)
    }

    pub(super) async fn get_again(
        self: &Arc<Self>,
        range: &Range<u64>,
    ) -> Result<Bytes, ParquetError> {
        let (source, ranges) = (Arc::clone(self), [range.clone()]);
        let task = self.io.spawn(async move {
            source
                .call(&ranges, Purpose::Demand, &Urgency::new(true))
                .await
        });
        Ok(task
            .join_unwind()
            .await
            .map_err(|error| ParquetError::External(Box::new(error)))??
            .swap_remove(0))
    }

    async fn run(
        self: Arc<Self>,
        ranges: Vec<Range<u64>>,
        purpose: Purpose,
        urgency: Urgency,
        senders: Vec<oneshot::Sender<Outcome>>,
    ) {
        if let Purpose::Ahead(start) = purpose
            && start > Instant::now()
        {
            let _ = timeout_at(start, urgency.raised()).await;
        }
        let gets: Vec<_> = gets_of(&ranges).collect();
        let largest_permit = self.io.store.gate.largest_permit();
        let gets_per_call = if largest_permit < PARALLEL_GETS {
            largest_permit
        } else {
            usize::MAX
        };
        let mut senders = senders.into_iter();
        for call in gets.chunks(gets_per_call) {
            let mut data = match self.call(&call.concat(), purpose, &urgency).await {
                Ok(data) => data.into_iter(),
                Err(error) => {
                    return senders.for_each(|sender| drop(sender.send(Err(error.clone()))));
                }
            };
            for get in call {
                // A slice would pin its whole GET after its own charge is refunded.
                let must_copy =
                    get.len() > 1 && purpose != Purpose::Demand && !self.io.store.is_local;
                for (bytes, sender) in data.by_ref().take(get.len()).zip(senders.by_ref()) {
                    let bytes = if must_copy {
                        Bytes::copy_from_slice(&bytes)
                    } else {
                        bytes
                    };
                    drop(sender.send(Ok(bytes)));
                }
            }
        }
    }

    async fn call(
        &self,
        ranges: &[Range<u64>],
        purpose: Purpose,
        urgency: &Urgency,
    ) -> Result<Vec<Bytes>, FetchError> {
        let gets = gets_of(ranges).count().min(PARALLEL_GETS);
        for attempt in 1.. {
            let permit = self.io.acquire(gets, urgency).await;
            let error = tokio::select! {
                biased;
                result = self.get(ranges) => match result {
                    Ok(data) => {
                        permit.succeeded();
                        return Ok(data);
                    }
                    Err(error) => error,
                },
                Ok(data) = self.hedge(ranges, urgency), if self.io.hedges => return Ok(data),
            };
            // Read-ahead is not retried here: the decoder fetches it again if it needs it.
            if error.is_file_changed()
                || !self.is_crowded_out(permit)
                || purpose != Purpose::Demand
                || attempt == CROWDED_ATTEMPTS
            {
                return Err(error);
            }
            sleep(self.backoff(attempt)).await;
        }
        unreachable!("the last attempt returns")
    }

    /// `object_store` has retried already, so only a failure that our own
    /// concurrency may have caused is worth another attempt.
    fn is_crowded_out(&self, permit: Permit) -> bool {
        permit.failed(self.io.memory.active_scans())
    }

    fn backoff(&self, attempt: u32) -> Duration {
        self.io.store.estimate().time_for(0) * (1 << attempt)
    }

    /// Sends the request again, once it is far slower than its peers.
    async fn hedge(
        &self,
        ranges: &[Range<u64>],
        urgency: &Urgency,
    ) -> Result<Vec<Bytes>, FetchError> {
        let (store, bytes, sent) = (&self.io.store, length_of(ranges), Instant::now());
        sleep(store.estimate().time_for(bytes) * 2).await;
        while !store.model.lock().try_hedge(bytes, sent, Instant::now()) {
            sleep((sent.elapsed() / 8).max(Duration::from_millis(1))).await;
        }
        let _permit = self.io.acquire(1, urgency).await;
        self.io.metrics.hedges.add(1);
        self.get(ranges).await
    }

    /// Reads the footer through the gate, in a task.
    pub(super) async fn request_metadata(
        self: &Arc<Self>,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>, ParquetError> {
        let (source, options) = (Arc::clone(self), options.cloned());
        let task = self.io.spawn(async move {
            let mut attempt = 0;
            loop {
                attempt += 1;
                let permit = source.io.acquire(1, &source.turn).await;
                let result = source.get_metadata(options.as_ref()).await;
                // A footer's error may be its content's, which no retry mends: try few times.
                if result.is_ok()
                    || !source.is_crowded_out(permit)
                    || attempt == CROWDED_ATTEMPTS / 2
                {
                    return result;
                }
                sleep(source.backoff(attempt)).await;
            }
        });
        let result = task.join_unwind().await;
        result.map_err(|error| ParquetError::External(Box::new(error)))?
    }
}
