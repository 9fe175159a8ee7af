//! Carries out the scheduler's actions: the bookkeeping under the scan's lock, and
//! whatever calls the user's code after it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::request::{Part, PieceBytes, Unsent};
use super::source::Source;
use super::{Scan, ScanState};
use crate::core::{Action, Conditions, Event, FileId};
use crate::layout::Group;
use crate::memory::Charge;
use crate::metrics::Metrics;

/// A piece that the scheduler holds, with its memory if it was read ahead.
pub(super) struct Buffered {
    pub(super) piece: PieceBytes,
    pub(super) charge: Arc<OnceLock<Charge>>,
}

/// What the sender of an event gets back.
#[derive(Default)]
pub(super) struct Reply {
    /// For each range, the consecutive parts that cover it.
    pub(super) parts: Option<Vec<Vec<Part>>>,
    pub(super) direct: Option<Vec<Range<u64>>>,
    pub(super) streamed: Option<Group>,
    pub(super) is_short_of_memory: bool,
}

pub(super) struct Effects {
    pub(super) conditions: Conditions,
    reply: Reply,
    unsent: Vec<(FileId, Unsent)>,
    cancelled: Vec<Buffered>,
}

impl Effects {
    pub(super) fn new(conditions: Conditions) -> Self {
        Self {
            conditions,
            reply: Reply::default(),
            unsent: vec![],
            cancelled: vec![],
        }
    }

    /// The part that needs the lock.
    pub(super) fn record(&mut self, scan: &Arc<Scan>, state: &mut ScanState, actions: Vec<Action>) {
        let mut actions = std::collections::VecDeque::from(actions);
        while let Some(action) = actions.pop_front() {
            match action {
                Action::Send(file, call) => {
                    let unsent = Unsent::new(&state.files[&file].source, call, &mut state.pieces);
                    self.unsent.push((file, unsent));
                }
                Action::Deliver(ranges) => {
                    let part = |(id, range)| (state.pieces[&id].piece.clone(), range);
                    let parts = ranges.into_iter().map(|parts| parts.into_iter().map(part));
                    self.reply.parts = Some(parts.map(Iterator::collect).collect());
                }
                Action::ReadDirectly(ranges) => self.reply.direct = Some(ranges),
                Action::Stream(group) => self.reply.streamed = Some(group),
                Action::Cancel(..) => {
                    (self.cancelled).extend(cancel(state, [action], &scan.io.metrics));
                }
                Action::OpenNext => {
                    let Some(file) = scan.queue.claim() else {
                        continue;
                    };
                    let claimed = Event::Claimed(file.object_meta.size);
                    let id = state.add_file(Source::new(&scan.io, file));
                    state.claimed.push_back(id);
                    self.conditions.unclaimed_files = scan.queue.unclaimed();
                    actions.extend(state.scheduler.handle(id, claimed, &self.conditions));
                    actions.push_back(Action::PreviewAgain(id));
                }
                Action::PreviewAgain(file) => scan.start_preview(state, file),
                Action::ShortOfMemory => {
                    self.reply.is_short_of_memory = true;
                    let is_refusal = self.conditions.grant.is_pool_short();
                    scan.io.metrics.pool_refusals.add(is_refusal.into());
                }
            }
        }
    }

    /// The part that calls the pool, and starts the tasks that call the reader factory.
    pub(super) fn run(self, scan: &Arc<Scan>) -> Reply {
        drop(self.cancelled);
        // After one refusal the rest would leave holes before them.
        let mut refusal = None;
        for (file, mut unsent) in self.unsent {
            let refused = unsent.reserve(|bytes| {
                let charge =
                    refusal.map_or_else(|| scan.account.charge(bytes, &self.conditions.grant), Err);
                charge.map_err(|cause| refusal = Some(cause)).ok()
            });
            if let Some(refusal) = refusal.filter(|_| !refused.is_empty()) {
                scan.handle(file, Event::Refused(refused, refusal));
            }
            let scan = Arc::downgrade(scan);
            unsent.send(move |pieces| {
                if let Some(scan) = scan.upgrade() {
                    scan.handle(file, Event::Arrived(pieces));
                }
            });
        }
        self.reply
    }
}

/// Takes the pieces that `actions` cancel. Dropping them calls the pool.
pub(super) fn cancel(
    state: &mut ScanState,
    actions: impl IntoIterator<Item = Action>,
    metrics: &Metrics,
) -> Vec<Buffered> {
    let cancelled = actions.into_iter().filter_map(|action| {
        let Action::Cancel(id, unused) = action else {
            return None;
        };
        let buffered = state.pieces.remove(&id)?;
        if buffered.charge.get().is_some() {
            metrics.bytes_wasted.add(unused as usize);
        }
        Some(buffered)
    });
    cancelled.collect()
}
