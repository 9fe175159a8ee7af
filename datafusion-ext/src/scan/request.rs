//! Runs requests as tasks: through the gate, hedged, and retried if crowded out.

use std::ops::Range;
use std::sync::Arc;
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

use super::error::FetchError;
use super::layout::length_of;
use super::source::{Source, gets_of};
use crate::store::{Permit, Urgency};

/// How many GETs of one call `object_store` runs at once.
const PARALLEL_GETS: usize = 10;
const CROWDED_ATTEMPTS: u32 = 8;

type Outcome = Result<Bytes, FetchError>;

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
    _task: SpawnedTask<()>,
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

    pub(super) fn has_arrived(&self) -> bool {
        self.outcome.clone().now_or_never().is_some()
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

impl Source {
    /// Starts one request for `ranges`, which are sorted and disjoint.
    pub(super) fn request(
        self: &Arc<Self>,
        ranges: Vec<Range<u64>>,
        purpose: Purpose,
    ) -> Vec<Piece> {
        let urgency = Urgency::new(!matches!(purpose, Purpose::Ahead(_)));
        let (senders, receivers): (Vec<_>, Vec<_>) =
            ranges.iter().map(|_| oneshot::channel()).unzip();
        let task = Arc::clone(self).run(ranges.clone(), purpose, urgency.clone(), senders);
        let request = Arc::new(Request {
            urgency,
            _task: self.io.spawn(task),
        });
        let piece = |(range, outcome): (_, oneshot::Receiver<_>)| Piece {
            range,
            is_speculative: purpose != Purpose::Demand,
            request: Arc::clone(&request),
            outcome: outcome.shared(),
        };
        ranges.into_iter().zip(receivers).map(piece).collect()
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
