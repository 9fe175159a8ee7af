//! Runs a call of the scheduler's as a task, whose pieces can be waited for one by one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::errors::ParquetError;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::effects::Buffered;
use super::error::FetchError;
use super::source::{Source, needed};
use crate::core::{self, Call, PieceId};
use crate::layout::{gets_of, length_of};
use crate::memory::Charge;
use crate::store::{Ask, Attention, Class};

type Outcome = Result<Bytes, FetchError>;
type Sender = watch::Sender<Option<Outcome>>;

/// A piece, and the part of it that is wanted.
pub(super) type Part = (PieceBytes, Range<u64>);

/// One range of a request, which is aborted when its last piece is dropped.
#[derive(Clone)]
pub(super) struct PieceBytes {
    range: Range<u64>,
    /// Whether stock DataFusion would not have sent its request, or not yet.
    pub(super) is_speculative: bool,
    pub(super) attention: Arc<Attention>,
    _task: Arc<OnceLock<SpawnedTask<()>>>,
    /// Not a `Shared` future, which wakes the task that completes it. A decoder that is woken
    /// again at once never yields to tokio's driver, so no timer fires and no socket is read.
    outcome: watch::Receiver<Option<Outcome>>,
}

impl PieceBytes {
    /// The bytes of `range`, which lies within the piece.
    pub(super) async fn read(&self, range: &Range<u64>, source: &Source) -> Outcome {
        let mut outcome = self.outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await;
        let bytes = outcome
            .ok()
            .and_then(|sent| sent.clone())
            .unwrap_or_else(|| {
                let cause =
                    ParquetError::General("the reader panicked or its runtime shut down".into());
                Err(FetchError::new(
                    source.path(),
                    std::slice::from_ref(range),
                    cause,
                ))
            })?;
        // A footer may name a range that ends beyond the file.
        let at = |offset: u64| ((offset - self.range.start) as usize).min(bytes.len());
        Ok(bytes.slice(at(range.start)..at(range.end)))
    }
}

/// A call whose pieces can be waited for, but which has no memory or task yet.
pub(super) struct Unsent {
    request: Request,
    task: Arc<OnceLock<SpawnedTask<()>>>,
    pieces: Vec<(core::Piece, Arc<OnceLock<Charge>>, Sender)>,
}

struct Request {
    source: Arc<Source>,
    attention: Arc<Attention>,
    start: Option<Instant>,
    floor: usize,
    is_speculative: bool,
}

impl Unsent {
    /// Adds its pieces to `buffered`.
    pub(super) fn new(
        source: &Arc<Source>,
        call: Call,
        buffered: &mut HashMap<PieceId, Buffered>,
    ) -> Self {
        let request = Request {
            source: Arc::clone(source),
            attention: Arc::default(),
            start: call.start.map(Instant::from_std),
            floor: call.floor,
            is_speculative: call.pieces.iter().any(|piece| piece.held > 0),
        };
        let task = Arc::default();
        let pieces = call.pieces.into_iter().map(|planned| {
            let ((sender, outcome), charge) = (watch::channel(None), Arc::<OnceLock<_>>::default());
            let piece = PieceBytes {
                range: planned.range.clone(),
                is_speculative: request.is_speculative,
                attention: Arc::clone(&request.attention),
                _task: Arc::clone(&task),
                outcome,
            };
            let slot = Arc::clone(&charge);
            buffered.insert(planned.id, Buffered { piece, charge });
            (planned, slot, sender)
        });
        let pieces = pieces.collect();
        Self {
            request,
            task,
            pieces,
        }
    }

    /// Gets memory for what is read ahead. Leaves out the pieces that get none, and returns them.
    pub(super) fn reserve(
        &mut self,
        mut charge: impl FnMut(u64) -> Option<Charge>,
    ) -> Vec<PieceId> {
        let ahead = &self.request.source.io.metrics.bytes_ahead;
        let refused = self.pieces.extract_if(.., |(piece, slot, _)| {
            piece.held > 0
                && charge(piece.held).is_none_or(|charge| {
                    ahead.add(length_of([&piece.range]) as usize);
                    slot.set(charge).is_err()
                })
        });
        refused.map(|(piece, ..)| piece.id).collect()
    }

    pub(super) fn send(self, arrived: impl FnOnce(Vec<PieceId>) + Send + 'static) {
        let (pieces, senders): (Vec<_>, Vec<_>) = self
            .pieces
            .into_iter()
            .map(|(piece, _, sender)| (piece, sender))
            .unzip();
        let (ids, ranges): (Vec<_>, Vec<_>) = pieces.into_iter().map(|p| (p.id, p.range)).unzip();
        let io = Arc::clone(&self.request.source.io);
        let task = io.spawn(async move {
            self.request.run(&ranges, senders).await;
            arrived(ids);
        });
        self.task.get_or_init(|| task);
    }
}

impl Request {
    async fn run(self, ranges: &[Range<u64>], senders: Vec<Sender>) {
        if let Some(start) = self.start.filter(|start| *start > Instant::now()) {
            let _ = timeout_at(start, self.attention.hurried()).await;
        }
        let (store, mut senders) = (&self.source.io.store, senders.into_iter());
        let gets: Vec<_> = gets_of(ranges).collect();
        for call in gets.chunks(store.largest_call()) {
            let ranges = call.concat();
            if self.start.is_none() {
                // For another scan's request that it may come to wait for.
                self.attention.hurry(self.floor);
            }
            let ask = Ask {
                class: self.start.map_or(Class::Needed, |_| Class::Ahead),
                floor: self.floor,
                is_speculative: self.is_speculative,
                ..needed(&ranges)
            };
            let mut data = match self.source.get(&ranges, ask, &self.attention).await {
                Ok(data) => data.into_iter(),
                Err(error) => {
                    return senders.for_each(|sender| drop(sender.send(Some(Err(error.clone())))));
                }
            };
            for get in call {
                // A slice would pin its whole GET after its own charge is refunded.
                let must_copy = get.len() > 1 && self.is_speculative && !store.is_local;
                for (bytes, sender) in data.by_ref().take(get.len()).zip(senders.by_ref()) {
                    let bytes = if must_copy {
                        Bytes::copy_from_slice(&bytes)
                    } else {
                        bytes
                    };
                    drop(sender.send(Some(Ok(bytes))));
                }
            }
        }
    }
}
